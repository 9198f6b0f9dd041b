"""The groups, tasks and variants of `benchmarks.suite`."""

from typing import Any, NamedTuple

import gymnasium as gym

from benchmarks import practical_tasks as practical
from benchmarks.lamps import Lamps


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


_BARE = {"traces": (), "window": 0, "shortcut": False}
_RECURRENT: dict[str, dict[str, Any]] = {"ld": {}, "beta0": {"ld_weight": 0.0}, "rnn": {"agent": "rnn"}}
VARIANTS = {
    **_RECURRENT,
    "memoryless": {"agent": "memoryless"},
    **{f"bare_{name}": settings | _BARE for name, settings in _RECURRENT.items()},
}

# A GRU, and the best of 13 models: Morad et al. (2023), Table 3. Each is a run's best epoch in 15M steps.
PUBLISHED = {
    "AutoencodeEasy": (-0.283, -0.283),
    "AutoencodeHard": (-0.456, -0.448),
    "AutoencodeMedium": (-0.425, -0.42),
    "BattleshipEasy": (-0.32, -0.226),
    "ConcentrationEasy": (-0.039, 0.253),
    "ConcentrationMedium": (-0.189, -0.157),
    "CountRecallEasy": (0.177, 0.509),
    "CountRecallHard": (-0.475, -0.47),
    "CountRecallMedium": (-0.528, -0.519),
    "HigherLowerEasy": (0.529, 0.529),
    "HigherLowerHard": (0.506, 0.509),
    "HigherLowerMedium": (0.511, 0.513),
    "MineSweeperEasy": (0.693, 0.693),
    "MineSweeperMedium": (-0.006, 0.018),
    "MultiarmedBanditEasy": (0.619, 0.631),
    "MultiarmedBanditHard": (0.516, 0.574),
    "MultiarmedBanditMedium": (0.538, 0.598),
    "NoisyPositionOnlyCartPoleEasy": (0.995, 0.995),
    "NoisyPositionOnlyCartPoleHard": (0.39, 0.404),
    "NoisyPositionOnlyCartPoleMedium": (0.642, 0.659),
    "NoisyPositionOnlyPendulumEasy": (0.894, 0.894),
    "PositionOnlyCartPoleEasy": (1, 1),
    "PositionOnlyCartPoleHard": (1, 1),
    "PositionOnlyCartPoleMedium": (1, 1),
    "PositionOnlyPendulumEasy": (0.913, 0.913),
    "RepeatFirstEasy": (1, 1),
    "RepeatFirstHard": (0.94, 0.969),
    "RepeatFirstMedium": (1, 1),
    "RepeatPreviousEasy": (1, 1),
    "RepeatPreviousHard": (-0.428, 0.191),
    "RepeatPreviousMedium": (-0.315, 0.789),
}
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
    Task(name, f"popgym-{name}-v0", name in _POPGYM_TUNING, against=f"GRU {gru}, best of 13 {best}")
    for name, (gru, best) in PUBLISHED.items()
]

# These scales are round figures for a poor and a good policy. They only let tasks be averaged.
_WHOLE = [
    Task("HalfCheetah", "HalfCheetah-v5", True, (-300, 3000)),
    Task("Pendulum", "Pendulum-v1", True, (-1200, -150)),
    Task("Hopper", "Hopper-v5", False, (0, 3000)),
    Task("Walker2d", "Walker2d-v5", False, (0, 3000)),
]
_MASKED = [task._replace(name=f"{task.name}_positions", wrap=("positions",)) for task in _WHOLE]
_FULLY_OBSERVED = [
    Task("CartPole", "CartPole-v1", True, (20, 500)),
    Task("Lamps", Lamps, True, (250, 1000), max_steps=1000),
    Task("Acrobot", "Acrobot-v1", False, (-500, -80)),
    Task("FrozenLake", "FrozenLake-v1", False),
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
    Task("battleship_10", "battleship_10", True, (0, 35), "bar 35, goal 48"),
    Task("pocman", "pocman", False, (0, 2550), "bar 2,550, goal 2,750"),
]

GROUPS = {
    "popgym": Group(2_000_000, "a mean above 0.455 over all 31 tasks", _POPGYM),
    "control": Group(
        300_000,
        "never clearly below the first release's defaults or sb3-contrib's RecurrentPPO (not run here)",
        _WHOLE + _MASKED,
    ),
    "practical": Group(500_000, "0.98 on each task; a random policy is 0, a hand-written one 1", _PRACTICAL),
    "fully_observed": Group(
        300_000, "never clearly below `memoryless`", _FULLY_OBSERVED, variants=("ld", "memoryless")
    ),
    "minigrid": Group(500_000, "0.9 on 4 seeds of 5", _MINIGRID, seeds=5, solved=0.9),
    "paper": Group(1_500_000, "1 on each task", _PAPER),
}
