"""Random and hand-written policies, scored on the episodes that trained members play."""

import inspect
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from lambda_discrepancy.envs.actions import ActionDecoder
from lambda_discrepancy.envs.batching import apart_if_isolated, probe
from lambda_discrepancy.envs.contract import blaming, close_env, reset_env, step_env
from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.global_streams import global_streams, seed_global_streams
from lambda_discrepancy.envs.masks import mask_in
from lambda_discrepancy.envs.registry import make_env
from lambda_discrepancy.envs.sources import EnvSource
from lambda_discrepancy.envs.user_code import import_source

from ..notices import brief
from ..run.checkpoint import Checkpoint
from ..run.means import mean_interval
from ..run.playing import MEANS, episode_cap, episode_seeds
from ..settings.config import EvaluationOptions


class Baseline:
    """`given` is "random", FILE.py:Name, a class with `reset()` and `act(observation)`, or an instance."""

    def __init__(self, given: Any) -> None:
        self.policy = None if given == "random" else _policy(given)
        self.name = "random" if self.policy is None else type(self.policy).__name__
        self._takes_mask = self.policy is not None and "mask" in inspect.signature(self.policy.act).parameters

    def score(self, checkpoint: Checkpoint, options: EvaluationOptions, seeds: set[int]) -> dict[int, Any]:
        """A record for each of these seeds, on the episodes that it has in a checkpoint's evaluation."""
        source, members = checkpoint.source, checkpoint.config.members()
        found = probe(source)
        cap = episode_cap(options, checkpoint.longest_episode, found.time_limit)
        rounds = episode_seeds(source, found, members, options)
        records: dict[int, Any] = {}
        for at, member in enumerate(members):
            if member.seed in seeds and member.seed not in records:
                own = [seed for each in rounds for seed in each[at]][: options.episodes]
                own = own if found.compiled else [seed % 2**31 for seed in own]  # as a batch passes them on
                played = apart_if_isolated(source, partial(self._play, source, own, member.gamma, cap))
                means = dict(zip(MEANS, played[:3].mean(1).tolist(), strict=True))
                rest = {"return_interval": mean_interval(played[0]), "capped_episodes": int(played[3].sum())}
                records[member.seed] = means | rest | {"info": {}}
        return records

    def _play(self, source: EnvSource, seeds: list[int], gamma: float, cap: int) -> np.ndarray:
        """Return, discounted return, length and whether it was capped, `[4, episodes]`."""
        env = make_env(source)
        try:
            with global_streams(seeds[0]), blaming(f"the baseline {self.name} on {source.name}"):
                decoder = ActionDecoder(env.action_space)
                return np.array([self._episode(env, decoder, seed, gamma, cap) for seed in seeds]).T
        finally:
            close_env(env)

    def _episode(self, env: Any, decoder: ActionDecoder, seed: int, gamma: float, cap: int) -> list[float]:
        seed_global_streams(seed)
        observation, info = reset_env(env, seed)
        env.action_space.seed(seed + 1)  # with the environment's seed, it would repeat that one's draws
        if self.policy is not None:
            self.policy.reset()
        total, discounted = 0.0, 0.0
        for time in range(cap):
            action = self._act(observation, mask_in(info), decoder)
            observation, reward, terminated, truncated, info = step_env(env, action)
            reward = np.asarray(reward, np.float32).item()  # as an agent's, so that equal play ties
            total += reward
            discounted += reward * gamma**time
            if terminated or truncated:
                break
        return [total, discounted, time + 1, not (terminated or truncated)]

    def _act(self, observation: Any, mask: Any, decoder: ActionDecoder) -> Any:
        space, legal = decoder.space, None
        if mask is not None and decoder.choices:
            legal = np.zeros(sum(decoder.choices), bool)
            decoder.write_mask(mask, legal)
        if self.policy is None:
            return space.sample() if legal is None else _random_among(legal, decoder)
        given = self.policy.act(observation, **({"mask": mask} if self._takes_mask else {}))
        if (action := _in_space(given, space)) is None:
            fault = f"is not in {space}."
        elif legal is not None and not legal[decoder.offsets + np.ravel(action) - decoder.starts].all():
            fault = "the action mask forbids. To see the mask, define act(self, observation, mask)."
        else:
            return action
        line = f"the baseline {self.name} gave the action {given!r:.80}, which {fault}"
        raise UsageError(" ".join(line.split()))


def _random_among(legal: np.ndarray, decoder: ActionDecoder) -> Any:
    random = decoder.space.np_random
    chosen = [random.choice(np.flatnonzero(part)) for part in np.split(legal, decoder.offsets[1:])]
    return decoder.decode(np.array([chosen]))[0]


def _in_space(action: Any, space: Any) -> Any:
    """The action in the space's own type, or None if it lies outside."""
    with suppress(TypeError, ValueError):
        given = np.asarray(action).reshape(space.shape)
        if given.dtype.kind in "biuf" and np.isfinite(given).all():
            cast = given.astype(space.dtype)
            if (space.dtype.kind == "f" or (cast == given).all()) and space.contains(cast):
                return cast.item() if isinstance(space, gym.spaces.Discrete) else cast
    return None


def baselines_of(given: Any) -> list[Baseline]:
    several = given if isinstance(given, list | tuple) else [given]
    baselines = [Baseline(each) for each in several if each is not None]
    if len({each.name for each in baselines}) < len(baselines):
        raise UsageError("--baseline needs classes with different names.")
    return baselines


def _policy(given: Any) -> Any:
    place, _, name = str(given).rpartition(":")
    if isinstance(given, str) and not place:
        raise UsageError(f"--baseline must be random or FILE.py:Name, not {given!r}.")
    if isinstance(given, str) and place.endswith(".py") and not Path(place).expanduser().is_file():
        raise UsageError(f"there is no file {place}.")
    try:
        found = getattr(import_source(place), name, None) if isinstance(given, str) else given
        policy = found() if isinstance(found, type) else found
    except Exception as error:
        raise UsageError(f"cannot build the baseline {given}: {brief(error)}.") from None
    if not all(callable(getattr(policy, method, None)) for method in ("reset", "act")):
        raise UsageError(f"the baseline {given} is no class with reset() and act(observation).")
    return policy
