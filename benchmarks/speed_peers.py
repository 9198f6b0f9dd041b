"""The peers of `benchmarks.speed`. This file runs in a peer's own venv, and imports nothing of ours.

Usage: python speed_peers.py pobax|sb3-contrib HIDDEN SEEDS UPDATES
Once warm it prints "ready" and its number of weights. Then each line of input makes it train for UPDATES
updates and print "done" and the seconds taken.
"""

import sys
import sysconfig
import time
import types
from collections.abc import Callable
from typing import Any

ENVIRONMENTS, STEPS = 4, 128


def pobax(hidden: int, seeds: int, updates: int) -> tuple[Callable[[], Any], int]:
    # The wheel imports a file of its authors' checkout.
    sys.modules["definitions"] = definitions = types.ModuleType("definitions")
    vars(definitions)["ROOT_DIR"] = sysconfig.get_path("purelib")
    import jax
    from pobax.algos.ppo import make_train
    from pobax.config import PPOHyperparams

    flags = (
        "--env tmaze_10 --double_critic --action_concat --ld_weight 0.5 --lambda0 0.9 --lambda1 0.5 "
        f"--lr 2.5e-3 --entropy_coeff 0.05 --hidden_size {hidden} "
        f"--total_steps {updates * ENVIRONMENTS * STEPS}"
    )
    settings = PPOHyperparams().parse_args(flags.split())
    train = make_train(settings, jax.random.PRNGKey(0))
    names = ("vf_coeff", "ld_weight", "alpha", "lambda1", "lambda0", "lr")

    def member(key: Any) -> Any:
        result = train(*(getattr(settings, name)[0] for name in names), key)
        # Its closing evaluation is left out of the result, so XLA drops it and only training is timed.
        return result["runner_state"][0].params, result["metric"]

    keys = jax.random.split(jax.random.PRNGKey(1), seeds)
    lowered = jax.jit(jax.vmap(member)).lower(keys)
    compiled = lowered.compile()
    weights = sum(leaf.size for leaf in jax.tree.leaves(lowered.out_info[0])) // seeds
    return lambda: jax.block_until_ready(compiled(keys)), weights


def sb3_contrib(hidden: int, seeds: int, updates: int) -> tuple[Callable[[], Any], int]:
    import popgym  # noqa: F401
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env

    assert seeds == 1
    network = {
        "lstm_hidden_size": hidden,
        "shared_lstm": True,
        "enable_critic_lstm": False,
        "net_arch": [hidden],
    }
    model = RecurrentPPO(
        "MlpLstmPolicy",
        make_vec_env("popgym-PositionOnlyCartPoleEasy-v0", ENVIRONMENTS, seed=0),
        n_steps=STEPS,
        batch_size=STEPS,
        n_epochs=4,
        policy_kwargs=network,
        seed=0,
        device="cpu",
    )
    model.learn(ENVIRONMENTS * STEPS)
    weights = sum(parameter.numel() for parameter in model.policy.parameters())
    return lambda: model.learn(updates * ENVIRONMENTS * STEPS, reset_num_timesteps=False), weights


def main() -> None:
    name, *sizes = sys.argv[1:]
    train, weights = {"pobax": pobax, "sb3-contrib": sb3_contrib}[name](*map(int, sizes))
    print("ready", weights, flush=True)
    for _ in sys.stdin:
        began = time.perf_counter()
        train()
        print("done", time.perf_counter() - began, flush=True)


if __name__ == "__main__":
    main()
