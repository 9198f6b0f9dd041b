"""A task's batch together with its true state."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..batch import Batch, InfoTotals, Step, TrueState
from ..errors import UsageError


class RevealingBatch:
    """Steps a second batch that observes the true state. Equal seeds and actions give equal episodes."""

    idle: Tensor | None = None
    longest_episode = 0

    def __init__(self, seen: Batch, revealed: Any, parts: dict[str, tuple[int, ...]]) -> None:
        self._seen, self._revealed = seen, revealed
        self.layout = seen.layout
        self.capturable = getattr(seen, "capturable", False) and revealed.capturable
        shown = revealed._step
        self.true_state: TrueState | None = TrueState(shown.observation, shown.successor, parts)

    def reset(self, seeds: Sequence[Sequence[int]]) -> Step:
        self._revealed.reset(seeds)
        return self._seen.reset(seeds)

    def step(self, actions: Tensor) -> Step:
        self._revealed.step(actions)
        return self._seen.step(actions)

    def take_info(self, first_episodes: bool = False) -> InfoTotals:
        return {}

    def state_dict(self) -> dict[str, Any]:
        revealed = {f"true_{name}": tensor for name, tensor in self._revealed.state_dict().items()}
        return (self._seen.state_dict() or {}) | revealed

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "true_states" not in state:
            raise UsageError("The saved environments come without their true state.")
        self._seen.load_state_dict(state)
        own = {name.removeprefix("true_"): state[name] for name in state if name.startswith("true_")}
        self._revealed.load_state_dict(own)

    def close(self) -> None:
        """There is nothing to release."""
