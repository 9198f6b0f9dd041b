"""Episodes of a random policy, of a given one, or of one that is being trained."""

import math
import signal
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium
import numpy as np

from lambda_discrepancy.envs.actions import ActionDecoder
from lambda_discrepancy.envs.contract import FAILURES, env_error
from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.masks import mask_in

from ..evaluation.policy import Policy
from ..run import launch
from .episodes import MOST_CHOICES, Episodes, Recorder

DEFAULT_STEPS = 40_000
# Steps cost more with a network or with continuous observations, each of which also tells more.
COSTLY_STEPS, MOST_CONTINUOUS_STEPS = 10_000, 100_000
ENOUGH_EVENTS = 40  # Episodes that end, or unusual rewards: fewer may not show what they depend on.

# The uniform policy can have no discrepancy, and a very lopsided one never gets down a corridor.
WEIGHTS = (1.0, 3.0)
EXPLORATION = 0.1  # A trained policy's actions would otherwise give away what it remembers.
BLUR = 0.1  # of a memory's spread. A cue that has faded to its last digits is as good as forgotten.

MOST_TRAINED_INPUTS = 50_000  # and actions; with more, training would not be brief
# One environment is all that there may be, so each update gets one long sequence.
LEARNER = {"agent": "memoryless", "num_envs": 1, "rollout_steps": 250, "minibatches": 1, "lr": 0.003}


class _RandomPolicy:
    def __init__(self, space: gymnasium.Space[Any], rng: np.random.Generator) -> None:
        self._rng = rng
        self._decoder = ActionDecoder(space)
        self._weights = [rng.uniform(*WEIGHTS, count) for count in self._decoder.choices]
        for weights in self._weights:  # An MDP stays an MDP when it is held to a few of its actions.
            weights[rng.permutation(len(weights))[MOST_CHOICES:]] *= 1e-12
        self._drawn: list[Any] = []

    def act(self, mask: Any) -> Any:
        if mask is not None and self._weights:
            allowed = np.empty(sum(self._decoder.choices), bool)
            self._decoder.write_mask(mask, allowed)
            parts = zip(self._weights, self._decoder.offsets, strict=True)
            return self._draw([each * allowed[start : start + len(each)] for each, start in parts], 1)[0]
        self._drawn = self._drawn or self._draw(self._weights, 1000)
        return self._drawn.pop()

    def _draw(self, weights: list[np.ndarray], count: int) -> list[Any]:
        if not weights:
            return self._decoder.decode(self._rng.uniform(-1, 1, (count, self._decoder.continuous)))
        sums = [each.cumsum() for each in weights]
        parts = [each.searchsorted(each[-1] * self._rng.random(count), "right") for each in sums]
        return self._decoder.decode(np.array(parts).T)


def play(
    env: gymnasium.Env[Any, Any],
    steps: int | None,
    rng: np.random.Generator,
    labels: Sequence[str] = (),
    policy: Policy | None = None,
    memory: bool = False,
) -> Episodes:
    """Take up to `steps` steps. With `memory`, the state is the policy's memory, and nothing explores."""
    # Random play is cut short, which buys many episodes. Training comes after it, and plays whole ones.
    longest = _longest(steps or DEFAULT_STEPS) if policy else math.isqrt(4 * (steps or COSTLY_STEPS))
    recorder, explorer = Recorder(env, longest, labels), _RandomPolicy(env.action_space, rng)
    memories: list[np.ndarray] = []

    def choose(observation: Any, info: dict[str, Any]) -> Any:
        if policy is None:
            return explorer.act(mask_in(info))
        action = policy.act(observation, mask_in(info))
        if memory:
            memories.append(policy.memory())
        return action if memory or rng.random() > EXPLORATION else explorer.act(mask_in(info))

    def is_enough(step: int) -> bool:
        if policy and not steps:
            return step >= COSTLY_STEPS and recorder.ends >= ENOUGH_EVENTS
        checked = step == (MOST_CONTINUOUS_STEPS if steps else COSTLY_STEPS)
        return checked and (memory or not recorder.episodes().observed.finite)

    seed, step, over = int(rng.integers(2**31)), 0, True
    try:
        while step < (steps or DEFAULT_STEPS) and not is_enough(step):
            if step == 10 * longest and not policy:  # or absorbing states would eat the budget
                recorder.cut_when_absorbed()
            step += 1
            if over:
                if policy:
                    policy.reset()
                action = choose(*recorder.reset(seed=seed if step == 1 else None))
            observation, _, terminated, truncated, info = recorder.step(action)
            over = terminated or truncated
            if not over or (memory and not terminated):
                action = choose(observation, info)
    except FAILURES as error:
        raise env_error(f"the environment, step {step}", error) from None
    if not memory:
        return recorder.episodes()
    vectors = np.array(memories)
    return recorder.episodes(vectors + rng.normal(0, BLUR * vectors.var(axis=0).mean() ** 0.5, vectors.shape))


def train(env: gymnasium.Env[Any, Any], steps: int, seed: int, labels: Sequence[str] = ()) -> Episodes:
    """The steps on which a memoryless agent learns. In an MDP they pass the test, as any policy's do."""
    recorder = Recorder(env, _longest(steps), labels)
    if recorder.symbols.size + gymnasium.spaces.flatdim(env.action_space) > MOST_TRAINED_INPUTS:
        raise UsageError(f"it would have over {MOST_TRAINED_INPUTS:,} inputs and actions.")
    settings = {"env": lambda: recorder, "total_steps": steps, "seed": seed, "device": "cpu", "threads": 1}
    with TemporaryDirectory() as folder:
        outcome = launch.start(LEARNER | settings | {"checkpoint_every": steps}, Path(folder), quiet=True)
    if outcome.signal:
        signal.raise_signal(outcome.signal)
    return recorder.episodes()


def _longest(steps: int) -> int:
    """Longer episodes would be too few to test, so they are cut."""
    return max(steps // ENOUGH_EVENTS, math.isqrt(4 * steps))
