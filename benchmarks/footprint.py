"""Runs' peak memory beside the estimate by which they are refused. Linux only.

python -m benchmarks.footprint [CASE ...]
"""

import multiprocessing
import resource
import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import psutil

import lambda_discrepancy as ld
from lambda_discrepancy.agent.run.resources import memory_needs
from lambda_discrepancy.agent.settings.chain import make_config
from lambda_discrepancy.envs.batching import probe
from lambda_discrepancy.envs.sources import source_for


class Blank(gym.Env[Any, Any]):
    """Spaces of any size, and nothing to learn."""

    def __init__(self, shape: list[int], actions: int = 4, box: bool = False) -> None:
        self.observation_space = gym.spaces.Box(0, 255, tuple(shape), np.uint8)
        self.action_space = gym.spaces.Box(-1, 1, (actions,)) if box else gym.spaces.Discrete(actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return np.ones(self.observation_space.shape or (), np.uint8), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.reset()[0], 0.0, False, False, {}


def _blank(*shape: int, **actions: Any) -> dict[str, Any]:
    return {"env": f"{__file__}:Blank", "env_kwargs": {"shape": list(shape), **actions}}


_BARE = {"traces": (), "window": 0, "shortcut": False, "previous_action": True}
USUAL = {"env": "rocksample_11_11", **_BARE, "num_envs": 4096, "rollout_steps": 64, "epochs": 1}
SMALL = {"num_envs": 4, "rollout_steps": 2, "hidden_size": 16, "seeds": 1}
CASES: dict[str, dict[str, Any]] = {
    "gru": {},
    **{core: {"core": core, "num_envs": 2048} for core in ("lstm", "lru", "dense")},
    "matrix": {"core": "matrix", "num_envs": 1024},
    "matrix_long": {"core": "matrix", "num_envs": 32, "rollout_steps": 1024},
    "attention": {"core": "attention", "num_envs": 256},
    "attention_long": {"core": "attention:512", "num_envs": 16, "rollout_steps": 256},
    "one_minibatch": {"minibatches": 1, "num_envs": 2048},
    "traces": {"traces": (0.9, 1.0), "num_envs": 512},
    "window": {"window": 32, "num_envs": 512},
    "feed": {"aux": ("feed",), "num_envs": 1024},
    "cumulant": {"cumulants": ("observation",), "num_envs": 1024},
    "skip": {"encoder": "skip", "num_envs": 2048},
    "wide": {"hidden_size": 1024, "num_envs": 4, "rollout_steps": 8},
    "seeds": {"seeds": 64, "hidden_size": 128, "num_envs": 16},
    "short": {"num_envs": 100_000, "rollout_steps": 1},
    "image_7": _blank(7, 7, 3) | {"num_envs": 512},
    "image_32": _blank(32, 32, 3) | {"num_envs": 64},
    "image_84": _blank(4, 84, 84) | {"num_envs": 16},
    "vector": _blank(20_000) | {"num_envs": 32},
    "choices": _blank(4, actions=10_000) | {"num_envs": 32},
    "box": _blank(4, actions=10_000, box=True) | {"num_envs": 32},
}


def _train(settings: dict[str, Any]) -> None:
    steps = 2 * settings["num_envs"] * settings["rollout_steps"]
    with tempfile.TemporaryDirectory() as folder:
        ld.train(**settings, total_steps=steps, run_dir=Path(folder), quiet=True, threads=1, device="cpu")


def _measure(name: str) -> None:
    settings = USUAL | CASES[name]
    config = make_config(settings)
    found = probe(source_for(config.env, config.env_kwargs))
    estimate = sum(memory_needs(config, found.layout, found.compiled).values())
    before = psutil.Process().memory_info().rss
    _train(settings)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    print(f"| {name} | {peak / 1e6:.0f} | {estimate / 1e6:.0f} | {estimate / peak:.2f} |", flush=True)


if __name__ == "__main__":
    if not CASES.keys() >= set(sys.argv[1:]):
        sys.exit(f"{__doc__}\nThe cases are {', '.join(CASES)}.")
    print("| Run | Peak MB above start-up | Estimate, MB | Ratio |")
    for case in sys.argv[1:] or CASES:
        _train(USUAL | CASES[case] | SMALL)  # loads the kernels
        process = multiprocessing.get_context("fork").Process(target=_measure, args=(case,))
        process.start()
        process.join()
