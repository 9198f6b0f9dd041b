"""The `train.py` command."""

import argparse
import atexit
import gc
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.sources import parse_kwargs
from lambda_discrepancy.envs.suites import known_names

from ..settings.chain import Layer, overlay, split
from ..settings.config import Config, Runtime, Scheduling, Tuning
from ..settings.files import LISTS, as_toml, is_single_run, read_settings, without_lists_of_one
from ..settings.suites import SUITES
from ..settings.variation import Variation, separate
from .common import Parser, short_errors, stdout_to_stderr
from .flags import add_flags, command

if TYPE_CHECKING:
    from ..run.loop import Outcome

_EXAMPLES = {
    "five seeds on a built-in task": "--env tmaze_10 --seeds 5",
    "your own environment, scored as it learns": "--env maze.py:Maze --eval-every 20000",
    "a study of two agents and two rates": "--env tmaze_10 --agent ld rnn --lr 1e-3 3e-3 --seeds 10",
    "a study of any settings": "--env tmaze_10 --vary core=gru,lstm hidden-size=32,64 --seeds 10",
    "a search for good settings": "--env maze.py:Maze --tune 24 --total-steps 300000",
    "a longer maze, from what a run has learnt": "--env tmaze_20 --init-from runs/short",
    "the settings of a run, on other seeds": "--config runs/short/config.json --seed 10",
    "more of the same run": "--resume runs/short --total-steps 1e6",
}


def build_parser() -> Parser:
    parser = Parser(
        "Train recurrent PPO with the λ-discrepancy. Settings come from these defaults, then a task's "
        "recipe, a preset, a config file and flags; --print-config shows the outcome.",
        usage="%(prog)s --env ENV ... [flags]  |  --resume DIR [flags]  |  --rerun-best DIR  |  --list-envs",
        examples=_EXAMPLES,
    )
    parser.add_argument("--list-envs", action="store_true", help="list the environments and suites, and exit")
    parser.add_argument(
        "--config", metavar="FILE", help="settings in TOML, or a run's config.json; flags win"
    )
    parser.add_argument("--print-config", action="store_true", help="print the settings as TOML and exit")
    parser.add_argument(
        "--run-dir",
        default=argparse.SUPPRESS,
        metavar="DIR",
        help="a new folder, or a study's to go on with (default: one under runs/)",
    )
    parser.add_argument(
        "--resume",
        type=Path,
        metavar="DIR",
        help="continue this run, study or search, trusting its environment",
    )
    parser.add_argument(
        "--overwrite", action="store_true", default=argparse.SUPPRESS, help="replace the run in --run-dir"
    )
    more_help = dict.fromkeys(LISTS, "(several make a study)")
    add_flags(parser.add_argument_group("what is learnt"), Config, more_help, LISTS)
    add_flags(parser.add_argument_group("how it runs"), Runtime)
    add_flags(parser.add_argument_group("tuning", "A config file's [space] says what to search."), Tuning)
    studies = parser.add_argument_group("studies", "Each flag up to --rerun-best makes a study of any run.")
    add_flags(studies, Variation)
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
        flags = vars(build_parser().parse(argv))
        if flags.pop("list_envs"):
            suites = [f"--suite {name}: {' '.join(tasks)}" for name, tasks in SUITES.items()]
            print("\n".join(known_names() + suites), flush=True)
            return
        if "env_kwargs" in flags:
            flags["env_kwargs"] = parse_kwargs(flags["env_kwargs"])
        # Full collections would go over torch's and numba's objects again and again, for seconds in all.
        gc.set_threshold(*gc.get_threshold()[:2], 1000)
        atexit.register(gc.freeze)
        _carry_out(read_settings(flags.pop("config")), without_lists_of_one(flags))


def _carry_out(file: Layer, flags: Layer) -> None:
    # Late, so that --help does not wait for torch.
    from ..run import launch
    from ..run.resources import TooLargeError
    from ..study.jobs import is_study
    from ..study.launch import start_study
    from ..tuning.search import is_search, load_search
    from . import study, tune

    resumed, sweep, trust, printing = map(flags.pop, ("resume", "rerun_best", "trust_env", "print_config"))
    folder, overwrite, quiet = (
        flags.pop(name, file.pop(name, None)) for name in ("run_dir", "overwrite", "quiet")
    )
    folder = None if folder is None else Path(folder)
    if is_search(resumed):
        stored = load_search(resumed)
        file = stored.given | {"tune": stored.count, "space": stored.space} | file
    settings = overlay(file, flags)
    if resumed and folder and folder.resolve() != resumed.resolve():
        raise UsageError("--run-dir contradicts --resume: a run continues in its own folder.")
    if sum(map(bool, (resumed, sweep, printing))) > 1:
        raise UsageError("--resume, --rerun-best and --print-config contradict each other. Give one of them.")
    if settings.keys() & {"tune", "space"}:
        if sweep or overwrite or (resumed and not is_search(resumed)):
            raise UsageError("--tune goes with no --overwrite, --rerun-best or --resume of a run or study.")
        return tune.search(resumed or folder, file, flags, printing, bool(quiet))
    given, how, where, variation = split(settings, Config, Runtime, Scheduling, Variation)
    scheduling, single = Scheduling(**where), is_single_run(settings)
    if variation and (resumed or sweep):
        raise UsageError("to add to a study, repeat its first command with the new values and its --run-dir.")
    if overwrite and (sweep or resumed or is_study(folder) or not single):
        raise UsageError("--overwrite starts a single run afresh. It neither resumes nor replaces a study.")

    if printing:
        print(as_toml(_resolved(file, flags, folder, single and not is_study(folder))))
    elif sweep:
        study.rerun_best(sweep, given, Runtime(**how), scheduling, folder, trust)
    elif is_study(resumed):
        study.resume(resumed, given, Runtime(**how), scheduling)
    elif resumed and not single:
        raise UsageError(
            f"{resumed} is not a study. Drop the flags of a study, or start one in a new folder."
        )
    elif resumed:
        _finish(launch.resume(resumed, settings, bool(quiet)))
    elif is_study(folder) or not single:
        study.finish(start_study(folder, file, flags, bool(quiet)), scheduling)
    else:
        try:
            _finish(launch.start(settings, folder, bool(quiet), overwrite=bool(overwrite)))
        except TooLargeError:
            if overwrite:
                raise
            study.finish(start_study(folder, file, flags, bool(quiet)), scheduling)


def _resolved(file: Layer, flags: Layer, folder: Path | None, single: bool) -> Layer:
    """The settings that would run. For a study, those that its agents and environments share."""
    from ..run.launch import resolve
    from ..study.plan import place

    plain_file, plain_flags, axes = separate(file, flags)
    given, how, where = split(overlay(plain_file, plain_flags), Config, Runtime, Scheduling)
    if single:
        with stdout_to_stderr():
            return vars(resolve(given | how)[0]) | how
    arms = place(folder, file, flags)[1]
    first, *others = configs = [vars(arm.config) for arm in arms]
    settings = {name: value for name, value in given.items() if all(name in arm.named for arm in arms)}
    settings |= {name: value for name, value in first.items() if all(each[name] == value for each in others)}
    settings |= {"vary": axes} if axes else {}
    if [vars(arm.config) for arm in place(folder, settings, {})[1]] != configs:
        raise UsageError("these agents take different settings from the file. Print one --agent at a time.")
    return settings | how | where


def _finish(outcome: "Outcome") -> None:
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
