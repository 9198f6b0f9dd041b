"""One update of recurrent PPO: collect a rollout, compute its targets, and take gradient steps on the loss.

M counts the members of the population, T the steps of a rollout and N each member's environments.
Files, logs and signals are the business of `agent/run`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lambda_discrepancy.envs.batch import Batch

from ..kernels import Kernels, reference, using
from ..kernels.replay.averaging import AveragingReplay
from ..kernels.replay.indexing import take
from ..kernels.replay.replay import Replay
from ..models.members import call, member_gradients
from ..models.minibatch import Minibatch, without_idle_steps
from ..models.network import Network
from ..models.normalizers import AdvantageScale
from ..models.privileged import PrivilegedCritic
from ..models.streams import Purpose, derive_seeds, draw, generator
from ..settings.config import Config
from ..settings.parts import own_parts, split_number
from . import losses
from .bootstrap import Bootstrap, bootstrap_times
from .diagnostics import describe_heads
from .episodes import Episodes
from .losses import Estimates, Scalars
from .novelty import Novelty
from .optimizer import Adam
from .rollout import Collector
from .schedules import Schedules
from .settings import Settings
from .targets import Returns, Targets, compute_targets, observe_rewards


class Report(NamedTuple):
    """What one update leaves on the device."""

    episodes: Tensor  # [M, 4], as `Episodes.ended`
    scalars: Scalars


class Trainer:
    targets: Targets  # of the last rollout

    def __init__(self, config: Config, batch: Batch, device: torch.device, kernels: Kernels) -> None:
        if config.precision == "bfloat16":
            kernels = replace(kernels, dense=reference.dense_bfloat16)
        self.config, self.batch, self.device, self.kernels = config, batch, device, kernels
        self.members = config.members()
        self.updates = 0
        self.has_own_parts = any(own_parts(config))
        self.settings = Settings(config, device)
        self.schedules = Schedules(self.settings)

        seeds = [member.seed for member in self.members]
        self.streams = [generator(seed, Purpose.TRAINING) for seed in seeds]
        self.network = Network(config, batch.layout, seeds).to(device)
        self.critic: PrivilegedCritic | None = None
        if config.privileged_critic:
            assert batch.true_state is not None
            sizes = (self.network.output_size, batch.true_state.current.shape[-1], config.hidden_size)
            self.critic = PrivilegedCritic(*sizes, seeds).to(device)
        models = nn.ModuleList(filter(None, [self.network, self.critic]))
        self.parameters = [parameter for parameter in models.parameters() if parameter.requires_grad]
        self.optimizer = Adam(self.parameters)
        self.advantage_scale = AdvantageScale(len(seeds)).to(device) if config.pool_advantages else None
        # A minibatch's own scale would blow novelty up to the size of real advantages.
        seeking = config.novelty_until and config.pool_advantages
        self.novelty = Novelty(len(seeds), config.novelty_until).to(device) if seeking else None
        self.episodes = Episodes(self.settings.gamma, self.settings.train_gamma, config.num_envs)

        # A replay does what its function does, without the Python. It is told all that the function changes.
        size, replaying = len(seeds), device if kernels.replay else None
        replay = partial(Replay, members=size, device=replaying)
        self.collector = Collector(self.network, self.episodes, batch, config.rollout_steps, replay)
        statistics = [*filter(None, [*models, self.advantage_scale, self.novelty])]
        self.replayed_targets = replay("work on the targets", self.compute_targets, statistics, in_place=True)
        self.replayed_step = AveragingReplay(
            "update",
            self.gradient_step,
            [*models, self.optimizer, self.schedules],
            members=size,
            device=replaying,
        )
        self.replayed_diagnostics = replay("summary", self.diagnostics, [])
        self._restart_episodes()

    @property
    def steps(self) -> int:
        """Environment steps taken so far by each member."""
        return self.updates * self.config.steps_per_update

    def update(self) -> Report:
        """Collect one rollout and learn from it."""
        noise, minibatches = self.draw()
        self.schedules.begin(self.updates)
        self.settings.lr.masked_fill_(self.optimizer.frozen, 0)  # which stops a diverged member's level too
        with using(self.kernels), self._seeded_for_own_parts():
            rollout = self.collector.collect(noise)
            self.targets = self.replayed_targets(bootstrap_times(rollout, self.config))
            with self._training_mode():
                scalars = self.replayed_step.mean_over(minibatches)
            scalars |= self.replayed_diagnostics()
        self.network.observe_history(rollout.decisions.history, rollout.starts)
        if self.config.entropy_target:
            self.schedules.steer(self.network.distribution.share(scalars["policy/entropy"], rollout.masks))
        self.updates += 1
        return Report(self.episodes.ended.clone(), scalars)

    def draw(self) -> tuple[Tensor, list[Tensor]]:
        """All the randomness of one update: action noise `[M, T, N, size]`, and every epoch's minibatches.

        A minibatch holds whole sequences, and is given by their environments `[M, n]`.
        """
        config = self.config
        shape = (config.rollout_steps, config.num_envs)
        noise = self.network.distribution.noise(shape, self.streams, self.device)
        keys = draw(Tensor.uniform_, (config.epochs, config.num_envs), self.streams, self.device)
        orders = keys.argsort(stable=True).unbind(1)
        count = min(config.minibatches, config.num_envs)
        return noise, [envs for order in orders for envs in order.tensor_split(count, 1)]

    @torch.no_grad()
    def compute_targets(self, times: Tensor) -> Targets:
        """Take the rollout into the running statistics, and work out its λ-returns and advantages."""
        rollout = self.collector.rollout
        observe_rewards(self.network, rollout, self.settings)
        if self.network.lookahead:
            self.network.observed_rewards.update(rollout.rewards.flatten(1)[..., None])
        if self.critic and rollout.states is not None:
            self.critic.observed.update(rollout.states.flatten(1, 2))
        bootstrap = Bootstrap(self.network, rollout, self.config, times)
        targets = compute_targets(self.network, self.critic, rollout, bootstrap, self.settings)
        if self.advantage_scale:
            self.advantage_scale.observe(losses.variance(targets.advantages.flatten(1), rollout.mean()))
            if self.novelty and not targets.intrinsic_rewards:
                # It fades, so that the last policy is the rewards' own.
                unit = self.advantage_scale.unit() * (1 - self.settings.progress[:, None])
                advantages = self.novelty(targets.advantages, unit, self.network, rollout)
                targets = targets._replace(advantages=advantages)
        return targets

    def gradient_step(self, envs: Tensor) -> Scalars:
        loss, scalars = self.loss(envs)
        gradients = member_gradients(loss, self.parameters)
        rates = self.schedules.rates(scalars["policy/kl"].detach())
        norms = self.optimizer.step(gradients, rates, self.settings.max_grad_norm)
        return scalars | {"optimizer/gradient_norm": norms}

    def loss(self, envs: Tensor) -> tuple[Tensor, Scalars]:
        """Run the network over these environments' sequences again, and compare it with the targets."""
        network, rollout, targets, settings = (
            self.network,
            self.collector.rollout,
            self.targets,
            self.settings,
        )

        def sequences(tensor: Tensor) -> Tensor:
            """From the rollout's `[M, T, N, ...]` to the minibatch's `[M, T, n, ...]`."""
            return take(tensor, envs, axis=2)

        def steps(tensor: Tensor) -> Tensor:
            """The same as `[M, B, ...]`."""
            return sequences(tensor).flatten(1, 2)

        def estimates(values: Tensor, returns: Returns) -> Estimates:
            tensors = values, steps(returns.values), steps(returns.targets)
            return Estimates(*(each.flatten(1, -2) for each in tensors))

        inputs, recent = rollout.decisions.inputs, network.recent(rollout.decisions.history)
        first_memory = take(rollout.first, envs, axis=1)
        unrolled, _ = network.unroll(
            sequences(inputs), sequences(recent), first_memory, sequences(rollout.starts)
        )
        outputs = unrolled.flatten(1, 2)
        masks = None if rollout.masks is None else steps(rollout.masks)
        mean = losses.mean_over_steps(None if rollout.idle is None else steps(rollout.idle))

        logits, predictions = network.policy(outputs)
        actions = steps(rollout.decisions.actions)
        log_probs, entropy = network.distribution.score(logits, masks, actions)
        unit = self.advantage_scale.unit() if self.advantage_scale else None
        advantages = losses.standardized(steps(targets.advantages), unit, mean)
        bonus = self._bonus(entropy, logits, masks)
        critics = {
            tag: estimates(heads(outputs), returns)
            for (tag, heads), returns in zip(self._heads().items(), targets.returns, strict=True)
        }
        loss, scalars = losses.ppo_loss(
            log_probs, steps(targets.log_probs), advantages, bonus, critics, settings, mean
        )
        scalars["policy/entropy"] = mean(entropy)

        if network.lookahead and predictions is not None and targets.outcomes is not None:
            taken = network.distribution.features(actions)
            errors = network.lookahead.errors(predictions, taken, steps(targets.outcomes))
            scalars["policy/lookahead_loss"] = mean(errors)
            loss = loss + self.config.lookahead * scalars["policy/lookahead_loss"]

        if self.critic and targets.privileged and rollout.states is not None:
            privileged = estimates(self.critic(outputs, steps(rollout.states)), targets.privileged)
            scalars["privileged/loss"] = losses.value_errors(privileged, settings, mean)[:, 0]
            loss = loss + settings.value_coef * scalars["privileged/loss"]

        if self.config.aux and targets.steps:
            batch = Minibatch(unrolled, *map(sequences, targets.steps[1:]))
            if rollout.idle is not None:
                batch = without_idle_steps(batch, sequences(rollout.idle))
            for text, auxiliary in zip(self.config.aux, network.auxiliary, strict=True):
                _, weight = split_number(text)
                own, logged = call(auxiliary, batch)
                loss = loss + (1.0 if weight is None else weight) * own
                scalars |= {
                    f"aux/{_short(text)}/{key}": each for key, each in {"loss": own, **logged}.items()
                }
        return loss, scalars

    def _bonus(self, entropy: Tensor, logits: Tensor, masks: Tensor | None) -> Tensor:
        """What the policy is paid for exploring, before its weight."""
        kind, factor = split_number(self.config.bonus)
        bonus = entropy
        if kind == "breadth":
            bonus = self.network.distribution.breadth(logits, entropy)
        elif kind == "barrier":
            bonus = self.network.distribution.barrier(logits, masks)
        return bonus if factor is None else factor * bonus

    def diagnostics(self) -> Scalars:
        scalars = describe_heads(self.targets, list(self._heads()), self.network, self.collector.rollout)
        for name, added in self.targets.intrinsic_rewards.items():
            scalars[f"aux/{_short(name)}/intrinsic_reward"] = added
        if self.config.entropy_target:
            scalars["policy/entropy_coef"] = self.settings.entropy_coef
        return scalars | {"optimizer/learning_rate": self.settings.lr}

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
        names = ("optimizer", "collector", "episodes", "schedules", "critic", "advantage_scale", "novelty")
        return {name: module for name in names if (module := getattr(self, name)) is not None}

    def _heads(self) -> dict[str, nn.Module]:
        """The reward's heads and then each cumulant's, by the start of their tags."""
        tags = (f"value_{index + 1}_{_short(name)}" for index, name in enumerate(self.config.cumulants))
        return {"value": self.network.heads, **dict(zip(tags, self.network.cumulant_heads, strict=True))}

    def _restart_episodes(self) -> None:
        context = (Purpose.ENVIRONMENTS, self.config.num_envs, self.updates)
        self.collector.restart([derive_seeds(member.seed, *context) for member in self.members])

    @contextmanager
    def _seeded_for_own_parts(self) -> Iterator[None]:
        """A user's dropout draws from torch's global stream. Seeded at each update, it resumes exactly."""
        with torch.random.fork_rng([self.device] * (self.device.type == "cuda"), self.has_own_parts):
            if self.has_own_parts:
                torch.manual_seed(derive_seeds(self.config.seed, Purpose.PARTS, 1, self.updates)[0])
            yield

    @contextmanager
    def _training_mode(self) -> Iterator[None]:
        """Only a user's modules can tell the modes apart."""
        if self.has_own_parts:
            self.network.train()
        yield
        if self.has_own_parts:
            self.network.eval()


def _short(name: str) -> str:
    return split_number(name)[0].rpartition(":")[2]
