"""sb3-contrib's RecurrentPPO on one task of the suite. This runs in the peer's own venv, and prints JSON.

Usage: python -m benchmarks.suite_rival ENV STEPS SEED EPISODES [WRAP ...]
Its own defaults, 256 units and ten epochs, take many times as long as our agent. So it gets the size and the
settings of our first defaults, and normalised observations and rewards.
"""

import json
import sys
import time
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from lambda_discrepancy.envs.wrappers.specs import apply_wraps

ENVIRONMENTS = 16
SETTINGS: dict[str, Any] = {
    "n_steps": 64,
    "batch_size": 256,
    "n_epochs": 4,
    "learning_rate": lambda remaining: 1e-3 * remaining,
    "policy_kwargs": {"lstm_hidden_size": 64, "net_arch": [64], "log_std_init": -0.5},
}


def make(env: str, wraps: list[str]) -> gym.Env[Any, Any]:
    made = apply_wraps(gym.make(env), wraps)
    one = np.float32(1)
    return gym.wrappers.RescaleAction(made, -one, one) if isinstance(made.action_space, Box) else made


def main(env: str, steps: str, seed: str, episodes: str, *wraps: str) -> None:
    torch.set_num_threads(1)
    envs = VecNormalize(make_vec_env(partial(make, env, list(wraps)), ENVIRONMENTS, seed=int(seed)))
    began = time.process_time()
    model = RecurrentPPO("MlpLstmPolicy", envs, seed=int(seed), device="cpu", **SETTINGS).learn(int(steps))
    rate = round(model.num_timesteps / (time.process_time() - began))
    envs.training = False
    returns, _ = evaluate_policy(model, envs, int(episodes), deterministic=False, return_episode_rewards=True)
    mean = round(float(np.mean(returns)), 4)
    print(json.dumps({"return": mean, "steps_per_cpu_second": rate, "diverged": False}))


if __name__ == "__main__":
    main(*sys.argv[1:])
