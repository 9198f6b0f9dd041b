"""One trained member as an ordinary `torch.nn.Module`, from raw observations to actions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lambda_discrepancy.envs.actions import ActionDecoder
from lambda_discrepancy.envs.contract import ContractError
from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.masks import mask_in
from lambda_discrepancy.envs.observations import ObservationEncoder
from lambda_discrepancy.envs.tensors import TensorDecoder, TensorEncoder, as_tensor, batch_mask

from ..models.network import Carry, Network
from ..models.normalizers import CLIP, Moments


class PolicyModule(nn.Module):
    """`actions, state = module(observations, state, starts)`, for a batch of B environments.

    Observations and actions are batched as by a Gymnasium vector environment. `state [B, state_size]` is all
    that the agent carries. It counts as zeros where `starts [B]` is set, at an episode's first step.
    Unless `greedy`, actions are sampled with torch's global generator.
    """

    def __init__(
        self, network: Network, encoder: ObservationEncoder, decoder: ActionDecoder, greedy: bool
    ) -> None:
        """This takes over `network`, and puts it in float32, as many devices and runtimes have no float64."""
        super().__init__()
        if network.observed is not None:
            network.observed = _FrozenMoments(network.observed)  # type: ignore[assignment]
        self.network, self.decoder, self.greedy = network.float(), decoder, greedy
        self.encode, self.decode = TensorEncoder(encoder), TensorDecoder(decoder)
        if decoder.continuous and _fits_float32(decoder):
            self.decode.float()
        self.sizes = [network.state_size, network.previous_size, network.history_size]
        self.state_size = max(sum(self.sizes), 1)  # some runtimes refuse an empty tensor
        # Or a loop that passes the state on would keep a graph of the whole episode.
        self.requires_grad_(False).eval()

    def initial_state(self, batch_size: int) -> Tensor:
        return self.network.heads.bias.new_zeros(batch_size, self.state_size)

    def forward(self, observations: Any, state: Any, starts: Any, mask: Any = None) -> tuple[Tensor, Tensor]:
        network, device = self.network, self.network.heads.bias.device
        mask = required_mask(network, observations, mask)
        try:
            encoded = self.encode(observations)
            legal = None if mask is None else batch_mask(mask, self.decoder, device)[None]
        except ContractError as error:
            raise UsageError(str(error)) from None
        encoded = _required(encoded, encoded.isfinite(), "an observation is outside its space, or not finite")
        if legal is not None:
            allowed = torch.stack([part.any(-1) for part in legal[0].split(self.decoder.choices, -1)], -1)
            encoded = _required(encoded, allowed, "an action mask is empty: it allows no action")
        count = encoded.shape[0]
        state, starts = (
            each if isinstance(each, Tensor) else as_tensor(each, device) for each in (state, starts)
        )
        if state.shape != (count, self.state_size) or starts.shape != (count,):
            raise UsageError(
                f"{count} observations need state {[count, self.state_size]} and starts {[count]}, "
                f"not {list(state.shape)} and {list(starts.shape)}."
            )
        starts = starts.bool()[None]
        memory, previous, history = state[None, :, : sum(self.sizes)].split(self.sizes, -1)
        noise = self._noise(encoded.new_zeros(1, count, network.distribution.size))
        decision = network.act(encoded[None], legal, Carry(memory, previous, history, starts), noise)
        kept = [each[0] for each in network.next_carry(decision, starts)[:3] if each.shape[-1]]
        return self.decode(decision.actions[0]), torch.cat(kept, -1) if kept else state * 0

    def _noise(self, zeros: Tensor) -> Tensor:
        """As the distribution's own `noise`, but in operations that a graph can hold."""
        if self.greedy:
            return zeros
        if self.decoder.continuous:
            return torch.randn_like(zeros)
        return -(-torch.rand_like(zeros).clamp(1e-20, 1 - 2**-24).log()).log()


def required_mask(network: Network, observation: Any, mask: Any) -> Any:
    if mask is None and network.layout.masked and (mask := mask_in(observation)) is None:
        raise UsageError("this policy was trained with action masks: pass mask=info['action_mask'].")
    return mask


def _fits_float32(decoder: ActionDecoder) -> bool:
    if np.issubdtype(decoder.space.dtype, np.floating):
        return decoder.space.dtype != np.float64
    return bool(max(abs(decoder.centre) + decoder.radius) < 2**20)  # whole numbers, with room to spare


def _required(rows: Tensor, valid: Tensor, complaint: str) -> Tensor:
    """`rows [B, D]`, if all is `valid [B, K]`. A graph cannot raise, so it indexes out of range."""
    if torch.compiler.is_compiling():
        return rows + rows.new_zeros(1, 1).index_select(0, (~valid).long().amax(1))
    if not valid.all():
        raise UsageError(f"in row {int((~valid).nonzero()[0, 0])} of the batch, {complaint}.")
    return rows


class _FrozenMoments(nn.Module):
    """`Moments` that take in no more. What needs float64 is worked out beforehand."""

    mean: Tensor
    remainder: Tensor
    scale: Tensor
    counted: Tensor
    shift: Tensor

    def __init__(self, moments: Moments) -> None:
        super().__init__()
        mean = moments.mean
        shift = moments.summable(torch.zeros_like(mean), torch.full_like(mean, torch.nan))
        self.register_buffer("mean", mean.float())
        self.register_buffer("remainder", mean - mean.float())  # which matters to inputs that barely move
        self.register_buffer("scale", moments.scale())
        self.register_buffer("counted", ~shift.isnan())
        self.register_buffer("shift", shift.nan_to_num())

    def standardize(self, samples: Tensor) -> Tensor:
        return ((samples - self.mean - self.remainder) * self.scale).clamp(-CLIP, CLIP)

    def summable(self, samples: Tensor, standardized: Tensor) -> Tensor:
        return torch.where(self.counted, samples + self.shift, standardized)
