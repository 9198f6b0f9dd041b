"""Scored members, gathered by environment and setting. Only seeds of one setting ever share a group."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lambda_discrepancy.envs.sources import EnvSource

from ..evaluation.baselines import Baseline
from ..evaluation.scoring import score
from ..notices import notify
from ..run.checkpoint import Checkpoint
from ..settings.chain import AGENTS
from ..settings.config import Config, EvaluationOptions
from ..settings.paper import paper_settings
from .jobs import has_finished, settings_of
from .labels import differing, short
from .plan import unique

_NOT_SETTINGS = ("env", "env_kwargs", "wrap", "seed", "seeds", "preset", "log_every")


@dataclass(frozen=True)
class Seed:
    record: dict[str, Any]  # as `score` gives it
    logs: Path


@dataclass(eq=False)
class Group:
    config: Config  # with one value for each axis of the grid
    source: EnvSource
    steps: int | None  # None for best.pt, where each member has its own
    scored: EnvSource  # which an evaluation's options may have changed
    seeds: dict[int, Seed] = field(default_factory=dict)
    varied: tuple[str, ...] = ()  # settings that its label shows even where nothing differs
    baselines: dict[str, dict[int, Any]] = field(default_factory=dict)  # the task's, by name and then seed
    env: str = ""
    label: str = ""
    shared_label: str = ""  # the same on every task, although recipes and presets differ between tasks

    @property
    def scores(self) -> np.ndarray:
        return np.array([self.seeds[seed].record["mean_return"] for seed in sorted(self.seeds)])

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in settings_of(self.config).items() if name not in _NOT_SETTINGS}

    @property
    def unfinished(self) -> bool:
        return self.steps is not None and self.steps < self.config.total_steps


class Groups:
    def __init__(self, options: EvaluationOptions, baselines: Sequence[Baseline] = ()) -> None:
        self.options, self.baselines = options, baselines
        self.members: list[dict[str, Any]] = []
        self.repeats = 0  # members left out, as their group has that seed already
        self._by_env: dict[str, dict[str, Group]] = {}
        self._played: dict[str, Any] = defaultdict(lambda: defaultdict(dict))  # `Group.baselines` by task

    def add(self, path: Path, checkpoint: Checkpoint, varied: tuple[str, ...] = ()) -> None:
        config, source = checkpoint.config, checkpoint.source
        env = json.dumps([source.model or source.name, source.kwargs, source.wraps], sort_keys=True)
        # A job that wholly diverged stopped early. Set apart, it would flatter its setting's other seeds.
        steps = config.updates * config.steps_per_update if has_finished(checkpoint) else checkpoint.steps[0]
        prepared = checkpoint.to_evaluate(self.options)
        for baseline in self.baselines:  # first, so that a faulty one costs no wait
            played = self._played[env][baseline.name]
            if new := {member.seed for member in config.members()} - played.keys():
                played |= baseline.score(prepared, self.options, new)
        records = score(prepared, self.options)
        for member, record in zip(config.members(), records, strict=True):
            self.members.append({"checkpoint": str(path), **record})
            if record["diverged"]:
                notify(f"warning: {record['name']} diverged in training. It is scored as it was stored.")
            alone, at = replace(config, **asdict(member), seeds=1), steps if checkpoint.training else None
            group = Group(alone, source, at, prepared.source, {}, varied, self._played[env])
            group = self._by_env.setdefault(env, {}).setdefault(repr((group.settings, group.steps)), group)
            self.repeats += member.seed in group.seeds
            group.seeds.setdefault(member.seed, Seed(record, path.parent / record["name"]))

    def by_env(self) -> dict[str, list[Group]]:
        """Each group is labelled by what sets it apart on its environment."""
        named: dict[str, list[Group]] = {}
        changes = " ".join(_changes(self.options))
        other = [f"(scored on {changes})"] if changes else []
        for keyed in self._by_env.values():
            groups = list(keyed.values())
            config = groups[0].config
            kwargs = [json.dumps(config.env_kwargs, ensure_ascii=False)] if config.env_kwargs else []
            env = unique(" ".join([Path(config.env).name, *kwargs, *config.wrap, *other]), named)
            for group, label in zip(groups, _labels(groups), strict=True):
                group.env, group.label = env, label
            named[env] = groups
        _share_labels(list(named.values()))
        return named


def _share_labels(tasks: list[list[Group]]) -> None:
    """Across tasks, a setting is known by what sets it apart from the others of its agent."""
    alike = defaultdict(list)
    for groups in tasks:
        for agent in {group.config.agent for group in groups}:
            own = [group for group in groups if group.config.agent == agent]
            for group, label in zip(own, _labels([replace(each, varied=()) for each in own]), strict=True):
                alike[label].append(group)
    for label, groups in alike.items():
        for group in groups:
            group.shared_label = group.label if len({each.label for each in groups}) == 1 else label


def _changes(options: EvaluationOptions) -> Iterator[str]:
    if options.env:
        yield Path(str(options.env)).name
    if options.env_kwargs is not None:
        yield json.dumps(options.env_kwargs, ensure_ascii=False)
    if options.wrap is not None:
        yield from map(str, options.wrap or ["no wrappers"])


def _labels(groups: list[Group]) -> Iterator[str]:
    """The names of the agent and, where it differs, the preset stand for the settings that they decide."""
    presets = len({group.config.preset for group in groups}) > 1
    stems, chosen = [], []
    for group in groups:
        config, with_preset = group.config, group.config.preset and (presets or "preset" in group.varied)
        implied = AGENTS[config.agent] | {"agent": config.agent}
        implied |= paper_settings(config, {}) if with_preset else {}
        stems.append(f"{config.agent} preset={config.preset}" if with_preset else config.agent)
        chosen.append(dict(item for item in group.settings.items() if item not in implied.items()))
    across = differing(chosen)
    within = {
        stem: differing(group.settings for group, its in zip(groups, stems, strict=True) if its == stem)
        for stem in set(stems)
    }
    for group, stem, own in zip(groups, stems, chosen, strict=True):
        varying = within[stem] | {name: values for name, values in across.items() if name in own}
        words = [stem]
        for name, value in group.settings.items():
            if (name in varying or name in group.varied) and value is not None:
                words.append(f"{name}={short(value, varying.get(name, ()))}")
        if group.steps is None or group.unfinished:
            words.append("(best.pt)" if group.steps is None else f"(at step {group.steps:,})")
        yield " ".join(words)
