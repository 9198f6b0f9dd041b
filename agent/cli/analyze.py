"""The analyze command. Torch is imported late, so that --help and mistakes are answered at once."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from lambda_discrepancy.envs.errors import UsageError

from .common import Parser, short_errors

_IMAGE_SUFFIXES = (".png", ".svg", ".pdf")
_RUN_ONLY = ("member", "test_memory", "trust_env")
_ENV_ONLY = ("env", "env_kwargs", "wrap", "steps", "run", *_RUN_ONLY)
_MEMORY_ONLY = ("seeds", "memory_steps", "memory_form")
_EITHER = ("seed", "json")
_EXAMPLES = {
    "whether your environment hides state": "--env maze.py:Maze",
    "whether a trained agent forgets what matters": "--run runs/a --test-memory",
    "exact values of a model, against lambda": "tiger.POMDP --plot",
}


def build_parser() -> Parser:
    parser = Parser(
        "Measure the lambda-discrepancy to tell whether a problem hides state. "
        "Give a model for the exact answer, or --env for a statistical test that needs no model.",
        examples=_EXAMPLES,
    )
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help="a .POMDP file, tmaze_<n> or parity_check")
    add("--json", action="store_true", help="print one JSON object instead of text")
    add("--seed", type=int, default=0, metavar="S", help="seed of policies, episodes and memories (0)")

    add = parser.add_argument_group("closed form, with MODEL").add_argument
    add("--plot", nargs="?", const="", metavar="IMAGE", help="draw values against lambda (MODEL-values.png)")
    add("--policy", nargs="+", default=[], metavar="ACTION", help="show a policy: one action per observation")
    add("--lambdas", nargs=2, type=float, default=[0.0, 1.0], metavar=("L0", "L1"), help="the pair (0 1)")
    add("--gamma", type=float, metavar="G", help="use this discount instead of the model's")
    add(
        "--occupancy",
        choices=("discounted", "visits"),
        default="discounted",
        help="weight states that look alike as the paper does (the default), or as sampling does",
    )
    add("--time-limit", type=int, default=1000, metavar="N", help="with visits: steps per episode (1000)")

    add = parser.add_argument_group("memory optimisation, with MODEL").add_argument
    add("--memory-bits", type=int, metavar="B", help="learn B bits of memory, then a policy that uses them")
    add("--seeds", type=int, default=30, metavar="K", help="run seeds S to S+K-1 in one batch (30)")
    add(
        "--memory-steps", type=int, default=10_000, metavar="N", help="Adam steps for each of the two (10000)"
    )
    add(
        "--memory-form",
        choices=("paper", "exact"),
        default="paper",
        help="the memory gets its own draw of a noisy observation (the default), or the policy's",
    )

    add = parser.add_argument_group("sampled test").add_argument
    add("--env", help="any environment that training takes, if it is not a batch")
    add("--env-kwargs", metavar="JSON", help="the environment's arguments")
    add("--wrap", nargs="+", action="extend", default=[], metavar="SPEC", help="wrappers, as for training")
    add("--steps", type=int, metavar="N", help="how many steps to sample")
    add(
        "--run", type=Path, metavar="RUN", help="let this run or checkpoint play, in its own --env by default"
    )
    add("--member", default="0", metavar="M", help="the number or name of the member that plays (0)")
    add("--test-memory", action="store_true", help="test its memory in place of the observation")
    add("--trust-env", action="store_true", help="allow importing the files or modules that it names")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    with short_errors():
        parser = build_parser()
        flags = parser.parse(argv)
        _check(flags, [name for name, value in vars(flags).items() if value != parser.get_default(name)])
        if flags.model is None:
            from .analyze_env import run
        else:
            from .analyze_model import run
        run(flags)


def _check(flags: Namespace, changed: Sequence[str]) -> None:
    """Refuse a flag that would have no effect, rather than ignore it."""
    if (flags.model is None) == (flags.env is None and flags.run is None):
        raise UsageError("give either a model first (such as FILE.POMDP), or --env ENV or --run RUN.")
    for name in changed:
        flag = "--" + name.replace("_", "-")
        if name in _RUN_ONLY and flags.run is None:
            raise UsageError(f"{flag} needs a trained agent. Use it with --run.")
        if name in _ENV_ONLY and flags.model is not None:
            raise UsageError(f"{flag} belongs to the sampled test. Use it with --env.")
        if name not in _ENV_ONLY + _EITHER and flags.model is None:
            raise UsageError(f"{flag} needs a model. Give a .POMDP file instead of --env.")
        if name in _MEMORY_ONLY and flags.memory_bits is None:
            raise UsageError(f"{flag} belongs to memory optimisation. Use it with --memory-bits.")
        if name == "time_limit" and flags.occupancy != "visits":
            raise UsageError(f"{flag} applies to expected visits. Use it with --occupancy visits.")
        if name in ("lambdas", "occupancy") and flags.memory_bits is not None:
            raise UsageError(f"memory optimisation always uses the default of {flag}. Leave one of them out.")
    if flags.gamma is not None and not 0 <= flags.gamma <= 1:
        raise UsageError(f"--gamma must lie between 0 and 1, not {flags.gamma}.")
    if not all(0 <= lam <= 1 for lam in flags.lambdas):
        raise UsageError("both --lambdas must lie between 0 and 1.")
    if flags.plot and not flags.plot.lower().endswith(_IMAGE_SUFFIXES):
        raise UsageError(f"--plot takes a file whose name ends in {', '.join(_IMAGE_SUFFIXES)}.")
