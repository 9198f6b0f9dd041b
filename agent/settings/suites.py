"""The suites of `--suite`, the scales on which their tasks are averaged, and their published scores."""

from collections.abc import Mapping

# A GRU, and the best of 13 models: Morad et al. (2023), Table 3.
POPGYM = {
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
# ld, rnn and memoryless: Allen et al. (2024).
PAPER = {
    "rocksample_11_11": (25, 19.5, 11),
    "rocksample_15_15": (23.5, 10, 10),
    "battleship_10": (14, 11, 7),
    "pocman": (2130, 1400, 1200),
}
# The options under which a task is the one that was published, where it needs any.
PUBLISHED_OPTIONS = {"pocman": {"as_published": True}}

_POPGYM = {f"popgym-{name}-v0": scores for name, scores in POPGYM.items()}
# Each source, its agents, and their returns on each task.
PUBLISHED: list[tuple[str, tuple[str, ...], Mapping[str, tuple[float, ...]]]] = [
    ("Morad et al. (2023), each run's best epoch in 15M steps", ("GRU", "best of 13"), _POPGYM),
    (
        "Allen et al. (2024), read off the curves' ends, at 3M to 10M steps",
        ("ld", "rnn", "memoryless"),
        PAPER,
    ),
]

CONTROL = {
    "HalfCheetah-v5": (-300, 3000),
    "Pendulum-v1": (-1200, -150),
    "Hopper-v5": (0, 3000),
    "Walker2d-v5": (0, 3000),
}
# These ids have the wrapper `positions` built in.
_MASKED = {env.replace("-v", "NoVel-v"): scale for env, scale in CONTROL.items()}

# The returns that score 0 and 1: round figures for a poor and a good policy. POPGym's are scaled already.
SCALES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(_POPGYM, (0, 1)),
    **CONTROL,
    **_MASKED,
    "rocksample_11_11": (0, 25),
    "rocksample_15_15": (0, 25),
    "battleship_10": (0, 35),
    "pocman": (0, 2550),
}

SUITES = {
    "popgym": list(_POPGYM),
    "popgym-easy": [env for env in _POPGYM if env.endswith("Easy-v0")],
    "paper": list(PAPER),
    "mujoco-masked": list(_MASKED),
}
