"""A search: rounds of short runs, full runs for the best of each, and the winner against the defaults."""

import math
from contextlib import chdir
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.sources import is_label

from ..notices import notify
from ..run import folders
from ..run.storage import write_atomically
from ..settings.chain import Layer, overlay, split
from ..settings.config import GRID, Config, EvaluationOptions, Runtime, Scheduling, Tuning
from ..settings.files import as_toml
from ..study import statistics
from ..study.jobs import load_jobs
from ..study.labels import folder_word
from ..study.plan import Arm, require_unedited, unique
from .record import Search, Trial
from .request import arm_at, default_folder, named_settings, new_search, take_up
from .stages import Stages, Stopped

BEST, TRIALS, CONFIRMATION = "best.toml", "trials", "confirmation"
REDUCTION = 3  # a short run takes one in this many steps, and one in this many trials goes on
ROUND = 12
CONFIRMING_SEEDS = 8


@dataclass(frozen=True)
class TuneResult:
    folder: Path
    trials: list[Trial] = field(repr=False)
    finished: bool = False
    best: Layer = field(default_factory=dict)  # what best.toml changes; empty if the defaults are kept
    winner: Trial | None = field(default=None, repr=False)
    confirmation: dict[str, Any] = field(default_factory=dict, repr=False)
    signal: int | None = field(default=None, repr=False)


def plan_search(file: Layer, flags: Layer) -> tuple[Search, Layer, Runtime, Scheduling]:
    """The search, the settings with any objects among them, and how its jobs run."""
    settings = overlay(file, flags)
    if settings.keys() & {"vary", "suite"}:
        raise UsageError("--tune takes neither --vary nor --suite. Give one --env, and choices in its space.")
    space = settings.pop("space", None)
    given, how, where, asked = split(settings, Config, Runtime, Scheduling, Tuning)
    count, scheduling = Tuning(**asked).tune, Scheduling(**where)
    if count is None:
        raise UsageError("give the number of trials, as in --tune 24.")
    if scheduling.slurm is not None:
        raise UsageError("each round of --tune waits for the last. Drop --slurm, and submit it as one job.")
    return new_search(given, how, count, space, flags), given, Runtime(**how), scheduling


def run_search(folder: Path | None, file: Layer, flags: Layer, quiet: bool = False) -> TuneResult:
    with chdir("."):  # an environment may change the working directory
        search, given, runtime, scheduling = plan_search(file, flags)
    folder = folder or default_folder(search)
    take_up(search, folder)
    stages = Stages(runtime, scheduling, given.get("eval_episodes", EvaluationOptions.episodes), quiet)
    with folders.locked(folder) as held:
        tuner = _Tuner(search, given, held, stages)
        tuner.say(f"search folder: {held.shown}")
        try:
            tuner.run_trials()
            return tuner.conclude()
        except Stopped as stop:
            return TuneResult(held.shown, search.trials, signal=stop.args[0])


class _Tuner:
    def __init__(self, search: Search, given: Layer, held: folders.Held, stages: Stages) -> None:
        self.search, self.given, self.held, self.stages = search, given, held, stages
        self.steps, self.seed, self.seeds = map(search.defaults.__getitem__, ("total_steps", "seed", "seeds"))

    def say(self, message: str) -> None:
        if not self.stages.quiet:
            notify(message)

    def run_trials(self) -> None:
        from .sampler import propose  # late, as Optuna is an extra

        search = self.search
        while True:
            search.save(self.held.require())
            if waiting := search.having("waiting"):
                self._prune(waiting)
            elif promoted := search.having("promoted"):
                self._complete(promoted)
            elif (left := search.count - len(search.trials)) > 0:
                size = max(ROUND, REDUCTION * (self.stages.scheduling.jobs or 1))
                even = math.ceil(left / math.ceil(left / size))
                search.trials += propose(search.space, search.trials, even, self.seed)
            else:
                return

    def _prune(self, trials: list[Trial]) -> None:
        """A short run anneals to its end. Part of a full one would favour settings that explore little."""
        scores = self._score(trials, "short", math.ceil(self.steps / REDUCTION), self.seed)
        bar = sorted(scores, reverse=True)[(len(trials) - 1) // REDUCTION]
        for trial, score in zip(trials, scores, strict=True):
            if math.isfinite(score):
                trial.short_score, trial.state = score, "promoted" if score >= bar else "pruned"
            self._tell(trial, score)

    def _complete(self, trials: list[Trial]) -> None:
        scores = self._score(trials, "full", self.steps, self.seed + self.seeds)
        for trial, score in zip(trials, scores, strict=True):
            if math.isfinite(score):
                trial.score, trial.state = score, "complete"
            self._tell(trial, score)

    def _tell(self, trial: Trial, score: float) -> None:
        if not math.isfinite(score):
            trial.state = "diverged"
        self.say(f"  trial {trial.number:<3} {score:10.4g}  {trial.state:8}  {trial.label}")

    def _score(self, trials: list[Trial], stage: str, steps: int, seed: int) -> list[float]:
        self.say(
            f"{stage} runs of {steps:,} steps, up to trial {len(self.search.trials)} of {self.search.count}"
        )
        names, budget = _arm_names(self.search.trials, stage), {"total_steps": steps, "seed": seed}
        arms = [self._arm(names[trial.number], trial.settings, budget) for trial in trials]
        return [float(seeds.mean()) for seeds in self.stages.scores(self.held.path / TRIALS, arms)]

    def _arm(self, name: str, point: Layer, budget: Layer) -> Arm:
        arm = arm_at(self.given | budget, point)
        if arm.config.heads == 1:  # whose members must agree on the λs that they do not use
            arm = replace(arm, config=replace(arm.config, lambdas=(0.0, 1.0)))
        return replace(arm, name=f"{arm.env}/{name}")

    def conclude(self) -> TuneResult:
        search = self.search
        winner = max(search.having("complete"), key=lambda trial: trial.score or 0.0, default=None)
        best, confirmation = {}, {}
        if winner:
            seeds = max(CONFIRMING_SEEDS, 2 * self.seeds)
            confirmation = self._confirm(winner, seeds)
            if confirmation["difference"] > 0 and confirmation["verdict"] != "better":
                confirmation = self._confirm(winner, 2 * seeds)
            if confirmation["difference"] > 0 and confirmation["verdict"] == "better":
                best = winner.settings
        settings = named_settings(arm_at(self.given | {"total_steps": self.steps}, best))
        for name in ("env", "wrap"):  # a file cannot hold objects
            if any(map(is_label, np.ravel(settings.get(name, ())))):
                del settings[name]
        settings = {name: value for name, value in settings.items() if name not in ("seed", "seeds")}
        write_atomically(self.held.require() / BEST, f"{as_toml(settings)}\n".encode())
        return TuneResult(self.held.shown, search.trials, True, best, winner, confirmation)

    def _confirm(self, winner: Trial, seeds: int) -> dict[str, Any]:
        fresh = {"total_steps": self.steps, "seed": self.seed + 2 * self.seeds, "seeds": seeds}
        arms = [self._arm(f"trial_{winner.number}", winner.settings, fresh), self._arm("defaults", {}, fresh)]
        require_unedited(self.held.path / TRIALS, arms, load_jobs(self.held.path / TRIALS))
        self.say(f"trial {winner.number} against the defaults, on {seeds} fresh seeds")
        scores = np.array(self.stages.scores(self.held.path / CONFIRMATION, arms))
        finite = np.isfinite(scores)
        # A seed that diverged counts as the worst of those that did not.
        first, second = np.where(finite, scores, min(scores[finite], default=0.0))
        sides = {"winner": statistics.describe(first), "defaults": statistics.describe(second)}
        return {"seeds": seeds, **sides, **statistics.contrast(first, second)}


def _arm_names(trials: list[Trial], stage: str) -> dict[int, str]:
    """By number. Trials that can share a population share a name, and keep it as the search grows."""
    by_shared: dict[str, str] = {}
    names = {}
    for trial in trials:
        shared = {name: value for name, value in trial.settings.items() if name not in GRID or value is None}
        lengths = [np.size(value) for name, value in trial.settings.items() if name not in shared]
        words = [folder_word(name, value) for name, value in shared.items()]
        name = unique(",".join([stage, *words])[:120], by_shared.values())
        names[trial.number] = by_shared.setdefault(repr((shared, lengths)), name)
    return names
