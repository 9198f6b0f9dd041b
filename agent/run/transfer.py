"""Starting a new run from a stored one's weights and normalisers. Nothing that it names is imported."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.probes import Probe
from lambda_discrepancy.envs.readings import LATEST, SECOND

from ..algorithm.trainer import Trainer
from ..notices import notify
from ..settings.chain import AGENTS, Layer
from ..settings.config import Config
from ..settings.fields import flag, shown
from ..settings.parts import BUILT_IN, moved, own_parts, split_number
from . import folders
from .checkpoint import Checkpoint

# The settings that decide what the network's tensors are, or what they mean.
_NETWORK = (
    "hidden_size",
    "encoder",
    "core",
    "previous_action",
    "traces",
    "filters",
    "window",
    "lookahead",
    "shortcut",
    "history_gain",
    "raw_history",
    "heads",
    "aux",
    "cumulants",
    "normalize_observations",
    "normalize_images",
    "scale_rewards",
)
_OF_REWARDS = ("reward_scale.", "reward_offset.", "observed_rewards.")


def inheritance(given: Layer) -> tuple[Layer, int]:
    """The network's settings and the reading of images that suit the weights of `init_from`, as defaults."""
    if not (path := Config(**given).init_from):
        return {}, LATEST
    try:
        earlier = folders.load_newest(Path(path), lambda warning: None)[1]
    except UsageError:  # taking the weights will say so, and a study that has begun may not need them
        return {}, LATEST
    stored, decided = earlier.config, {"heads", *AGENTS[earlier.config.agent]}
    # A user's own part is imported only if the user names it.
    decided |= {
        name for name in BUILT_IN if any(part in shown(getattr(stored, name)) for part in own_parts(stored))
    }
    has_grids = earlier.layout.images or "categories" in earlier.source.wraps
    reading = max(earlier.source.reading, SECOND) if has_grids else LATEST
    return {name: getattr(stored, name) for name in _NETWORK if name not in decided}, reading


def take_weights(trainer: Trainer, found: Probe) -> None:
    config = trainer.config
    assert config.init_from is not None
    path, source = folders.load_newest(Path(config.init_from), notify)
    if differences := _differences(moved(source.config, own_parts(config)), config, _NETWORK):
        raise UsageError(f"--init-from needs the same network, and {path} has {differences}.")
    changes = [source.change_of_spaces(found)]
    if differences := _differences(source.config, config, ("env", "env_kwargs", "wrap")):
        changes.append(f"It has {differences}.")
    change = " ".join(filter(None, changes))
    if replace(source.layout, masked=found.layout.masked) != found.layout:
        raise UsageError(f"--init-from needs the spaces that {path} was trained on. {change}")
    if change:
        notify(f"note: {path} was trained on another environment, with inputs of the same sizes. {change}")
    members = [_counterpart(source, config, member) for member in trainer.members]
    # The heads and the lookahead count rewards from a zero, and in units, that the new task measures itself.
    kept = {name: each for name, each in source.network.items() if not name.startswith(_OF_REWARDS)}
    fresh = {
        name: each[[0] * source.config.population]
        for name, each in trainer.network.state_dict().items()
        if name.startswith(_OF_REWARDS)
    }
    replace(source, network=kept | fresh).load_into(trainer.network, members)


def _differences(source: Config, config: Config, names: tuple[str, ...]) -> str:
    """In words. Weights of auxiliary losses and discounts of cumulants do not count."""
    words = []
    for name in names:
        before, now = getattr(source, name), getattr(config, name)
        if name in ("aux", "cumulants"):
            before, now = (tuple(split_number(text)[0] for text in each) for each in (before, now))
        if before != now and not (name == "lookahead" and before and now):
            words.append(f"{flag(name)} {shown(before)} (here {shown(now)})")
    return ", ".join(words)


def _counterpart(source: Checkpoint, config: Config, member: Any) -> int:
    """The stored member that agrees with this one in all that sets stored members apart."""
    stored = source.config
    varying = stored.varying + ["seed"] * (stored.seeds > 1)
    for index, other in enumerate(stored.members()):
        if all(getattr(other, name) == getattr(member, name) for name in varying):
            if source.diverged[index]:
                raise UsageError(f"{stored.member_name(other)} of {config.init_from} diverged. Leave it out.")
            return index
    first, *_, last = map(stored.member_name, stored.members())
    raise UsageError(
        f"{config.init_from} has the members {first} to {last}, and none for {config.member_name(member)}. "
        f"Choose among its values of {', '.join(map(flag, varying))}."
    )
