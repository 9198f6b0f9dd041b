"""A test of whether an environment hides state, from episodes alone. docs/hidden-state.md explains it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import gymnasium
import numpy as np

from lambda_discrepancy.envs.contract import close_env
from lambda_discrepancy.envs.errors import RunError, UsageError
from lambda_discrepancy.envs.global_streams import global_streams
from lambda_discrepancy.envs.registry import find_task, make_env
from lambda_discrepancy.envs.sources import EnvSource, source_for

from ..evaluation.policy import Policy
from .episodes import TERMINAL, Episodes
from .history import Effect, search
from .play import DEFAULT_STEPS, ENOUGH_EVENTS, MOST_CONTINUOUS_STEPS, play, train
from .values import Estimate, measure_gap

Verdict = Literal["detected", "not_detected", "inconclusive"]

MOST_STEPS = 5_000_000
DEFAULT_DISCOUNT = 0.99
LEVEL = 0.05
GAP_SHARE = 0.2  # of the level, with finite observations; the search of the past has the rest
MINOR = 0.25  # of the largest effect; smaller ones have no say in how many frames are enough

FEWEST_STEPS = 1000  # for any verdict
FEWEST_TRAINING_STEPS = 40_000
# "not_detected" needs this many steps that are not their episode's first, and whose action was tried often.
FEWEST_COMPARED, FEWEST_TRIES = 2000, 5
MOST_CUT = 0.25  # the share of the steps that may lie in episodes whose end was not seen


@dataclass(frozen=True)
class Aliased:
    observation: str
    clue: str  # the feature of the past that tells most about the outcome
    p_value: float  # adjusted for the number of observations and outcomes


@dataclass(frozen=True)
class SampledResult:
    verdict: Verdict
    reason: str | None  # why it is inconclusive, and the cure
    steps: int
    episodes: int
    observations: int
    discount: float
    played_by: str = "a random memoryless policy"  # in the episodes that all these figures describe
    p_value: float = 1.0  # on which the verdict rests
    discrepancy_p_value: float = 1.0
    discrepancy_sq: float = 0.0
    shuffled_discrepancy_sq: float = 0.0
    aliased: list[Aliased] = field(default_factory=list)
    values: list[Estimate] = field(default_factory=list)  # the clearest gap first
    effects: list[Effect] = field(default_factory=list)  # the largest first
    frames: int | None = None  # as in Effect, for the main effects together


def sampled_test(
    env: gymnasium.Env[Any, Any] | str | Callable[..., Any],
    *,
    steps: int | None = None,
    seed: int = 0,
    discount: float | None = None,
    labels: Sequence[str] = (),
    policy: Policy | None = None,
    memory: bool = False,
) -> SampledResult:
    """Test whether the past tells what the observation does not.

    `policy` plays; or else a random one does and, if that shows nothing, a memoryless agent as it learns.
    `env` is an environment, or what `train` takes. With `memory`, test the policy's memory in place of the
    observation. `labels` names the entries of a one-hot observation.
    """
    options = steps, seed, discount, labels, policy, memory
    if isinstance(env, str) or callable(env):
        return examine(source_for(env), *options)
    return examine(source_for(lambda: env), *options, close=False)


def examine(
    source: EnvSource,
    steps: int | None = None,
    seed: int = 0,
    discount: float | None = None,
    labels: Sequence[str] = (),
    policy: Policy | None = None,
    memory: bool = False,
    close: bool = True,
) -> SampledResult:
    """The test, with a built-in task's or .POMDP file's own discount and names."""
    if steps is not None and not 1 <= steps <= MOST_STEPS:
        raise UsageError(f"--steps must be from 1 to {MOST_STEPS:,}, not {steps}.")
    if seed < 0:
        raise UsageError(f"--seed must be 0 or more, not {seed}.")
    if memory and policy is None:
        raise UsageError("memory=True tests a policy's memory. Pass policy=load_policy(RUN) too.")
    if task := find_task(source):
        discount = task.discount if discount is None else discount
        # Only these wrappers leave a one-hot observation's entries where they were.
        if not labels and all(spec.startswith(("flicker", "delay", "limit")) for spec in source.wraps):
            labels = task.names.get("states" if source.kwargs.get("privileged") else "observations", ())
    # An MDP has no gap at any discount. At 0 nothing has one, and at 1 values need not exist.
    if discount is None or not 0 < discount < 1:
        discount = DEFAULT_DISCOUNT

    rng = np.random.default_rng(seed)
    with global_streams(seed % 2**32), ExitStack() as stack:
        env = make_env(source)
        if close:
            stack.callback(close_env, env)
        episodes = play(env, steps, rng, labels, policy, memory)
        if policy:
            return replace(judge(episodes, discount, rng), played_by="the given policy")
        first = judge(episodes, discount, rng, looks=2)
        if first.verdict == "detected" or first.steps < FEWEST_COMPARED:
            return first
        try:
            episodes = train(env, max(first.steps, FEWEST_TRAINING_STEPS), int(rng.integers(2**31)), labels)
        except (UsageError, RunError) as error:
            reason = f"Random play shows nothing, and no agent could be trained to look further: {error}"
            return replace(first, verdict="inconclusive", reason=reason)
    second = judge(episodes, discount, rng, looks=2)
    p_value = min(first.p_value, second.p_value)
    return replace(second, played_by="a memoryless agent in training", p_value=p_value)


def judge(episodes: Episodes, discount: float, rng: np.random.Generator, looks: int = 1) -> SampledResult:
    """The verdict on one set of episodes. The level is shared among `looks` such sets."""
    steps = len(episodes.time)
    counts = steps, int((episodes.time == 0).sum()), len(episodes.observed.vectors), discount
    if steps < FEWEST_STEPS:
        return SampledResult("inconclusive", f"{steps} steps are too few. {_more(steps)}", *counts)

    gap, gap_share = measure_gap(episodes, discount, rng), GAP_SHARE * episodes.state.finite
    effects = search(episodes, gap.values, (1 - gap_share) / looks, rng)
    by_gap = gap.p_value * looks / gap_share if gap_share else 1.0
    p_value = min([1.0, by_gap, *(each.p_value for each in effects)])
    effects = sorted((each for each in effects if each.p_value <= LEVEL), key=lambda each: -each.share)
    aliased: dict[str, Aliased] = {}
    for each in sorted(effects, key=lambda each: each.p_value):
        if each.observation is not None:
            aliased.setdefault(each.observation, Aliased(each.observation, each.clues[0], each.p_value))
    frames: list[Any] = [each.frames for each in effects if each.share >= MINOR * effects[0].share]
    # A small p-value is sound however thin the data. A large one means something only if there was enough.
    reason = None if p_value <= LEVEL else _shortfall(episodes)
    return SampledResult(
        "detected" if p_value <= LEVEL else "inconclusive" if reason else "not_detected",
        reason,
        *counts,
        p_value=p_value,
        discrepancy_p_value=gap.p_value,
        discrepancy_sq=gap.square,
        shuffled_discrepancy_sq=gap.shuffled_square,
        aliased=list(aliased.values()),
        values=gap.estimates,
        effects=effects,
        frames=max(frames) if frames and None not in frames else None,
    )


def _more(steps: int, finite: bool = True) -> str:
    most = MOST_STEPS if finite else MOST_CONTINUOUS_STEPS
    if steps >= most:
        return "Try a smaller version of the task."
    return f"Try --steps {min(max(10 * steps, DEFAULT_STEPS), most)}."


def _shortfall(episodes: Episodes) -> str | None:
    """Why the data could not have shown hidden state, if that is so."""
    state, steps, later = episodes.state, len(episodes.time), episodes.time > 0
    more, cut = _more(steps, state.finite), episodes.time[episodes.cut] + 1
    if cut.sum() > MOST_CUT * steps:
        return (
            f"{len(cut)} episodes had not ended after {cut[0]:,} steps, so what comes later was not tested. "
            f"If they never end, give them the limit that you train with (--wrap limit:N). {more}"
        )
    if (ends := episodes.ended.sum()) < ENOUGH_EVENTS:
        return f"Only {ends} episodes ended. {more}"
    rewards, counts = np.unique(episodes.reward, return_counts=True)
    usual = rewards[counts.argmax()] + 0.0  # never -0
    # Where every step pays the same, it is an early end that makes one episode worth more than another.
    telling = int(((episodes.reward != usual) | ((state.after == TERMINAL) & (usual != 0))).sum())
    if telling < ENOUGH_EVENTS:
        if telling:
            return f"Only {telling} of the steps brought anything but the usual reward of {usual:g}. {more}"
        seen = f"Every step paid {usual:g} and no episode terminated" if usual else "No reward was seen"
        return f"{seen}, so all values are equal whatever is hidden. {more}"
    if not later.any():
        return "Every episode lasts one step, so TD and Monte Carlo are the same and memory cannot help."
    if state.finite:
        _, pair, tries = np.unique(episodes.pair, return_inverse=True, return_counts=True)
        later &= tries[pair] >= FEWEST_TRIES
    if later.sum() < max(FEWEST_COMPARED, (episodes.time > 0).sum() / 2):
        return (
            f"Only {later.sum():,} steps could be compared with others: too few for "
            f"{len(episodes.observed.vectors):,} different observations. {more}"
        )
    return None
