"""The Python interface. `lambda_discrepancy` exports these names."""

import signal
from collections.abc import Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, cast

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.sources import EnvLike

from .algorithm.functional import discrepancy_loss, lambda_returns
from .detection.sampled import sampled_test
from .evaluation.policy import Policy
from .run import launch
from .run.loop import Callback, Event, Outcome, RunResult
from .settings.chain import overlay
from .settings.config import Agent, Config, EvaluationOptions, Runtime, Scheduling
from .settings.fields import require_known, settings_class
from .settings.files import is_single_run, read_settings
from .settings.keywords import takes
from .settings.variation import Variation
from .study.evaluation import Evaluation
from .study.finding import checkpoints_in, find_member
from .study.jobs import is_study
from .study.launch import StudyResult, start_study
from .study.options import FILES, Outputs
from .tuning.tuner import Tuner, TuneResult

__all__ = [
    "Event",
    "Policy",
    "RunResult",
    "StudyResult",
    "TuneResult",
    "discrepancy_loss",
    "evaluate",
    "lambda_returns",
    "load_policy",
    "resume",
    "sampled_test",
    "study",
    "train",
    "tune",
]


# The functions' keywords are the settings, and these others.


@settings_class
class _Training(Runtime, Config):
    quiet: bool = False
    config: str | Path | None = None


@settings_class
class _Train(_Training):
    env: EnvLike | Path = field(default="", kw_only=False)
    run_dir: str | Path | None = None
    callback: Callback | None = None
    overwrite: bool = False


@settings_class
class _Resume(_Training):
    run_dir: str | Path = field(kw_only=False)
    callback: Callback | None = None


@settings_class
class _Study(Variation, Scheduling, _Training):
    env: EnvLike | Path | Sequence[EnvLike | Path] = field(default="", kw_only=False)  # type: ignore[assignment]
    agent: Agent | Sequence[Agent] = "ld"  # type: ignore[assignment]
    run_dir: str | Path | None = None
    callback: Callback | None = None


@settings_class
class _Tune(Scheduling, _Training):
    env: EnvLike | Path = field(default="", kw_only=False)
    trials: int | None = field(default=None, kw_only=False)
    space: dict[str, Any] | None = None
    run_dir: str | Path | None = None


@settings_class
class _Evaluate(EvaluationOptions):
    path: str | Path | Sequence[str | Path] = field(kw_only=False)
    member: int | str = 0
    state_key: str = "state"
    baseline: Any = None
    plot: str | Path | bool = False
    csv: str | Path | bool = False
    markdown: str | Path | bool = False
    latex: str | Path | bool = False
    profile: str | Path | bool = False
    video: str | Path | bool = False
    trace: str | Path | bool = False
    probe: str | Path | bool = False
    export: str | Path | bool = False


@takes(_Train)
def train(
    env: EnvLike | Path | None = None,
    *,
    run_dir: str | Path | None = None,
    quiet: bool | None = None,
    callback: Callback | None = None,
    config: str | Path | None = None,
    **keywords: Any,
) -> RunResult:
    """Train as `train.py` does. Each flag is a keyword, such as `seeds=5` or `lr=[1e-3, 3e-4]`.

    `env` is a name, a class, a function that builds an environment, or a Gymnasium `VectorEnv`.
    `callback` gets an `Event` at each logged point. If it returns False or raises, the run saves and stops.
    `config` is a file of keywords, which those given here beat. `overwrite` replaces the run in `run_dir`.
    """
    settings = overlay(read_settings(config), _given(env=env, run_dir=run_dir, quiet=quiet) | keywords)
    if not is_single_run(settings):
        raise UsageError(
            "several environments or agents, suite, vary and jobs make a study. Call study() for that."
        )
    folder, quiet = _placing(settings)
    overwrite = settings.pop("overwrite", False)
    return _result(launch.start(settings, folder, quiet, None, _checked(callback), overwrite))


@takes(_Resume)
def resume(
    run_dir: str | Path,
    *,
    quiet: bool | None = None,
    callback: Callback | None = None,
    config: str | Path | None = None,
    **keywords: Any,
) -> RunResult:
    """Continue a run, or extend it with a larger `total_steps`. This imports its environment's code.

    Whatever is not given stays as it was stored. Pass any environment or wrapper objects again.
    """
    settings = read_settings(config) | _given(quiet=quiet) | keywords
    _, quiet = _placing(settings)
    return _result(launch.resume(Path(run_dir), settings, quiet, _checked(callback)))


@takes(_Study)
def study(
    env: EnvLike | Path | Sequence[EnvLike | Path] | None = None,
    *,
    agent: str | Sequence[str] | None = None,
    run_dir: str | Path | None = None,
    quiet: bool | None = None,
    jobs: int | None = None,
    part_size: int | None = None,
    slurm: Sequence[str] | None = None,
    callback: Callback | None = None,
    config: str | Path | None = None,
    **keywords: Any,
) -> StudyResult:
    """Train each agent on each environment, with `train`'s settings. Calling again trains what is missing.

    `callback` gets every job's events in this process, one at a time. It can stop the study as it can a run.
    """
    file = read_settings(config) | _given(run_dir=run_dir, quiet=quiet)
    folder, quiet = _placing(file)
    given = _given(env=env, agent=agent, jobs=jobs, part_size=part_size, slurm=slurm) | keywords
    result = start_study(folder, file, given, quiet, _checked(callback))
    if result.ending.signal:
        signal.raise_signal(result.ending.signal)
    result.require_no_failure()
    return result


@takes(_Tune)
def tune(
    env: EnvLike | Path | None = None,
    trials: int | None = None,
    *,
    space: dict[str, Any] | None = None,
    run_dir: str | Path | None = None,
    quiet: bool | None = None,
    config: str | Path | None = None,
    **keywords: Any,
) -> TuneResult:
    """Search for good settings, as `--tune` does, and write best.toml. Calling again goes on with a search.

    `space` gives each setting a list of choices, or a range: {"low": 1e-4, "high": 1e-2, "scale": "log"}.
    """
    file = read_settings(config) | _given(run_dir=run_dir, quiet=quiet)
    asked = {name: file.pop(name) for name in ("tune", "space") if name in file}
    folder, quiet = _placing(file)
    result = Tuner(file | asked, _given(env=env, tune=trials, space=space) | keywords, quiet).run(folder)
    if result.signal:
        signal.raise_signal(result.signal)
    return result


@takes(_Evaluate)
def evaluate(
    path: str | Path | Sequence[str | Path],
    *,
    member: int | str = 0,
    state_key: str = "state",
    baseline: Any = None,
    **options: Any,
) -> dict[str, Any]:
    """Score runs, checkpoints or studies. Takes `evaluate.py`'s flags, and returns its JSON object.

    A file's keyword, such as `plot` or `probe`, takes a path or True. For one run there is no comparison.
    `baseline` is "random", or a class or object with `reset()` and `act(observation)`, or a list of those.
    """
    files = {name: file for name in FILES if (file := options.pop(name, None))}
    require_known(options, EvaluationOptions)
    # A name stays an option, since naming it is what trusts it.
    objects = {key: options.pop(key) for key in ("env", "wrap") if _has_object(options.get(key))}
    paths = [Path(each) for each in (path if isinstance(path, list | tuple) else [cast(Any, path)])]
    if not paths:
        raise UsageError("name a run, a checkpoint or a study to evaluate.")
    outputs = Outputs(files, member, state_key)
    evaluation = Evaluation(paths, EvaluationOptions(**options), outputs, baseline, **objects)
    summary = evaluation.score()
    evaluation.write()
    if len(paths) == 1 and not is_study(paths[0]):
        for record in summary["members"]:
            del record["checkpoint"]
        del summary["settings"], summary["comparisons"], summary["notes"]
    return summary


def load_policy(
    path: str | Path, member: int | str = 0, seed: int = 0, *, trust_env: bool = False, parts: Any = ()
) -> Policy:
    """One member of a run, checkpoint or study, on the CPU. No environment is built.

    `member` is its place in `evaluate`'s list, or enough of its name, such as "rnn,lr=0.001,seed=2".
    A run with parts of your own needs those classes as `parts`, or `trust_env` to import them.
    """
    _, checkpoint, index = find_member(checkpoints_in([Path(path)]), member)
    return Policy(checkpoint.with_parts(EvaluationOptions(parts=parts).parts, trust_env), index, seed)


def _given(**keywords: Any) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if value is not None}


def _placing(settings: dict[str, Any]) -> tuple[Path | None, bool]:
    """Takes the folder and `quiet` out of the settings."""
    if settings.keys() & {"tune", "space"}:
        raise UsageError("tune and space make a search. Call tune() for that.")
    folder = settings.pop("run_dir", None)
    return Path(folder) if folder else None, settings.pop("quiet", False)


def _has_object(given: Any) -> bool:
    values = given if isinstance(given, list | tuple) else [given]
    return not all(isinstance(each, str | Path | None) for each in values)


def _checked(callback: Callback | None) -> Callback | None:
    if callback is not None and not callable(callback):
        raise UsageError(f"callback must be a function of one event, not a {type(callback).__name__}.")
    return callback


def _result(outcome: Outcome) -> RunResult:
    if outcome.signal:
        # The run is saved. Now let the signal do what the caller expects of it.
        signal.raise_signal(outcome.signal)
    return outcome.result
