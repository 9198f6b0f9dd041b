"""The runners of `benchmarks.race`, each with the best settings known to us. A peer runs in its own venv.

Usage: python race_runners.py ours|pobax|sb3-contrib TASK SEED
"""

import sys
import tempfile
from typing import Any

from speed_peers import pobax_trainer

OURS: dict[str, dict[str, Any]] = {
    "tmaze": {"env": "tmaze_10"},
    "cartpole": {"env": "CartPole-v1", "wrap": ["positions"]},
    "pocman": {"env": "pocman", "env_kwargs": {"as_published": True}},
}
# The paper's settings. It has none for CartPole, which gets the T-maze's at the actor's usual λ.
POBAX = {
    "tmaze": "--env tmaze_10 --hidden_size 32 --lr 2.5e-3 --entropy_coeff 0.05 --lambda0 0.9 --lambda1 0.5",
    "cartpole": "--env CartPole-P-v0 --hidden_size 32 --lr 2.5e-3 --lambda0 0.95 --lambda1 0.5",
    "pocman": "--env pocman --hidden_size 512 --entropy_coeff 0.05 --lambda0 0.95 --lambda1 0.5",
}
# rl-baselines3-zoo's for CartPoleNoVel. It has none for the others, which get cheaper updates and a bonus.
_ZOO = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
_CHEAPER = {"n_steps": 32, "batch_size": 256, "n_epochs": 4, "ent_coef": 0.05, "learning_rate": 2.5e-3}
SB3: dict[str, tuple[str, dict[str, Any], int, int, dict[str, Any]]] = {
    "tmaze": ("TMaze-v0", {}, 16, 1_000_000, _CHEAPER),
    "cartpole": (
        "CartPoleNoVel-v1",
        {},
        8,
        100_000,
        _ZOO | {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left},
    ),
    "pocman": ("PocMan-v0", {"as_published": True}, 16, 1_000_000, _ZOO | _CHEAPER),
}


def report(steps: int, mean_return: float) -> None:
    print("return", steps, mean_return)


def ours(task: str, seed: int) -> None:
    import lambda_discrepancy as ld

    def note(event: ld.Event) -> None:
        for scalars in event.scalars.values():
            if "episode/return" in scalars:
                report(event.steps, scalars["episode/return"])

    with tempfile.TemporaryDirectory() as folder:
        ld.train(**OURS[task], seed=seed, run_dir=folder, quiet=True, device="cpu", callback=note)


def pobax(task: str, seed: int) -> None:
    import jax
    import numpy as np

    def note(info: dict[str, Any]) -> None:
        if (ended := np.asarray(info["returned_episode"])).any():
            steps = np.asarray(info["timestep"]).max() * ended.shape[1]
            report(steps, np.asarray(info["returned_episode_returns"])[ended].mean())

    # Its own report computes with JAX inside the callback, and printed nothing for over a minute on one core.
    jax.debug.callback = lambda _, info, call=jax.debug.callback: call(note, info)
    member = pobax_trainer(f"{POBAX[task]} --debug")
    jax.block_until_ready(jax.jit(member)(jax.random.PRNGKey(seed)))


def sb3_contrib(task: str, seed: int) -> None:
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize
    from torch import nn

    import lambda_discrepancy.envs  # noqa: F401

    def note(state: dict[str, Any], _: Any) -> bool:
        for info in state["infos"]:
            if "episode" in info:
                report(state["self"].num_timesteps, info["episode"]["r"])
        return True

    name, kwargs, count, steps, settings = SB3[task]
    envs = VecNormalize(make_vec_env(name, count, seed=seed, env_kwargs=kwargs))
    network = {"lstm_hidden_size": 64, "net_arch": [64], "ortho_init": False, "activation_fn": nn.ReLU}
    model = RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs=network, seed=seed, device="cpu", **settings)
    model.learn(steps, callback=note)


if __name__ == "__main__":
    runner, task, seed = sys.argv[1:]
    {"ours": ours, "pobax": pobax, "sb3-contrib": sb3_contrib}[runner](task, int(seed))
