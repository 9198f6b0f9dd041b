"""The groups, tasks and variants of `benchmarks.suite`."""

from typing import Any, NamedTuple

import gymnasium as gym

from benchmarks import practical_tasks as practical
from benchmarks.lamps import Lamps
from lambda_discrepancy.agent.settings import suites


class Task(NamedTuple):
    name: str
    env: str | type[gym.Env[Any, Any]]
    tuning: bool  # settings may be chosen on it; the other tasks are held out
    # The returns that score 0 and 1. With None, those of a random and of the hand-written policy.
    scale: tuple[float, float] | None = (0, 1)
    against: str = ""  # returns to compare with
    wrap: tuple[str, ...] = ()
    episodes: int = 100
    max_steps: int = 10_000  # of a scored episode


class Group(NamedTuple):
    steps: int
    bar: str
    tasks: list[Task]
    seeds: int = 3
    variants: tuple[str, ...] = ("ld",)  # trained unless others are named
    solved: float | None = None  # the score from which a seed counts as having solved a task


# The lookahead's loss teaches the GRU too, so the bare one has none.
_BARE: dict[str, Any] = {"traces": (), "window": 0, "shortcut": False, "lookahead": 0.0}
# The defaults with which this project began: a GRU and plain PPO.
_PLAIN = {
    **_BARE,
    "epochs": 4,
    "lr": 1e-3,
    "gae_lambda": 0.95,
    "advantages_from": "first",
    "level_values": False,
    "pool_advantages": False,
    "novelty_until": 0,
    "bonus": "entropy",
    "entropy_coef": 0.01,
    "anneal_entropy": False,
    "value_coef": 0.5,
    "max_grad_norm": 0.5,
    "normalize_images": False,
}
_RECURRENT: dict[str, dict[str, Any]] = {"ld": {}, "beta0": {"ld_weight": 0.0}, "rnn": {"agent": "rnn"}}
RIVAL = "recurrent_ppo"  # sb3-contrib's, for Gymnasium's own tasks
VARIANTS = {
    **_RECURRENT,
    "memoryless": {"agent": "memoryless"},
    "plain": _PLAIN,
    RIVAL: {},
    **{f"bare_{name}": settings | _BARE for name, settings in _RECURRENT.items()},
    "bare_strong": _BARE | {"ld_weight": 0.75},
    "bare_general": _BARE | {"cumulants": ("observation:0.9",)},
    "no_luck": {"expected_rewards": False},
    "no_level": {"level_values": False},
    "no_shortcut": {"shortcut": False},
    "first_head": {"advantages_from": "first"},
}

PUBLISHED = suites.POPGYM
_POPGYM_TUNING = {
    "AutoencodeEasy",
    "BattleshipEasy",
    "ConcentrationEasy",
    "CountRecallEasy",
    "MineSweeperEasy",
    "MultiarmedBanditEasy",
    "NoisyPositionOnlyCartPoleMedium",
    "PositionOnlyPendulumEasy",
    "RepeatFirstHard",
    "RepeatFirstMedium",
    "RepeatPreviousEasy",
    "RepeatPreviousMedium",
}
_POPGYM = [
    Task(name, env, name in _POPGYM_TUNING, suites.SCALES[env], f"GRU {gru}, best of 13 {best}")
    for env, (name, (gru, best)) in zip(suites.SUITES["popgym"], PUBLISHED.items(), strict=True)
]

_WHOLE = [
    Task(env.partition("-")[0], env, env in ("HalfCheetah-v5", "Pendulum-v1"), scale)
    for env, scale in suites.CONTROL.items()
]
_MASKED = [task._replace(name=f"{task.name}_positions", wrap=("positions",)) for task in _WHOLE]
_FULLY_OBSERVED = [
    Task("CartPole", "CartPole-v1", True, (20, 500)),
    Task("Lamps", Lamps, True, (250, 1000), max_steps=1000),
    Task("Acrobot", "Acrobot-v1", True, (-500, -80)),
    Task("MountainCar", "MountainCar-v0", True, (-200, -100)),
    Task("Taxi", "Taxi-v4", True, (-200, 8)),
    Task("CliffWalking", "CliffWalking-v1", True, (-100, -13), max_steps=100),
    Task("FrozenLake", "FrozenLake-v1", False, episodes=1000),
    Task("Blackjack", "Blackjack-v1", False, (-0.4, -0.04), episodes=20_000),
    Task("InvertedPendulum", "InvertedPendulum-v5", False, (5, 1000), episodes=20),
    Task("InvertedDoublePendulum", "InvertedDoublePendulum-v5", False, (50, 9350), episodes=20),
    Task("Reacher", "Reacher-v5", False, (-43, -4)),
    Task("Swimmer", "Swimmer-v5", False, (0, 100), episodes=20),
]

_PRACTICAL_TUNING = (practical.Inventory, practical.Maintenance, practical.Servers)
# About 200,000 steps each, as 100 short episodes cannot tell 0.98 from 1.
_PRACTICAL = [
    Task(
        env.__name__,
        env,
        env in _PRACTICAL_TUNING,
        scale=None,
        episodes=200_000 // int(min(env.length, practical.SCORED_STEPS)),
        max_steps=practical.SCORED_STEPS,
    )
    for env in practical.POLICIES
]

_MINIGRID = [
    Task("MemoryS7", "MiniGrid-MemoryS7-v0", True),
    Task("DoorKey-5x5", "MiniGrid-DoorKey-5x5-v0", False),
]
_PAPER = [
    Task("battleship_10", "battleship_10", True, suites.SCALES["battleship_10"], "bar 35, goal 48"),
    Task("pocman", "pocman", False, suites.SCALES["pocman"], "bar 2,550, goal 2,750"),
]

GROUPS = {
    "popgym": Group(2_000_000, "a mean above 0.455 over all 31 tasks", _POPGYM),
    "control": Group(
        300_000,
        "never clearly below the first release's defaults (`plain`) or sb3-contrib's `recurrent_ppo`",
        _WHOLE + _MASKED,
    ),
    "practical": Group(500_000, "0.98 on each task; a random policy is 0, a hand-written one 1", _PRACTICAL),
    "fully_observed": Group(
        200_000, "never clearly below `memoryless`", _FULLY_OBSERVED, variants=("ld", "memoryless")
    ),
    "minigrid": Group(500_000, "0.9 on 4 seeds of 5", _MINIGRID, seeds=5, solved=0.9),
    "paper": Group(1_500_000, "1 on each task", _PAPER),
}
