"""Starting a new run from a stored one's weights and normalisers. Nothing that it names is imported."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lambda_discrepancy.envs.batching import Probe
from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.recipes import other_entries

from ..algorithm.trainer import Trainer
from ..models.normalizers import RewardScale
from ..notices import notify
from ..settings.config import GRID, Config
from ..settings.fields import flag, shown
from ..settings.parts import moved, own_parts, split_number
from . import folders
from .checkpoint import Checkpoint

# The settings that decide what the network's tensors are, or what they mean.
_NETWORK = (
    "hidden_size",
    "encoder",
    "core",
    "previous_action",
    "traces",
    "window",
    "shortcut",
    "raw_history",
    "heads",
    "aux",
    "cumulants",
    "normalize_observations",
    "normalize_images",
    "scale_rewards",
)


def take_weights(trainer: Trainer, found: Probe) -> None:
    config = trainer.config
    assert config.init_from is not None
    path, source = folders.load_newest(Path(config.init_from), notify)
    before, now = (_network(each) for each in (moved(source.config, own_parts(config)), config))
    if differences := [
        f"{flag(name)} {shown(before[name])} (here {shown(now[name])})"
        for name in _NETWORK
        if before[name] != now[name]
    ]:
        raise UsageError(f"--init-from needs the same network, and {path} has {', '.join(differences)}.")
    change = source.change_of_spaces(found)
    if replace(source.layout, masked=found.layout.masked) != found.layout:
        if source.config.wrap != config.wrap:
            change = f"It has --wrap {shown(source.config.wrap)} (here {shown(config.wrap)})."
        raise UsageError(f"--init-from needs the spaces that {path} was trained on. {change}")
    if change := change or other_entries(source.config.wrap, config.wrap):
        notify(f"note: the spaces have the sizes of {path}, but are not the same. {change}")
    source.load_into(trainer.network, [_counterpart(source, config, member) for member in trainer.members])
    # The heads count in units of the return's deviation, which the new task measures for itself.
    trainer.network.reward_scale.load_state_dict(RewardScale(len(trainer.members)).state_dict())


def _network(config: Config) -> dict[str, Any]:
    """Weights of auxiliary losses and discounts of cumulants may change."""
    names = {
        name: tuple(split_number(text)[0] for text in getattr(config, name)) for name in ("aux", "cumulants")
    }
    return vars(config) | names


def _counterpart(source: Checkpoint, config: Config, member: Any) -> int:
    """The stored member that agrees with this one in all that sets stored members apart."""
    stored = source.config
    varying = [name for name in GRID if len(stored.values(name)) > 1] + ["seed"] * (stored.seeds > 1)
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
