"""Rounds of short runs, full runs for the best of each, and then the winner against the defaults."""

import math
from contextlib import chdir
from dataclasses import dataclass, field, replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from lambda_discrepancy.envs.sources import is_label

from ..evaluation.scoring import score
from ..notices import notify
from ..run import folders
from ..run.loop import Event
from ..run.storage import write_atomically
from ..settings.chain import Layer
from ..settings.config import GRID, EvaluationOptions
from ..settings.files import as_toml
from ..study import local, statistics
from ..study.jobs import load_jobs
from ..study.launch import run_study
from ..study.plan import Arm, require_unedited
from .search import arm_at, named_settings, plan_search
from .space import Trial, propose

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


class _Stopped(Exception):
    """Its argument is the signal, or None if time ran out."""


class Tuner:
    def __init__(self, file: Layer, flags: Layer, quiet: bool) -> None:
        with chdir("."):  # an environment may change the working directory
            self.search, self.given, self.runtime, self.scheduling = plan_search(file, flags)
        self.steps, self.seed, self.seeds = itemgetter("total_steps", "seed", "seeds")(self.search.defaults)
        self.quiet, self.deadline = quiet, local.deadline_of(self.runtime)
        self.say = (lambda message: None) if quiet else notify

    def run(self, folder: Path | None) -> TuneResult:
        folder = folder or self.search.default_folder()
        self.search.take_up(folder)
        with folders.locked(folder) as self.held:
            self.say(f"search folder: {self.held.shown}")
            try:
                self._run_trials()
                return self._conclude()
            except _Stopped as stop:
                return TuneResult(self.held.shown, self.search.trials, signal=stop.args[0])

    def _run_trials(self) -> None:
        search = self.search
        while True:
            search.save(self.held.require())
            if waiting := search.having("waiting"):
                # It anneals to its end. Part of a full run would favour settings that explore little.
                self._run_stage(waiting, "short", math.ceil(self.steps / REDUCTION), self.seed)
            elif promoted := search.having("promoted"):
                self._run_stage(promoted, "full", self.steps, self.seed + self.seeds)
            elif (left := search.count - len(search.trials)) > 0:
                rounds = math.ceil(left / max(ROUND, REDUCTION * (self.scheduling.jobs or 1)))
                search.trials += propose(search.space, search.trials, math.ceil(left / rounds), self.seed)
            else:
                return

    def _run_stage(self, trials: list[Trial], stage: str, steps: int, seed: int) -> None:
        self.say(
            f"{stage} runs of {steps:,} steps, to trial {len(self.search.trials)} of {self.search.count}"
        )
        # Trials that can share a population share an arm, which has the number of the first.
        names = {_shared(trial): f"{stage}_{trial.number}" for trial in reversed(self.search.trials)}
        budget = {"total_steps": steps, "seed": seed}
        arms = [self._arm(names[_shared(trial)], trial.settings, budget) for trial in trials]
        means = self._scores(TRIALS, arms).mean(1).tolist()
        bar = sorted(means, reverse=True)[(len(trials) - 1) // REDUCTION]
        for trial, mean in zip(trials, means, strict=True):
            if not math.isfinite(mean):
                trial.state = "diverged"
            elif stage == "short":
                trial.score, trial.state = mean, "promoted" if mean >= bar else "pruned"
            else:
                trial.score, trial.state = mean, "complete"
            self.say(f"  trial {trial.number:<3} {mean:10.4g}  {trial.state:8}  {trial.label}")

    def _conclude(self) -> TuneResult:
        winner = max(self.search.having("complete"), key=lambda trial: trial.score, default=None)
        best, found = {}, {}
        if winner:
            found = self._confirm(winner, max(CONFIRMING_SEEDS, 2 * self.seeds))
            if found["difference"] > 0 and found["verdict"] != "better":
                found = self._confirm(winner, 2 * found["seeds"])
            if found["difference"] > 0 and found["verdict"] == "better":
                best = winner.settings
        settings = named_settings(arm_at(self.given | {"total_steps": self.steps}, best))
        for name in ("seed", "seeds", "env", "wrap"):  # a file cannot hold objects
            if name.startswith("seed") or any(map(is_label, np.ravel(settings.get(name, ())))):
                settings.pop(name, None)
        write_atomically(self.held.require() / BEST, f"{as_toml(settings)}\n".encode())
        return TuneResult(self.held.shown, self.search.trials, True, best, winner, found)

    def _confirm(self, winner: Trial, seeds: int) -> dict[str, Any]:
        fresh = {"total_steps": self.steps, "seed": self.seed + 2 * self.seeds, "seeds": seeds}
        arms = [self._arm(f"trial_{winner.number}", winner.settings, fresh), self._arm("defaults", {}, fresh)]
        require_unedited(self.held.path / TRIALS, arms, load_jobs(self.held.path / TRIALS))
        self.say(f"trial {winner.number} against the defaults, on {seeds} fresh seeds")
        scores = self._scores(CONFIRMATION, arms)
        finite = np.isfinite(scores)
        # A seed that diverged counts as the worst of those that did not.
        first, second = np.where(finite, scores, min(scores[finite], default=0.0))
        sides = {"winner": statistics.describe(first), "defaults": statistics.describe(second)}
        return {"seeds": seeds, **sides, **statistics.contrast(first, second)}

    def _arm(self, name: str, point: Layer, budget: Layer) -> Arm:
        arm = arm_at(self.given | budget, point)
        if arm.config.heads == 1:  # whose members must agree on the λs that they do not use
            arm = replace(arm, config=replace(arm.config, lambdas=(0.0, 1.0)))
        return replace(arm, name=f"{arm.env}/{name}")

    def _scores(self, name: str, arms: list[Arm]) -> np.ndarray:
        """Train the arms in the study of this name. Returns `[arms, seeds]`, with −∞ where one diverged."""
        study, returns, steps = self.held.path / name, {}, {}
        pooled = {arm.name: _pooled([each for each in arms if each.name == arm.name]) for arm in arms}
        total = sum(arm.config.population * arm.config.total_steps for arm in pooled.values())

        def advance(event: Event) -> None:
            steps[event.folder] = event.steps * len(event.scalars)
            bar.update(min(sum(steps.values()), total) - bar.n)

        bar = tqdm(total=total, unit="step", unit_scale=True, leave=False, disable=self.quiet or None)
        runtime, jobs = local.until(self.deadline, self.runtime), self.scheduling
        with bar, chdir("."):
            result = run_study(study, [*pooled.values()], runtime, jobs, True, advance, may_diverge=True)
        result.require_no_failure()
        if result.unfinished or result.ending.signal:
            raise _Stopped(result.ending.signal)
        episodes = self.given.get("eval_episodes", EvaluationOptions.episodes)
        options = EvaluationOptions(episodes=episodes, device=runtime.device, trust_env=True)
        for job in result.jobs:
            checkpoint = folders.load_newest(study / job.name, notify)[1]
            source = replace(checkpoint.source, objects=pooled[job.arm].source.objects)
            with chdir("."):
                records = score(replace(checkpoint, source=source).to_evaluate(options), options)
            for member, record in zip(job.config.members(), records, strict=True):
                returns[job.arm, member] = -math.inf if record["diverged"] else record["mean_return"]
        return np.array([[returns[arm.name, member] for member in arm.config.members()] for arm in arms])


def _shared(trial: Trial) -> str:
    """What the members of one population must have in common."""
    shapes = {
        name: np.shape(each) for name, each in trial.settings.items() if name in GRID and each is not None
    }
    return repr(trial.settings | shapes)


def _pooled(arms: list[Arm]) -> Arm:
    configs = list({repr(arm.config): arm.config for arm in arms}.values())
    columns: dict[str, Any] = {name: [getattr(config, name) for config in configs] for name in GRID}
    varying = {name: values for name, values in columns.items() if len(set(values)) > 1}
    return replace(arms[0], config=replace(configs[0], **varying, grid=False))
