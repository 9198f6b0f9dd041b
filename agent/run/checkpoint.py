"""What a checkpoint holds: enough to act, to rebuild the environment and to go on training."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.layout import Layout
from lambda_discrepancy.envs.probes import Probe
from lambda_discrepancy.envs.sources import EnvLike, EnvSource, WrapLike, other_entries, without_objects
from lambda_discrepancy.envs.space_records import describe

from ..models.network import Network
from ..notices import notify
from ..settings.config import Config, EvaluationOptions
from ..settings.parts import full_path, given_classes, moved, not_stored, own_parts
from . import storage

_SOURCE_KEY = "recipe"  # in the file


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    source: EnvSource
    layout: Layout
    spaces: tuple[dict[str, Any], dict[str, Any]]  # records of the observation and action spaces
    steps: list[int]  # how long each member had trained
    diverged: list[bool]
    network: dict[str, Tensor]  # weights and normalisers
    training: dict[str, Any] | None  # what only resuming needs; None in best.pt
    longest_episode: int = 0  # of those that ended in training

    def save(self, path: Path) -> None:
        plain = {name: asdict(getattr(self, name)) for name in ("config", "layout")}
        content = vars(self) | plain | {_SOURCE_KEY: self.source.record()}
        del content["source"]
        storage.write(path, content)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        content = storage.read(path)
        try:
            content["source"] = content.pop(_SOURCE_KEY)
            kinds = {"config": Config, "source": EnvSource, "layout": Layout}
            return cls(**content | {name: kind(**content[name]) for name, kind in kinds.items()})
        except (KeyError, TypeError, UsageError) as error:
            raise storage.DamagedError(f"{path} is not a whole checkpoint ({error}).") from None

    def build_network(self, device: torch.device, member: int | None = None) -> Network:
        """All members, or one alone."""
        seeds = [each.seed for each in self.config.members()]
        if member is not None and not 0 <= member < len(seeds):
            raise UsageError(
                f"there is no member {member}: this checkpoint has members 0 to {len(seeds) - 1}."
            )
        chosen = slice(None) if member is None else slice(member, member + 1)
        network = Network(self.config, self.layout, seeds[chosen])
        self.load_into(network, chosen)
        return network.to(device)

    def load_into(self, network: Network, members: slice | list[int] = slice(None)) -> None:
        stored, wanted = {name: each[members] for name, each in self.network.items()}, network.state_dict()
        for name in stored | wanted:
            before, now = (
                list(each[name].shape[1:]) if name in each else "absent" for each in (stored, wanted)
            )
            if before != now:
                raise UsageError(
                    f"the network's code has changed since training: {name} was {before}, and is now {now}."
                )
        network.load_state_dict(stored)

    def with_env(
        self,
        env: EnvLike | None = None,
        wrap: Sequence[WrapLike] | None = None,
        env_kwargs: dict[str, Any] | None = None,
    ) -> "Checkpoint":
        """With what is given in place of what was stored, as `EnvSource.changed` has it."""
        source = self.source.changed(env, env_kwargs, wrap)
        if change := other_entries(self.source.wraps, source.wraps):
            notify(f"note: {change}")
        names, _ = without_objects({"env": env, "env_kwargs": env_kwargs})
        given = {key: name for key, name in names.items() if name is not None}
        return replace(self, config=replace(self.config, **given, wrap=source.wraps), source=source)

    def with_parts(self, places: Sequence[str], trusted: bool) -> "Checkpoint":
        """With its own parts at their present `places`. Any others must be trusted, or be loaded already."""
        config = moved(self.config, places)
        known = {*given_classes, *map(full_path, places)}
        for name in set(own_parts(config)) - known if not trusted else ():
            place, _, kind = name.rpartition(":")
            raise not_stored(kind) if place == "__main__" else _untrusted("network", place)
        return replace(self, config=config)

    def to_evaluate(self, options: EvaluationOptions) -> "Checkpoint":
        """With the environment and the parts that the user has named or trusts."""
        if self.source.imports and not (options.env or options.trust_env):
            raise _untrusted("environment", self.source.imports)
        checkpoint = self.with_parts(options.parts, options.trust_env)
        kwargs = options.env_kwargs and self.source.kwargs | options.env_kwargs
        return checkpoint.with_env(options.env, options.wrap, kwargs)

    def require_same_spaces(self, found: Probe) -> None:
        if change := self.change_of_spaces(found):
            raise UsageError(f"{self.source.name} has changed since training. {change}")

    def change_of_spaces(self, found: Probe) -> str:
        """In words; empty if there is none."""
        before, now = describe(self.spaces), describe(found.spaces)
        before += ("an action mask",) * self.layout.masked
        now += ("an action mask",) * found.layout.masked
        lost = "; ".join(part for part in before if part not in now) or "nothing"
        new = "; ".join(part for part in now if part not in before) or "nothing"
        return "" if before == now else f"Gone: {lost}. New: {new}."


def _untrusted(what: str, place: str) -> UsageError:
    return UsageError(
        f"this checkpoint's {what} would import and run {place!r}. If you trust that code, add --trust-env."
    )
