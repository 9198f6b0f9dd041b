"""One trained member, acting in one environment."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lambda_discrepancy.envs.contract import ContractError
from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.space_records import coders

from ..models.streams import Purpose, generator
from ..run.checkpoint import Checkpoint
from .export import to_onnx
from .files import write_file
from .module import PolicyModule, required_mask


class Policy:
    """Takes observations and gives actions in the environment's own spaces, and keeps its memory between."""

    def __init__(self, checkpoint: Checkpoint, member: int, seed: int) -> None:
        self._network = checkpoint.build_network(torch.device("cpu"), member)
        self._encoder, self._decoder = coders(checkpoint.spaces)
        self._stream = generator(seed, Purpose.EVALUATION_ACTIONS)
        self.reset()

    def reset(self) -> None:
        """Forget the episode so far. Call this whenever the environment is reset."""
        self._carry = self._network.first_carry(1)
        self._outputs = torch.zeros(1, 1, self._network.output_size)
        self._taken = -1  # steps before the observation last acted on

    @torch.no_grad()
    def act(self, observation: Any, mask: Any = None, greedy: bool = False) -> Any:
        """The next action. `mask` is `info["action_mask"]`, where the environment has one."""
        network, mask = self._network, required_mask(self._network, observation, mask)
        encoded, legal = np.zeros(self._encoder.size, np.float32), None
        try:
            self._encoder.write(observation, encoded)
            self._encoder.require_finite(encoded)
            if mask is not None:
                legal = torch.zeros(1, 1, sum(self._decoder.choices), dtype=torch.bool)
                self._decoder.write_mask(mask, legal[0, 0].numpy())
        except ContractError as error:
            raise UsageError(str(error)) from None
        noise = network.distribution.noise((1,), [self._stream], torch.device("cpu")) * (not greedy)
        decision = network.act(torch.from_numpy(encoded)[None, None], legal, self._carry, noise)
        self._outputs, self._taken = decision.outputs, self._taken + 1
        self._carry = network.next_carry(decision, torch.zeros(1, 1, dtype=torch.bool))
        return self._decoder.decode(decision.actions[0].numpy())[0]

    @torch.no_grad()
    def values(self) -> tuple[float, ...]:
        """Each head's value of the observation last acted on, in the environment's own rewards."""
        values = self._network.heads(self._outputs) * self._network.reward_scale.unit()
        values = values + self._network.reward_offset.value(torch.tensor(self._taken))
        return tuple(values[0, 0].tolist())

    def memory(self) -> np.ndarray:
        """All that the actor and the heads saw at the observation last acted on."""
        return self._outputs[0, 0].numpy().copy()

    def module(self, greedy: bool = False) -> PolicyModule:
        """A copy that acts on batches, with its state as an argument. Move it with `.to(device)`."""
        return PolicyModule(copy.deepcopy(self._network), self._encoder, self._decoder, greedy)

    def export(self, path: str | Path, greedy: bool = False) -> None:
        """Write `module(greedy)` as an ONNX file."""
        write_file(Path(path), to_onnx(self.module(greedy)))
