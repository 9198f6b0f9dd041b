"""The agent: encoder, core, actor and value heads, for every member at once."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lambda_discrepancy.envs.layout import Layout

from ..settings.config import Config
from ..settings.parts import split_number
from . import parts
from .distributions import distribution_for
from .encoders import DenseEncoder
from .filters import ChangeScale, Filters
from .heads import ValueHeads, VectorHeads
from .history import Traces, TraceScale, Widths, Window
from .layers import two_layers
from .lookahead import Lookahead
from .members import call, stack
from .normalizers import ChannelMoments, Moments, RewardScale
from .offset import RewardOffset
from .streams import Purpose, generator


class Carry(NamedTuple):
    """What passes from one step to the next. Where `starts` is set, the others count as zero."""

    memory: Tensor  # [M, N, core.state_size]
    previous: Tensor  # [M, N, previous_size], the last action as features
    history: Tensor  # [M, N, history_size], the traces and then the window
    starts: Tensor  # bool [M, N], at an episode's first step


class Decision(NamedTuple):
    inputs: Tensor  # [M, N, input_size], as the encoder saw them, but for the filters' outputs
    history: Tensor  # [M, N, history_size], after this observation
    memory: Tensor  # [M, N, core.state_size], after it too
    outputs: Tensor  # [M, N, output_size], the core's
    logits: Tensor  # [M, N, distribution.size], or the means of continuous actions
    actions: Tensor  # [M, N, action_size]


class Network(nn.Module):
    """Every parameter and stored buffer has the member as its first axis."""

    def __init__(self, config: Config, layout: Layout, seeds: Sequence[int]) -> None:
        super().__init__()
        assert config.heads is not None
        streams = [generator(seed, Purpose.WEIGHTS) for seed in seeds]
        self.members, self.layout, hidden = len(seeds), layout, config.hidden_size
        self.distribution = distribution_for(layout, self.members)
        actions = self.distribution.size
        self.previous_size = actions if config.previous_action else 0
        seen = layout.observation_size
        self.history_gain = config.history_gain
        self.widths = widths = Widths.of(config, layout)
        self.history_size = widths.carried
        encoded = seen + self.previous_size + widths.fed
        self.input_size = encoded - widths.filters * widths.channels
        self.traces = self.window = self.filters = None
        if config.traces:
            self.traces = stack(partial(Traces, widths, config.traces), streams)
            self.trace_scale = TraceScale(self.members, self.traces.size)
        if widths.filters:
            self.filters = stack(partial(Filters, widths), streams)
            self.change_scale = ChangeScale(self.members, widths.in_window)
        elif widths.window:
            self.window = stack(partial(Window, widths), streams)
        normalized = config.normalize_observations and layout.features
        self.observed = Moments(self.members, layout.features) if normalized else None
        images = layout.images if config.normalize_images else ()
        self.observed_images: Any = nn.ModuleList(ChannelMoments(self.members, shape[0]) for shape in images)
        self.reward_scale = RewardScale(self.members)
        self.reward_offset = RewardOffset(self.members, stored=config.level_values)

        sizes = {"input_size": encoded, "hidden_size": hidden, "layout": layout}
        self.encoder, features = parts.build("encoder", config.encoder, sizes, streams)
        self.core, size = parts.build("core", config.core, sizes | {"input_size": features}, streams)
        self.shortcut = widths.fed * config.shortcut
        size += self.shortcut
        self.state_size, self.output_size = getattr(self.core, "state_size", 0), size
        self.actor = stack(partial(two_layers, size, hidden, actions, 0.01), streams)
        # After the actor, so that agents with any heads and losses start from the same policy.
        self.heads = stack(partial(ValueHeads, size, hidden, config.heads), streams)
        if self.shortcut:
            # Many tasks need no history, and random weights on it would slow them down.
            readers = [self.encoder.first] if isinstance(self.encoder, DenseEncoder) else []
            for layer in (*readers, self.actor[0], self.heads.hidden):
                layer.get_parameter("weight").data[:, -self.shortcut :] = 0

        self.lookahead = None
        if config.lookahead and layout.choices:
            self.lookahead = stack(partial(Lookahead, hidden, self.shortcut, layout), streams)
            self.observed_rewards = Moments(self.members, 1)

        sizes = {"output_size": size, "observation_size": seen, "action_size": actions}
        sizes |= {"hidden_size": hidden, "layout": layout}
        self.cumulants, self.cumulant_heads, self.auxiliary = (nn.ModuleList() for _ in range(3))
        for name, _ in map(split_number, config.cumulants):
            cumulant, width = parts.build("cumulants", name, sizes, streams)
            self.cumulants.append(cumulant)
            self.cumulant_heads.append(
                stack(partial(VectorHeads, size, hidden, config.heads, width), streams)
            )
        for name, _ in map(split_number, config.aux):
            self.auxiliary.append(parts.build("aux", name, sizes, streams)[0])
        self.eval()

    def first_carry(self, num_envs: int) -> Carry:
        zeros = partial(self.heads.bias.new_zeros, self.members, num_envs)
        return Carry(
            zeros(self.state_size), zeros(self.previous_size), zeros(self.history_size), zeros() == 0
        )

    def next_carry(self, decision: Decision, ended: Tensor) -> Carry:
        previous = self.distribution.features(decision.actions)[..., : self.previous_size]
        return Carry(decision.memory, previous, decision.history, ended)

    def observe(self, observations: Tensor) -> None:
        """Add `[M, N, D]` observations to the running statistics. Only training does."""
        features, *images = self._split(observations)
        if self.observed is not None:
            self.observed.update(features)
        for moments, image in zip(self.observed_images, images, strict=False):
            moments.update(image)

    def observe_history(self, history: Tensor, starts: Tensor) -> None:
        """The same for a rollout's `[M, T, N, history_size]`. Traces change slowly: a few steps will do."""
        if self.traces is not None:
            self.trace_scale.observe(history[:, ::7, :, : self.traces.size].flatten(1, 2))
        if self.filters is not None:
            self.change_scale.update(self.filters.change(self.recent(history), starts).flatten(1, 2))

    def standardize(self, observations: Tensor) -> Tensor:
        if self.observed is None and not self.observed_images:
            return observations
        features, *images = self._split(observations)
        if self.observed is not None:
            features = self.observed.standardize(features)
        for index, moments in enumerate(self.observed_images):
            images[index] = moments.standardize(images[index])
        return _joined([features, *images])

    def _split(self, observations: Tensor) -> tuple[Tensor, ...]:
        """The features, and then each image."""
        if not self.layout.images:
            return (observations,)
        return observations.split([self.layout.features, *map(math.prod, self.layout.images)], -1)

    def recent(self, history: Tensor) -> Tensor:
        """The part of the history that the filters read."""
        return history[..., self.history_size - (self.filters.size if self.filters else 0) :]

    def unroll(self, inputs: Tensor, recent: Tensor, memory: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """The core's outputs `[M, T, N, size]` and last memory, for `inputs [M, T, N, input_size]`."""
        if self.filters is not None:
            inputs = torch.cat([inputs, self.filters(recent)], -1)
        features = call(self.encoder, inputs.flatten(1, 2)).unflatten(1, inputs.shape[1:3])
        outputs, memory = call(self.core, features, memory, starts)
        return torch.cat([outputs, inputs[..., -self.shortcut :]], -1) if self.shortcut else outputs, memory

    def policy(self, outputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """The actor's logits, and the lookahead's predictions, for the core's `[M, B, size]`."""
        hidden = self.actor[0](outputs)
        logits, predictions = self.actor[1](hidden), None
        if self.lookahead is not None:
            predictions = self.lookahead(hidden, outputs)
            logits = logits + self.lookahead.advice(predictions)
        for part in self.auxiliary:
            if hasattr(part, "advise"):
                logits = logits + call(part, outputs, method="advise")
        return logits, predictions

    def sense(self, observations: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        """The encoder's inputs and the new history, for raw `observations [M, N, D]`."""
        previous = carry.previous.masked_fill(carry.starts[..., None], 0)
        history = carry.history.masked_fill(carry.starts[..., None], 0)
        standardized = self.standardize(observations)
        inputs, kept = [standardized, previous], []
        if self.traces is not None:
            terms = observations if self.traces.raw else self._summable(observations, standardized)
            kept.append(self.traces(history[..., : self.traces.size], terms, previous))
            inputs.append(self.history_gain * self.trace_scale(kept[-1]))
        if self.window is not None:
            earlier = history[..., -self.window.size :]
            inputs.append(self.history_gain * earlier)
            kept.append(self.window(earlier, self._thinned(standardized)))
        if self.filters is not None:
            kept.append(self.filters.push(self.recent(history), self._thinned(standardized), previous))
            change = self.filters.change(kept[-1], carry.starts)
            inputs += [self.filters.observation(kept[-1], lag=0), self.change_scale(change)]
        return torch.cat(inputs, -1), _joined(kept) if kept else history

    def unusualness(self, inputs: Tensor) -> Tensor:
        """How far the observation and the traces in `inputs [M, T, N, input_size]` are from their means.

        An input that is 0 or 1 counts through its trace alone, or it would pay to linger at a rare one.
        """
        level = torch.zeros_like(inputs[..., 0])
        if self.observed is not None:
            features = inputs[..., : self.layout.features] * ~self.observed.binary()[:, None]
            level = level + features.square().mean(-1).log1p()
        if self.traces is not None and self.history_gain:
            traces = inputs.narrow(-1, self.layout.observation_size + self.previous_size, self.traces.size)
            level = level + (traces.square().mean(-1) / self.history_gain**2).log1p()
        return level

    def _summable(self, observations: Tensor, standardized: Tensor) -> Tensor:
        features, *images = self._split(standardized)
        if self.observed is not None:
            features = self.observed.summable(self._split(observations)[0], features)
        return self._thinned(_joined([features, *images]))

    def _thinned(self, observations: Tensor) -> Tensor:
        """With only as many pixels as the history takes."""
        features, stride = self.layout.features, self.widths.pixel_stride
        if stride == 1:
            return observations
        return _joined([observations[..., :features], observations[..., features::stride]])

    def perceive(self, observations: Tensor, carry: Carry) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The first four fields of a `Decision`."""
        inputs, history = self.sense(observations, carry)
        recent = self.recent(history)
        outputs, memory = self.unroll(inputs[:, None], recent[:, None], carry.memory, carry.starts[:, None])
        return inputs, history, memory, outputs[:, 0]

    def act(self, observations: Tensor, mask: Tensor | None, carry: Carry, noise: Tensor) -> Decision:
        """Choose actions. Zero noise gives the greedy ones."""
        inputs, history, memory, outputs = self.perceive(observations, carry)
        logits, _ = self.policy(outputs)
        return Decision(
            inputs, history, memory, outputs, logits, self.distribution.sample(logits, mask, noise)
        )


def _joined(pieces: Sequence[Tensor]) -> Tensor:
    pieces = [piece for piece in pieces if piece.shape[-1]]
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, -1)
