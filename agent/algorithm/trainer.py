"""The algorithm: rollout, λ-returns, loss, optimiser. Files, logs and signals are `agent.run`'s business."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call

from lambda_discrepancy.envs.batch import Batch

from ..kernels import Kernels, reference, using
from ..kernels.replay.replay import Replay
from ..kernels.replay.turns import InTurn
from ..models.members import Summed, call
from ..models.minibatch import Minibatch
from ..models.network import Network
from ..models.privileged import PrivilegedCritic
from ..models.streams import Purpose, derive_seeds, draw, generator
from ..settings.config import Config
from ..settings.parts import own_parts, split_number
from . import losses, targets
from .episodes import Episodes
from .losses import Estimates, Scalars
from .optimizer import Adam
from .rollout import Collector, pick
from .schedules import Schedules


class Report(NamedTuple):
    """What one update leaves on the device."""

    episodes: Tensor  # [M, 4], as `Episodes.ended`
    scalars: Scalars


class Trainer:
    def __init__(self, config: Config, batch: Batch, device: torch.device, kernels: Kernels) -> None:
        if config.precision == "bfloat16":
            kernels = replace(kernels, dense=reference.dense_bfloat16)
        self.config, self.batch, self.device, self.kernels = config, batch, device, kernels
        self.members = members = config.members()
        self.updates, self.has_own_parts = 0, any(own_parts(config))

        self.schedules = Schedules(config, device)
        self.settings = settings = self.schedules.settings
        seeds = [member.seed for member in members]
        self.network = Network(config, batch.layout, seeds).to(device)
        self.critic: PrivilegedCritic | None = None
        if config.privileged_critic:
            assert batch.true_state is not None
            sizes = (self.network.output_size, batch.true_state.current.shape[-1], config.hidden_size)
            self.critic = PrivilegedCritic(*sizes, seeds).to(device)
        learners = nn.ModuleList(filter(None, [self.network, self.critic]))
        self.parameters = [parameter for parameter in learners.parameters() if parameter.requires_grad]
        self.optimizer = Adam(self.parameters)
        self.episodes = Episodes(settings.gamma, settings.train_gamma, config.num_envs)
        self.streams = [generator(member.seed, Purpose.TRAINING) for member in members]

        replay = partial(Replay, members=len(members), device=device if kernels.replay else None)
        self.collector = Collector(self.network, self.episodes, batch, config.rollout_steps, replay)
        self.replayed_assess = replay("assessment", partial(self.assess, targets.LAST), [*learners])
        self.replayed_summary = replay("summary", self.summary, [])
        self.descents = InTurn(replay, "update", self.descend, [*learners, self.optimizer, self.schedules])
        self.samples: Any = None
        self._restart_episodes()

    @property
    def steps(self) -> int:
        """Environment steps taken so far by each member."""
        return self.updates * self.config.steps_per_update

    def update(self) -> Report:
        """Collect one rollout and learn from it."""
        noise, orders = self.draw()
        self.schedules.begin(self.updates)
        with using(self.kernels), self._parts_random_numbers():
            self.collector.collect(noise)
            scalars = self.learn(orders)
        self.updates += 1
        return Report(self.episodes.ended.clone(), scalars)

    def draw(self) -> tuple[Tensor, Tensor]:
        """All the randomness of one update: action noise `[M, T, N, size]` and orders `[M, epochs, N]`."""
        config = self.config
        shape = (config.rollout_steps, config.num_envs)
        noise = self.network.distribution.noise(shape, self.streams, self.device)
        keys = draw(Tensor.uniform_, (config.epochs, config.num_envs), self.streams, self.device)
        return noise, keys.argsort(stable=True)

    def learn(self, orders: Tensor) -> Scalars:
        network, rollout = self.network, self.collector.rollout
        times = targets.unseen_times(rollout, self.settings)
        # A replay has fixed shapes, so it serves only the usual case.
        samples = self.replayed_assess() if times is targets.LAST else self.assess(times)
        self.samples = _written_into(self.samples, samples)
        minibatches = min(self.config.minibatches, self.config.num_envs)
        if self.has_own_parts:
            network.train()
        means = self.descents.mean_over(
            [envs for order in orders.unbind(1) for envs in order.tensor_split(minibatches, 1)]
        )
        if self.has_own_parts:
            network.eval()
        scalars = means | self.replayed_summary() | {"optimizer/learning_rate": self.settings.lr.clone()}
        network.observe_history(rollout.decisions.history)
        if self.config.entropy_target:
            scalars["policy/entropy_coef"] = self.settings.entropy_coef.clone()
            self.schedules.steer(network.distribution.share(scalars["policy/entropy"], rollout.masks))
        return scalars

    def assess(self, times: slice | Tensor) -> targets.Samples:
        """Take the rollout into the running statistics, and work out its targets."""
        rollout = self.collector.rollout
        if self.config.scale_rewards:
            self.network.reward_scale.update(rollout.recent_returns.flatten(1)[..., None])
        if self.critic and rollout.states is not None:
            self.critic.observed.update(rollout.states.flatten(1, 2))
        return targets.assess(self.network, rollout, self.settings, self.critic, times)

    def descend(self, envs: Tensor) -> Scalars:
        """One step of Adam on the sequences `envs [M, n]`."""
        loss, scalars = self.loss(envs)
        # Members share no weights, so the gradient of the sum is each member's own.
        gradients = torch.autograd.grad(Summed.apply(loss), self.parameters, materialize_grads=True)
        rates = self.schedules.rates(scalars["policy/kl"].detach())
        norms = self.optimizer.step(gradients, rates, self.settings.max_grad_norm)
        return scalars | {"optimizer/gradient_norm": norms}

    def loss(self, envs: Tensor) -> tuple[Tensor, Scalars]:
        """Go through the sequences again with today's weights, and compare with the samples."""
        network, rollout, samples = self.network, self.collector.rollout, self.samples

        def rows(tensor: Tensor) -> Tensor:
            return pick(tensor, envs).flatten(1, 2)

        first, starts = rows(rollout.first[:, None]), pick(rollout.starts, envs)
        sequences, _ = network.unroll(pick(rollout.decisions.inputs, envs), first, starts)
        outputs = sequences.flatten(1, 2)
        masks, idle = (None if each is None else rows(each) for each in (rollout.masks, rollout.idle))
        actions = rows(rollout.decisions.actions)
        logits = network.logits(outputs)
        log_probs, entropy = network.distribution.score(logits, masks, actions)
        barrier = network.distribution.barrier(logits, masks) if self.config.bonus == "barrier" else None

        critics = {}
        for (tag, heads), old, wanted in zip(self._heads(), samples.values, samples.targets, strict=True):
            values = compared = heads(outputs)
            if self.config.ld_gradient == "memory":
                fixed = {name: weight.detach() for name, weight in heads.named_parameters()}
                compared = functional_call(heads, fixed, outputs)
            critics[tag] = Estimates(
                *(each.flatten(1, -2) for each in (values, compared, rows(old), rows(wanted)))
            )
        loss, scalars = losses.ppo_loss(
            log_probs,
            rows(samples.log_probs),
            entropy,
            rows(samples.advantages),
            critics,
            self.settings,
            idle,
            barrier,
        )

        if self.critic and rollout.states is not None:
            values = self.critic(outputs, rows(rollout.states))
            critic = Estimates(values, values, *map(rows, samples.privileged))
            error = losses.value_errors(critic, self.settings, losses.mean_over_steps(idle))[:, 0]
            loss, scalars["privileged/loss"] = loss + self.settings.value_coef * error, error

        if self.config.aux:
            batch = Minibatch(sequences, *(pick(tensor, envs) for tensor in samples.steps[1:]))
            for text, part in zip(self.config.aux, network.auxiliary, strict=True):
                own, logged = call(part, batch)
                weight = split_number(text)[1]
                loss = loss + (1.0 if weight is None else weight) * own
                scalars |= {
                    f"aux/{_short(text)}/{name}": value for name, value in {"loss": own, **logged}.items()
                }
        return loss, scalars

    def summary(self) -> Scalars:
        """The heads over the last rollout; those of the reward in the environment's own rewards."""
        scalars, idle = {}, self.collector.rollout.idle
        mean = losses.mean_over_steps(None if idle is None else idle.flatten(1))
        for (tag, _), values, wanted in zip(
            self._heads(), self.samples.values, self.samples.targets, strict=True
        ):
            values, wanted = values.flatten(1, -2), wanted.flatten(1, -2)
            explained = losses.explained_variance(values, wanted, mean)
            if tag == "value":
                values = values * self.network.reward_scale.unit()
            if values.shape[-1] > 1:
                name = "discrepancy/mean_squared" if tag == "value" else f"{tag}/discrepancy"
                scalars[name] = mean(losses.discrepancy(values))
            for head in range(values.shape[-1]):
                scalars[f"{tag}/head_{head}_mean"] = mean(values[..., head])
                scalars[f"{tag}/head_{head}_explained_variance"] = explained[:, head]
        if self.critic:
            values, wanted = (each.flatten(1, 2) for each in self.samples.privileged)
            scalars["privileged/explained_variance"] = losses.explained_variance(values, wanted, mean)[:, 0]
        return scalars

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
        names = ("optimizer", "collector", "episodes", "schedules", "critic")
        return {name: module for name in names if (module := getattr(self, name)) is not None}

    def _heads(self) -> list[tuple[str, nn.Module]]:
        """Each cumulant's heads, by the start of their tags."""
        tags = (f"value_{index + 1}_{_short(name)}" for index, name in enumerate(self.config.cumulants))
        return [("value", self.network.heads), *zip(tags, self.network.cumulant_heads, strict=True)]

    def _restart_episodes(self) -> None:
        context = (Purpose.ENVIRONMENTS, self.config.num_envs, self.updates)
        self.collector.restart([derive_seeds(member.seed, *context) for member in self.members])

    @contextmanager
    def _parts_random_numbers(self) -> Iterator[None]:
        """A user's dropout draws from torch's global stream. Seeded at each update, it resumes exactly."""
        with torch.random.fork_rng([self.device] * (self.device.type == "cuda"), self.has_own_parts):
            if self.has_own_parts:
                torch.manual_seed(derive_seeds(self.config.seed, Purpose.PARTS, 1, self.updates)[0])
            yield


def _short(name: str) -> str:
    return split_number(name)[0].rpartition(":")[2]


def _written_into(old: Any, new: Any) -> Any:
    """A replay finds its tensors by their addresses, so the first samples take in all later ones."""
    if isinstance(old, Tensor):
        return old.copy_(new)
    for pair in zip(old or (), new or (), strict=False):
        _written_into(*pair)
    return old or new
