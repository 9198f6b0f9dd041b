"""Train the agent's two value heads under a fixed T-maze policy, and compare them with the closed form.

python -m benchmarks.two_halves [--seed S] [--seeds K] [--plot docs/images/two-halves.png]
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from lambda_discrepancy.agent.algorithm.trainer import Trainer
from lambda_discrepancy.agent.cli.common import Parser, short_errors
from lambda_discrepancy.agent.evaluation.files import write_figure
from lambda_discrepancy.agent.exact.problem import Problem
from lambda_discrepancy.agent.exact.task_models import task_model
from lambda_discrepancy.agent.exact.values import Values
from lambda_discrepancy.agent.kernels import select_kernels
from lambda_discrepancy.agent.settings.config import Config
from lambda_discrepancy.envs.batch import Batch, Step
from lambda_discrepancy.envs.tasks import tabular_task, task_batch

DISCOUNT, EPISODE_STEPS, UPDATES = 0.9, 7, 300


class Curves(NamedTuple):
    names: list[str]
    exact: Tensor  # [O, 2]: V⁰ and V¹ of the observations that occur
    sampled: Tensor  # [updates, seeds, O, 2]: the two heads


class FixedPolicy(Batch):
    """Allows one action per observation. A mask is no input to the network, so the trainer runs unchanged."""

    def __init__(self, batch: Batch, policy: Tensor) -> None:
        self.layout, self._batch, self._policy = replace(batch.layout, masked=True), batch, policy.bool()

    def _masked(self, step: Step) -> Step:
        return step._replace(mask=self._policy[step.observation.argmax(-1)])

    def reset(self, seeds: Sequence[Sequence[int]]) -> Step:
        return self._masked(self._batch.reset(seeds))

    def step(self, actions: Tensor) -> Step:
        return self._masked(self._batch.step(actions))

    def state_dict(self) -> dict[str, Any] | None:
        return self._batch.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._batch.load_state_dict(state)

    def close(self) -> None:
        self._batch.close()


def train_heads(fully_observable: bool, seed: int, seeds: int, num_envs: int = 768) -> Curves:
    """Walk east and turn north, with no memory and no weight on the discrepancy."""
    model = replace(task_model("tmaze_5"), discount=DISCOUNT)
    actions = [
        model.action_names.index("north" if n == "junction" else "east") for n in model.observation_names
    ]
    policy = torch.eye(len(model.action_names), dtype=torch.float64)[actions]
    if fully_observable:
        policy = torch.from_numpy(model.observation[0]) @ policy
        identity = np.stack([np.eye(len(model.state_names))] * len(model.action_names))
        model = replace(model, observation=identity, observation_names=model.state_names)
    values = Values(Problem.from_pomdp(model), policy, "visits")
    occurs = values.counted.nonzero().flatten()

    config = Config(
        env="tmaze_5",
        core="dense",
        previous_action=False,
        traces=(),
        window=0,
        scale_rewards=False,
        normalize_observations=False,
        ld_weight=0.0,
        gamma=DISCOUNT,
        rollout_steps=EPISODE_STEPS,
        num_envs=num_envs,
        total_steps=UPDATES * num_envs * EPISODE_STEPS,
        epochs=1,
        minibatches=1,
        hidden_size=16,
        lr=0.01,
        seed=seed,
        seeds=seeds,
    )
    device = torch.device("cpu")
    batch = FixedPolicy(task_batch(tabular_task(model), seeds, num_envs, device), policy)
    trainer = Trainer(config, batch, device, select_kernels(device))
    network, sampled = trainer.network, []
    carry = network.first_carry(len(occurs))
    observations = torch.eye(len(policy))[occurs].expand(seeds, -1, -1)
    for _ in range(config.updates):
        trainer.update()
        with torch.no_grad():
            sampled.append(network.heads(network.perceive(observations, carry)[-1]))
    exact = torch.stack([values.v(0), values.v(1)], -1)[occurs]
    return Curves([model.observation_names[seen] for seen in occurs], exact, torch.stack(sampled))


def draw(hidden: Curves, visible: Curves) -> Figure:
    figure = Figure(figsize=(10.5, 3.6), layout="constrained")
    *heads, gaps = figure.subplots(1, 3)
    heads[1].sharey(heads[0])
    for head, (axes, title) in enumerate(zip(heads, ("Head 0: TD(0)", "Head 1: Monte Carlo"), strict=True)):
        for seen, name in enumerate(hidden.names):
            curves = hidden.sampled[:, :, seen, head].numpy()
            axes.plot(curves.mean(1), color=f"C{seen}", label=name)
            axes.fill_between(range(UPDATES), curves.min(1), curves.max(1), color=f"C{seen}", alpha=0.2, lw=0)
            axes.axhline(float(hidden.exact[seen, head]), color=f"C{seen}", linestyle="--", linewidth=0.8)
        axes.set(title=title, ylabel="value (dashed: closed form)" * (head == 0))
    heads[0].legend(frameon=False, loc="lower right", ncols=2)
    for run, name, colour in ((hidden, "T-maze", "black"), (visible, "fully observable", "grey")):
        gaps.semilogy(run.sampled.diff().square().mean((1, 2, 3)), color=colour, label=name)
    gaps.axhline(float(hidden.exact.diff().square().mean()), color="black", linestyle="--", linewidth=0.8)
    gaps.set(title="Mean squared gap between the heads")
    gaps.legend(frameon=False)
    for axes in (*heads, gaps):
        axes.set_xlabel("update")
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def main() -> None:
    parser = Parser("Compare the agent's value heads with the closed form.")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--plot", type=Path)
    flags = parser.parse(None)
    hidden, visible = (train_heads(form, flags.seed, flags.seeds) for form in (False, True))
    for name, run in (("T-maze", hidden), ("fully observable", visible)):
        errors = (run.sampled[-1] - run.exact).abs().amax((1, 2))
        gaps = run.sampled[-1].diff().square().mean((1, 2))
        print(
            f"{name}: largest error {errors.min():.4f} to {errors.max():.4f}; mean squared gap "
            f"{gaps.min():.3g} to {gaps.max():.3g}, exactly {run.exact.diff().square().mean():.3g}"
        )
    if flags.plot:
        write_figure(flags.plot, draw(hidden, visible))


if __name__ == "__main__":
    with short_errors():
        main()
