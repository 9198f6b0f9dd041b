"""The algorithm: rollout, λ-returns, loss, optimiser. Files, logs and signals are `agent.run`'s business."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from agent.config import Config
from agent.episodes import Episodes
from agent.kernels import Kernels
from agent.losses import LossWeights, Samples, discrepancy, ppo_loss, statistic_names
from agent.network import Network
from agent.optimizer import Adam
from agent.rollout import Collector, Rollout, successor_values
from agent.streams import Purpose, derive_seeds, generator
from envs.batch import Batch


class Report(NamedTuple):
    """What one update leaves on the device."""

    episodes: Tensor  # [M, 4], as `Episodes.record` returns it
    statistics: Tensor  # [M, len(Trainer.tags)]


class Trainer:
    def __init__(self, config: Config, batch: Batch, device: torch.device, kernels: Kernels) -> None:
        assert config.gamma is not None and config.heads is not None
        self.config, self.batch, self.device, self.kernels = config, batch, device, kernels
        self.members = members = config.members()
        self.network = Network(config, batch.layout, [member.seed for member in members], kernels).to(device)
        self.parameters = list(self.network.parameters())
        self.optimizer = Adam(self.parameters, config.max_grad_norm)
        self.collector = Collector(self.network, config.num_envs, config.rollout_steps)
        self.episodes = Episodes(len(members), config.num_envs, config.gamma).to(device)
        self.streams = [generator(member.seed, Purpose.TRAINING) for member in members]
        self.updates = 0

        def per_member(name: str) -> Tensor:
            return torch.tensor([getattr(member, name) for member in members], device=device)

        self.lr, self.gae_lambda = per_member("lr"), per_member("gae_lambda")
        self.gamma = torch.full_like(self.lr, config.gamma)
        self.lambdas = self.gae_lambda.unsqueeze(1)
        if config.heads == 2:
            self.lambdas = torch.tensor([config.lambdas] * len(members), device=device)
        self.loss_weights = LossWeights(
            per_member("ld_weight"),
            per_member("entropy_coef"),
            config.value_coef,
            config.clip,
            config.clip_value,
        )
        self.tags = [
            *statistic_names(config.heads),
            "optimizer/gradient_norm",
            "optimizer/learning_rate",
            "discrepancy/mean_squared",
            *(f"value/head_{head}_mean" for head in range(config.heads)),
        ]
        self._restart_episodes()

    @property
    def steps(self) -> int:
        """Environment steps taken so far by each member."""
        return self.updates * self.config.steps_per_update

    def update(self) -> Report:
        """Collect one rollout and learn from it."""
        noise, orders = self.draw()
        remaining = 1 - self.updates / self.config.updates if self.config.anneal_lr else 1.0
        rollout = self.collector.collect(self.network, self.batch, noise)
        report = self.learn(rollout, orders, self.lr * remaining)
        self.updates += 1
        return report

    def draw(self) -> tuple[Tensor, Tensor]:
        """All the randomness of one update: action noise `[M, T, N, size]` and orders `[M, epochs, N]`."""
        config = self.config
        shape = (config.rollout_steps, config.num_envs)
        noise = [self.network.distribution.noise(shape, stream) for stream in self.streams]
        keys = [torch.rand(config.epochs, config.num_envs, generator=stream) for stream in self.streams]
        return torch.stack(noise).to(self.device), torch.stack(keys).argsort(stable=True).to(self.device)

    def learn(self, rollout: Rollout, orders: Tensor, rates: Tensor) -> Report:
        ended = rollout.terminated | rollout.truncated
        episodes, recent_returns = self.episodes.record(rollout.rewards, rollout.starts, ended)
        if self.config.scale_rewards:
            self.network.reward_scale.update(recent_returns.flatten(1).unsqueeze(-1))
        samples = self.samples(rollout)
        minibatches = min(self.config.minibatches, self.config.num_envs)
        rows = [
            self.descend(rollout, samples, envs, rates)
            for order in orders.unbind(1)
            for envs in order.tensor_split(minibatches, 1)
        ]
        values = samples.values.flatten(1, 2) * self.network.reward_scale.unit()
        columns = [torch.stack(rows).mean(0), rates[:, None], discrepancy(values)[:, None], values.mean(1)]
        return Report(episodes, torch.cat(columns, 1))

    @torch.no_grad()
    def samples(self, rollout: Rollout) -> Samples:
        """Targets and advantages for a rollout, `[M, T, N, ...]`."""
        terminated, truncated = rollout.terminated, rollout.truncated
        if self.config.time_limit_terminal:
            terminated = terminated | truncated
        # One unit for the whole rollout, so that a λ-return adds up like with like.
        rewards = rollout.rewards / self.network.reward_scale.unit()
        values = self.network.values(rollout.states)
        following = successor_values(self.network, rollout, values, truncated & ~terminated)
        targets, advantages = self.kernels.lambda_returns(
            rewards, values, following, terminated, truncated, self.gamma, self.lambdas, self.gae_lambda
        )
        log_probs, _ = self.network.distribution.score(rollout.outputs, rollout.masks, rollout.actions)
        return Samples(log_probs, values, targets, advantages)

    def replay(self, rollout: Rollout, envs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Log-probabilities, entropies and values along the sequences `envs [M, n]`, with today's weights."""
        network = self.network
        first = pick(rollout.first.unsqueeze(1), envs).squeeze(1)
        states = network.unroll(pick(rollout.inputs, envs), first, pick(rollout.starts, envs))
        masks = None if rollout.masks is None else pick(rollout.masks, envs)
        log_probs, entropy = network.distribution.score(
            network.outputs(states), masks, pick(rollout.actions, envs)
        )
        return log_probs, entropy, network.values(states)

    def descend(self, rollout: Rollout, samples: Samples, envs: Tensor, rates: Tensor) -> Tensor:
        """One step of Adam on a minibatch. Returns its statistics."""
        log_probs, entropy, values = (tensor.flatten(1, 2) for tensor in self.replay(rollout, envs))
        chosen = Samples(*(pick(tensor, envs).flatten(1, 2) for tensor in samples))
        loss, statistics = ppo_loss(log_probs, entropy, values, chosen, self.loss_weights)
        # Members share no weights, so the gradient of the sum is each member's own.
        norms = self.optimizer.step(torch.autograd.grad(loss.sum(), self.parameters), rates)
        return torch.cat([statistics, norms.unsqueeze(1)], 1)

    def state_dict(self) -> dict[str, Any]:
        """Everything but the network, which a checkpoint stores on its own."""
        return {
            **{name: dict(module.state_dict()) for name, module in self._stateful().items()},
            "updates": self.updates,
            "streams": [stream.get_state() for stream in self.streams],
            "environments": self.batch.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, module in self._stateful().items():
            module.load_state_dict(state[name])
        self.updates = state["updates"]
        for stream, stored in zip(self.streams, state["streams"], strict=True):
            stream.set_state(stored)
        if state["environments"] is None:
            self._restart_episodes()
        else:
            self.batch.load_state_dict(state["environments"])

    def _stateful(self) -> dict[str, nn.Module]:
        return {"optimizer": self.optimizer, "collector": self.collector, "episodes": self.episodes}

    def _restart_episodes(self) -> None:
        count = self.config.num_envs
        seeds = [
            derive_seeds(member.seed, Purpose.ENVIRONMENTS, count, self.updates) for member in self.members
        ]
        self.collector.restart(self.batch, seeds)


def pick(tensor: Tensor, envs: Tensor) -> Tensor:
    """From `[M, T, N, ...]`, each member's own environments `envs [M, n]`: `[M, T, n, ...]`."""
    members, steps, _, *rest = tensor.shape
    index = envs.view(members, 1, -1, *(1,) * len(rest))
    return tensor.gather(2, index.expand(members, steps, -1, *rest))
