"""A layer imports only from those before it, and no modules import each other in a circle."""

import ast
import graphlib
import importlib.util

import pytest

from tests.support import ROOT

AGENT = "notices settings kernels models algorithm run evaluation exact detection study tuning cli api"
LAYERS = ["envs", *(f"agent.{name}" for name in AGENT.split())]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in ("envs", "agent")
    for path in (ROOT / folder).rglob("*.py")
}


def imported_by(path):
    """Our modules that a file imports, be it at its top, in a function or for the type checker."""
    package = ".".join(["lambda_discrepancy", *path.relative_to(ROOT).parent.parts])
    names = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{source}.{alias.name}" for alias in node.names]
    names = [name.removeprefix("lambda_discrepancy.") for name in names]
    return {name if name in FILES else name.rpartition(".")[0] for name in names} & FILES.keys()


@pytest.fixture(scope="module")
def imports():
    found = {module: imported_by(path) for module, path in FILES.items()}
    assert {"agent.kernels", "agent.algorithm.losses", "envs.batch"} <= found["agent.algorithm.trainer"]
    return found


def rank(module):
    (found,) = (index for index, layer in enumerate(LAYERS) if f"{module}.".startswith(f"{layer}."))
    return found


def test_a_layer_imports_only_from_those_before_it(imports):
    pairs = [(module, other) for module in imports for other in imports[module]]
    assert [(module, other) for module, other in pairs if rank(other) > rank(module)] == []


def test_there_is_no_circle(imports):
    assert set(graphlib.TopologicalSorter(imports).static_order()) == FILES.keys()
