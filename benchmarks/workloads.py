"""The rows of `benchmarks.speed` and `benchmarks.ablation`."""

import os
from typing import Any, NamedTuple

import torch

from lambda_discrepancy.agent.cli.common import Parser
from lambda_discrepancy.envs.errors import UsageError


class Workload(NamedTuple):
    settings: dict[str, Any]
    steps: int  # per seed, in a timed run
    cores: int = 0  # 0 for a GPU, with all of them
    rival: str = ""  # a peer, "one core", or one of VARIANTS
    rival_steps: int = 0
    recorded: dict[str, int] = {}  # noqa: RUF012 (steps per second of the authors' JAX, by card)


VARIANTS: dict[str, dict[str, Any]] = {
    "reference": {"kernels": "reference"},
    "float32": {"precision": "float32"},
    "gru": {"core": "gru"},
    "no traces": {"traces": ()},
}


def paper(env: str, seeds: int = 1, **settings: Any) -> dict[str, Any]:
    return {"env": env, "preset": "paper", "seeds": seeds, **settings}


def tmaze(hidden: int, seeds: int) -> dict[str, Any]:
    return paper("tmaze_10", seeds, hidden_size=hidden, previous_action=True, ld_weight=0.5)


def gymnasium(env: str) -> Workload:
    return Workload(paper(env, hidden_size=128), 40_000, 1, "sb3-contrib", 4000)


def with_core(core: str, steps: int) -> Workload:
    return Workload({"env": "pocman", "core": core}, steps, 1, "gru", 100_000)


_WIDE = {"env": "rocksample_11_11", "hidden_size": 512, "epochs": 1, "precision": "bfloat16"}
WORKLOADS = {
    "tmaze-128": Workload(tmaze(128, 1), 100_000, 1, "pobax", 25_000),
    "tmaze-128-x8": Workload(tmaze(128, 8), 30_000, 2, "pobax", 6000),
    "tmaze-32-x8": Workload(tmaze(32, 8), 120_000, 2, "pobax", 60_000),
    "cartpole": gymnasium("popgym-PositionOnlyCartPoleEasy-v0"),
    "pendulum": gymnasium("Pendulum-v1"),
    "minigrid": gymnasium("MiniGrid-MemoryS7-v0")._replace(steps=15_000),
    "rocksample-paper": Workload(paper("rocksample_11_11"), 75_000, 1),
    "rocksample-paper-2-cores": Workload(paper("rocksample_11_11"), 75_000, 2, "one core", 75_000),
    "rocksample-paper-x30": Workload(paper("rocksample_11_11", 30), 8000, 2),
    "rocksample-recipe-2-cores": Workload({"env": "rocksample_11_11"}, 150_000, 2, "one core", 100_000),
    "rocksample-recipe-x2": Workload({"env": "rocksample_11_11", "seeds": 2}, 75_000, 2, "one core", 50_000),
    "battleship-recipe": Workload({"env": "battleship_10"}, 100_000, 2, "reference", 50_000),
    **{
        core: with_core(core, steps)
        for core, steps in [("lru", 80_000), ("matrix", 60_000), ("lstm", 40_000)]
    },
    "traces": Workload({"env": "pocman", "traces": (0.9,)}, 100_000, 1, "no traces", 100_000),
    "wide-bfloat16": Workload(_WIDE, 40_000, 1, "float32", 25_000),
    "gpu-rocksample-x30": Workload(
        paper("rocksample_11_11", 30), 150_000, recorded={"H100": 155_000, "H200": 181_000}
    ),
    "gpu-rocksample": Workload(paper("rocksample_11_11"), 150_000, recorded={"H100": 6100}),
    "gpu-battleship-x30": Workload(paper("battleship_10", 30), 32_000, recorded={"H100": 13_400}),
}


def parser_for(description: str) -> Parser:
    parser = Parser(description)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="only this one's rows")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side (default: 3)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every run's length")
    return parser


def chosen(options: Any) -> dict[str, Workload]:
    """The rows that were asked for and that this machine can run."""
    if unknown := set(options.rows) - WORKLOADS.keys():
        raise UsageError(f"there is no row {unknown.pop()}. Choose from {', '.join(WORKLOADS)}.")
    if options.rounds < 1:
        raise UsageError("--rounds must be at least 1.")
    cores = len(os.sched_getaffinity(0)) * (options.device != "cuda")
    gpu = torch.cuda.is_available() and options.device != "cpu"
    asked = {name: WORKLOADS[name] for name in options.rows or WORKLOADS}
    rows = {name: row for name, row in asked.items() if (row.cores <= cores if row.cores else gpu)}
    if not rows:
        raise UsageError("these rows need a GPU, or more cores than there are. Choose others.")
    return rows
