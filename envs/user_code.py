"""Importing a user's file or module, afresh if they have edited it or the modules beside it."""

import hashlib
import importlib
import importlib.util
import sys
import time
import weakref
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

_PACKAGE = "lambda_discrepancy"
_FOLDERS = ("agent", "envs")  # of a clone, and of many a user's project
_PREFIX = "user_env_"
# For each project: when it was last imported from, and what its files held then.
_seen: dict[Path, tuple[float, dict[Path, bytes]]] = {}
_held: dict[tuple[int, str], ModuleType] = {}


def import_source(source: str, folder: str | None = None) -> ModuleType:
    """The user's `path/to/file.py`, or their `module`, which may lie in `folder`."""
    file = Path(source).expanduser().resolve() if source.endswith(".py") else None
    project = project_of(file) if file else Path(folder or ".").resolve()
    # A file in a clone's own envs/ must not make our modules importable by their bare names.
    folders = [project, file.parent] if file and file.parent != Path(__file__).resolve().parent else [project]
    sys.path.extend(str(each) for each in folders if str(each) not in sys.path)
    importlib.invalidate_caches()

    since, texts = _seen.get(project, (time.time(), {}))
    loaded = _users_modules(file or source, folders)
    if any(_edited(each, since, texts) for each in loaded.values()):
        _forget(loaded)
        texts = {}
    began = time.time()
    try:
        for name in _FOLDERS:
            _give_name(name, project)
        return _import_file(file, project) if file else importlib.import_module(source)
    finally:
        files = _users_modules(file or source, folders).values()
        _seen[project] = began, texts | {each: each.read_bytes() for each in files}


def import_once(owner: object, source: str, folder: str | None = None) -> ModuleType:
    """`import_source`, with the same answer for as long as `owner` lives."""
    key = id(owner), source
    if key not in _held:
        _held[key] = import_source(source, folder)
        weakref.finalize(owner, _held.pop, key)
    return _held[key]


def _give_name(name: str, project: Path) -> None:
    """Let `name` mean the project's folder, though a clone or another project is earlier on the path."""
    spec = PathFinder.find_spec(name, [str(project)])
    if not spec or not any((project / name).rglob("*.py")):
        return
    if _folder_of(getattr(sys.modules.get(name), "__spec__", None)) != project / name:
        for taken in [taken for taken in sys.modules if taken.partition(".")[0] == name]:
            del sys.modules[taken]
    if name not in sys.modules and _folder_of(PathFinder.find_spec(name)) != project / name:
        spec.submodule_search_locations = [str(project / name)]
        _load(spec)


def _folder_of(spec: ModuleSpec | None) -> Path | None:
    places = spec and spec.submodule_search_locations
    return Path(next(iter(places))).resolve() if places else None


def _load(spec: ModuleSpec) -> None:
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    assert spec.loader
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[spec.name]
        raise


def project_of(file: Path) -> Path:
    """The folder from which the file's author would import it."""
    root = file.parent
    while (root / "__init__.py").is_file() or (root == file.parent and root.name in _FOLDERS):
        root = root.parent
    return root


def _import_file(file: Path, project: Path) -> ModuleType:
    *package, stem = file.relative_to(project).with_suffix("").parts
    if package and all(part.isidentifier() for part in (*package, stem)):
        places = getattr(importlib.import_module(".".join(package)), "__path__", ())
        if file.parent in (Path(place).resolve() for place in places):
            return importlib.import_module(".".join((*package, stem)))
    # Under its own name, a file called `random.py` or `env.py` would replace another module.
    name = _PREFIX + hashlib.sha256(bytes(file)).hexdigest()[:12]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec
        _load(spec)
    return sys.modules[name]


def _users_modules(source: Path | str, folders: list[Path]) -> dict[str, Path]:
    """The files of the loaded modules that are `source`, are in its package, or came from `folders`."""
    found = {}
    for name, module in list(sys.modules.items()):
        file = str(vars(module).get("__file__")) if type(module) is ModuleType else ""
        if not file.endswith(".py") or "-packages" in file or name in ("__main__", "__mp_main__"):
            continue
        top = name.partition(".")[0]
        home = Path(file).stem if top.startswith(_PREFIX) else top
        near = top == str(source).partition(".")[0] or file.startswith(tuple(str(f / home) for f in folders))
        if str(source) in (name, file) or (near and not module.__name__.startswith(_PACKAGE)):
            found[name] = Path(file)
    return {name: file for name, file in found.items() if file.is_file()}


def _edited(file: Path, since: float, texts: dict[Path, bytes]) -> bool:
    # A module that was imported later, as by a method or by Gymnasium, has only its date to go by.
    return file.read_bytes() != texts[file] if file in texts else file.stat().st_ctime > since


def _forget(modules: dict[str, Path]) -> None:
    for name in {*modules, *(sys.modules[name].__name__ for name in modules)}:
        sys.modules.pop(name, None)
        parent, _, child = name.rpartition(".")
        getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
    for file in modules.values():
        with suppress(OSError):  # Python trusts bytecode whose source has the same size and second
            Path(importlib.util.cache_from_source(str(file))).unlink()
