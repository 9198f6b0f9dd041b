"""The Python interface. `lambda_discrepancy` exports these names."""

import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack, cast

from lambda_discrepancy.envs.errors import RunError, UsageError
from lambda_discrepancy.envs.recipes import EnvLike

from .algorithm.functional import discrepancy_loss, lambda_returns
from .detection.sampled import sampled_test
from .evaluation.policy import Policy
from .run import launch
from .run.loop import Callback, Event, Outcome, RunResult
from .settings.config import Config, EvaluationOptions, Runtime
from .settings.fields import require_known
from .settings.keywords import EvaluateSettings, ResumeSettings, StudySettings, TrainSettings, takes
from .study import plan
from .study.evaluation import Evaluation
from .study.finding import checkpoints_in, find_member
from .study.jobs import is_study
from .study.launch import StudyResult, run_study
from .study.options import FILES, Outputs, Scheduling

__all__ = [
    "Event",
    "Policy",
    "RunResult",
    "StudyResult",
    "discrepancy_loss",
    "evaluate",
    "lambda_returns",
    "load_policy",
    "resume",
    "sampled_test",
    "study",
    "train",
]


@takes(Config, Runtime)
def train(
    env: EnvLike | Path,
    *,
    run_dir: str | Path | None = None,
    quiet: bool = False,
    callback: Callback | None = None,
    overwrite: bool = False,
    **settings: Unpack[TrainSettings],
) -> RunResult:
    """Train as `train.py` does. Each flag is a keyword, such as `seeds=5` or `lr=[1e-3, 3e-4]`.

    `env` is a name, a class, a function that builds an environment, or a Gymnasium `VectorEnv`.
    `callback` gets an `Event` at each logged point. If it returns False or raises, the run saves and stops.
    `overwrite` replaces the run in `run_dir`. A task may have other defaults: see the run's config.json.
    """
    folder = None if run_dir is None else Path(run_dir)
    given = {"env": env, **settings}
    return _result(launch.start(given, folder, quiet, callback=_checked(callback), overwrite=overwrite))


@takes(Config, Runtime)
def resume(
    run_dir: str | Path,
    *,
    quiet: bool = False,
    callback: Callback | None = None,
    **settings: Unpack[ResumeSettings],
) -> RunResult:
    """Continue a run, or extend it with a larger `total_steps`. This imports its environment's code.

    Whatever is not given stays as it was stored. Pass any environment or wrapper objects again.
    """
    return _result(launch.resume(Path(run_dir), dict(settings), quiet, _checked(callback)))


@takes(Config, Runtime)
def study(
    env: EnvLike | Path | Sequence[EnvLike | Path],
    *,
    agent: str | Sequence[str] = "ld",
    run_dir: str | Path | None = None,
    quiet: bool = False,
    jobs: int | None = None,
    part_size: int | None = None,
    slurm: Sequence[str] | None = None,
    **settings: Unpack[StudySettings],
) -> StudyResult:
    """Train each agent on each environment, with `train`'s settings. Calling again trains what is missing."""
    given, how = launch.split_settings(dict(settings))
    envs, agents = (list(each) if isinstance(each, list | tuple) else [each] for each in (env, agent))
    scheduling = Scheduling(jobs, part_size, cast(Any, slurm))
    folder, arms = plan.place(None if run_dir is None else Path(run_dir), envs, agents, given)
    result = run_study(folder, arms, Runtime(**how), scheduling, quiet)
    if result.ending.signal:
        signal.raise_signal(result.ending.signal)
    if result.ending.failed:
        raise RunError(f"these jobs of {folder} failed, as shown above: {'; '.join(result.ending.failed)}.")
    return result


@takes(EvaluationOptions)
def evaluate(
    path: str | Path | Sequence[str | Path],
    *,
    member: int | str = 0,
    state_key: str = "state",
    **keywords: Unpack[EvaluateSettings],
) -> dict[str, Any]:
    """Score runs, checkpoints or studies. Takes `evaluate.py`'s flags, and returns its JSON object.

    A file's keyword, such as `plot` or `probe`, takes a path or True. For one run there is no comparison.
    """
    options: dict[str, Any] = dict(keywords)
    files = {name: file for name in FILES if (file := options.pop(name, None))}
    require_known(options, EvaluationOptions)
    # A name stays an option, since naming it is what trusts it.
    objects = {key: options.pop(key) for key in ("env", "wrap") if _has_object(options.get(key))}
    paths = [Path(each) for each in (path if isinstance(path, list | tuple) else [cast(Any, path)])]
    if not paths:
        raise UsageError("name a run, a checkpoint or a study to evaluate.")
    evaluation = Evaluation(paths, EvaluationOptions(**options), Outputs(files, member, state_key), **objects)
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
