"""What one copy of an environment tells about all of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

from .actions import ActionDecoder
from .contract import blaming, is_vector, reset_env
from .errors import UsageError
from .infos import state_leaves
from .layout import Layout
from .masks import mask_in
from .observations import ObservationEncoder
from .pitfalls import refuse_running_statistics, refuse_unsound_batch
from .readings import FIRST, SECOND
from .registry import Size, build, find_task, is_borrowed, release
from .sources import EnvSource
from .space_records import to_record
from .stacks import layers
from .vectors import mask_reader


@dataclass(frozen=True)
class Probe:
    layout: Layout
    spaces: tuple[dict[str, Any], dict[str, Any]]  # records of the observation and action spaces
    discount: float | None
    time_limit: int | None
    compiled: bool
    notes: tuple[str, ...]  # for the user, on how the environment is read
    state_key: str | None  # where `info` has the true state, if that was asked for
    state_parts: dict[str, tuple[int, ...]]
    batched: bool
    size: int | None  # of a batched environment that chooses its own
    borrowed: bool  # whether that is the user's own instance, so that no second one can be built

    def envs_per_member(self, members: int, wanted: int, exact: bool = False) -> int:
        """What `make_batch` can give: `wanted`, unless a batched environment has a size of its own.

        Each member then has one of those, or several if `exact` asks for a multiple. An instance is split.
        """
        if self.size is None:
            return wanted
        if self.borrowed:
            count, fits = self.size // members, self.size % members == 0
            fits &= not exact or wanted == count
            cure = f"The members ({members}) times --num-envs must make that; or pass a function"
        else:
            count, fits = wanted if exact else self.size, not exact or wanted % self.size == 0
            cure = "Give --num-envs a multiple of that; or pass a function"
        if not fits:
            raise UsageError(f"this batched environment has {self.size} slots. {cure} that takes num_envs.")
        return count


def examine(source: EnvSource, state_key: str | None) -> Probe:
    offer, task = Size(2), find_task(source)
    compiled = task is not None and not source.wraps
    env = build(source, offer, state_key=state_key)
    try:
        batched = is_vector(env)
        seen, done = (
            getattr(env, "single_" * batched + f"{side}_space") for side in ("observation", "action")
        )
        encoder, decoder = ObservationEncoder(seen, source.reading), ActionDecoder(done, source.reading)
        with blaming(f"{source.name}, at its first reset", source.kwargs):
            if source.reading > SECOND:
                refuse_running_statistics(env)
                if batched:
                    refuse_unsound_batch(env, source.name)
            observation, info = reset_env(env, 0)
            masked = bool(mask_reader(env, info)(observation, info)) if batched else mask_in(info) is not None
            parts = _state_parts(source, info, state_key, batched) if state_key else {}
            notes = (*encoder.notes, *(() if batched else encoder.rounding_notes(observation)))
        limits = [each._max_episode_steps for each in layers(env) if isinstance(each, TimeLimit)]
        size = int(env.num_envs) if batched and not offer.taken else None
    finally:
        release(source, env)
    masked = bool(decoder.choices) and ("action_mask" in info if source.reading == FIRST else masked)
    layout = Layout(encoder.features, decoder.choices, decoder.continuous, encoder.images, masked)
    return Probe(
        layout=task.layout if task and compiled else layout,
        spaces=(to_record(seen, source.reading), to_record(done, source.reading)),
        discount=task.discount if task else None,
        time_limit=min([*limits, task.max_steps] if task else limits, default=None),
        compiled=compiled,
        notes=notes,
        state_key=state_key,
        state_parts=task.state_parts if task and state_key else parts,
        batched=batched,
        size=size,
        borrowed=is_borrowed(source),
    )


def _state_parts(
    source: EnvSource, info: dict[str, Any], key: str, batched: bool
) -> dict[str, tuple[int, ...]]:
    if info.get(key) is None:
        raise UsageError(
            f"{source.name} offers no true state. Have reset and step return it as info[{key!r}]; "
            f"its info now has {', '.join(map(repr, info)) or 'nothing'}."
        )
    return {name: tuple(np.shape(leaf)[batched:]) for name, leaf in state_leaves(info, key)}
