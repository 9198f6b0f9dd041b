"""The `train.py` command."""

import atexit
import gc
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.registry import parse_kwargs
from lambda_discrepancy.envs.suites import known_names

from ..settings.config import Config, Runtime
from ..study.options import Scheduling
from .common import Parser, short_errors
from .flags import add_flags, command, take

if TYPE_CHECKING:
    from ..run.loop import Outcome

_LISTS = ("env", "agent")
_EXAMPLES = {
    "five seeds on a built-in task": "--env tmaze_10 --seeds 5",
    "your own environment, scored as it learns": "--env maze.py:Maze --eval-every 20000",
    "a study of two agents and two rates": "--env tmaze_10 --agent ld rnn --lr 1e-3 3e-3 --seeds 10",
    "a longer maze, from what a run has learnt": "--env tmaze_20 --init-from runs/short",
    "more of the same run": "--resume runs/short --total-steps 1e6",
}


def build_parser() -> Parser:
    parser = Parser(
        "Train recurrent PPO with the λ-discrepancy. Built-in tasks have defaults of their own for some "
        "settings; a run's config.json shows what it used.",
        usage="%(prog)s --env ENV ... [flags]  |  --resume DIR [flags]  |  --rerun-best DIR  |  --list-envs",
        examples=_EXAMPLES,
    )
    parser.add_argument("--list-envs", action="store_true", help="list the environments' names and exit")
    parser.add_argument(
        "--run-dir",
        type=Path,
        metavar="DIR",
        help="a new folder, or a study's to go on with (default: one under runs/)",
    )
    parser.add_argument(
        "--resume", type=Path, metavar="DIR", help="continue this run or study, trusting its environment"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the run in --run-dir")
    more_help = dict.fromkeys(_LISTS, "(several make a study)")
    add_flags(parser.add_argument_group("what is learnt"), Config, more_help, _LISTS)
    add_flags(parser.add_argument_group("how it runs"), Runtime)
    studies = parser.add_argument_group("studies", "Each of the first four flags makes a study of any run.")
    add_flags(studies, Scheduling)
    studies.add_argument(
        "--rerun-best", type=Path, metavar="DIR", help="train each agent's best setting in DIR on fresh seeds"
    )
    studies.add_argument(
        "--trust-env", action="store_true", help="let --rerun-best import the file or module that DIR names"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    with short_errors():
        settings = vars(build_parser().parse(argv))
        folder, resumed = settings.pop("run_dir"), settings.pop("resume")
        overwrite = settings.pop("overwrite")
        if settings.pop("list_envs"):
            print("\n".join(known_names()), flush=True)
            return
        if "env_kwargs" in settings:
            settings["env_kwargs"] = parse_kwargs(settings["env_kwargs"])
        if resumed and folder and folder.resolve() != resumed.resolve():
            raise UsageError("--run-dir contradicts --resume: a run continues in its own folder.")
        sweep, trust = settings.pop("rerun_best"), settings.pop("trust_env")
        if sweep and resumed:
            raise UsageError("--rerun-best contradicts --resume. Give one of them.")
        scheduling = take(Scheduling, settings)

        # Full collections would go over torch's and numba's objects again and again, for seconds in all.
        gc.set_threshold(*gc.get_threshold()[:2], 1000)
        atexit.register(gc.freeze)
        # Late, so that --help does not wait for torch.
        from ..run.resources import TooLargeError
        from ..study.jobs import is_study
        from . import study

        single = scheduling == Scheduling() and all(len(settings.get(name, ())) <= 1 for name in _LISTS)
        if overwrite and (sweep or resumed or is_study(folder) or not single):
            raise UsageError(
                "--overwrite starts a single run afresh. It neither resumes nor replaces a study."
            )
        if sweep:
            study.rerun_best(sweep, settings, folder, scheduling, trust)
        elif is_study(resumed):
            study.resume(resumed, settings, scheduling)
        elif resumed and not single:
            raise UsageError(
                f"{resumed} is not a study. Drop the flags of a study, or start one in a new folder."
            )
        elif is_study(folder) or not single:
            study.start(settings, folder, scheduling)
        else:
            try:
                _train_one(settings, folder, resumed, overwrite)
            except TooLargeError:
                if resumed or overwrite:
                    raise
                study.start(settings, folder, scheduling)


def _train_one(settings: dict[str, Any], folder: Path | None, resumed: Path | None, overwrite: bool) -> None:
    from ..run import launch

    settings = settings | {name: settings[name][0] for name in _LISTS if name in settings}
    outcome = (
        launch.resume(resumed, settings) if resumed else launch.start(settings, folder, overwrite=overwrite)
    )
    print(_report(outcome), flush=True)
    if outcome.signal and not outcome.result.finished:
        raise SystemExit(128 + outcome.signal)


def _report(outcome: "Outcome") -> str:
    result = outcome.result
    lines = [f"{'Finished' if result.finished else 'Stopped and saved'} at step {result.steps:,}."]
    scored = [value for value in result.returns.values() if not math.isnan(value)]
    if scored:
        lines.append(f"Recent mean return in training: {statistics.fmean(scored):.4g}")
    if len(result.returns) > 1:
        width = max(map(len, result.returns))
        for name, value in result.returns.items():
            shown = "no episode has ended" if math.isnan(value) else f"{value:.4g}"
            lines.append(f"  {name:{width}}  {shown}{'  (diverged, frozen)' * (name in result.diverged)}")
    trust = ["--trust-env"] if outcome.imports else []
    lines.append(f"Curves:    {command('tensorboard', '--logdir', result.folder)}")
    lines.append(f"Evaluate:  {command('evaluate', result.folder, *trust)}")
    if not result.finished:
        lines.append(f"Resume:    {command('train', '--resume', result.folder)}")
    return "\n".join(lines)
