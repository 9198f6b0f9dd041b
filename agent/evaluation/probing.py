"""What an agent remembers: a linear probe (Alain and Bengio, 2016) from its memory to the true state.

The baseline is the same probe on the same network, wiped before every step. Both also get the observation,
so they are of equal size, and the gap between them is owed to the past alone.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from lambda_discrepancy.envs.batch import Batch, Step
from lambda_discrepancy.envs.batching import probe
from lambda_discrepancy.envs.errors import UsageError

from ..models.layers import Sketch
from ..models.members import drawing_from
from ..models.network import Decision, Network
from ..run.checkpoint import Checkpoint
from ..run.playing import score_network
from ..settings.config import EvaluationOptions

SOURCES = ("memory", "observation")
FEWEST_EPISODES, COMPILED_EPISODES = 20, 1000
MOST_DRAWN_STEPS = 500
_MOST_NUMBERS, _MOST_OBSERVED, _MOST_APART = 30_000_000, 256, 24
_FOLDS = 5  # of the episodes: the first is held out, the second chooses the penalty, the rest fit
_PENALTIES = 10.0 ** torch.arange(-5, 4, dtype=torch.float64)


@dataclass(frozen=True)
class Probed:
    held_out: int  # episodes
    scores: dict[str, dict[str, float | None]]  # R², by the state's array and then by source
    episode: dict[str, Tensor]  # one that was held out, [3, T, *shape]: the truth, then each source's guess


class _Recorder:
    """Rows of (observation, outputs, outputs when wiped, true state), thinned if they grow too many."""

    def __init__(self, network: Network) -> None:
        self.network = network
        with drawing_from(torch.Generator().manual_seed(0)):
            self.sketch = Sketch(network.layout.observation_size, _MOST_OBSERVED)
        self.rows: list[Tensor] = []
        self.episodes: list[Tensor] = []
        self.first: list[Tensor] = []
        self.share, self.numbers, self.stream = 1.0, 0, torch.Generator().manual_seed(0)

    def __call__(self, batch: Batch, step: Step, decision: Decision, episodes: Tensor) -> None:
        assert batch.true_state
        network, episodes = self.network, episodes[0]
        wiped = network.perceive(step.observation, network.first_carry(len(episodes)))[-1]
        seen = self.sketch(network.standardize(step.observation))
        rows = torch.cat([seen, decision.outputs, wiped, batch.true_state.current], -1)[0]
        if episodes[0] == 0 and len(self.first) < MOST_DRAWN_STEPS:
            self.first.append(rows[0].clone())
        self._keep(rows[episodes >= 0], episodes[episodes >= 0], self.share)
        if self.numbers > _MOST_NUMBERS:
            rows, episodes = torch.cat(self.rows), torch.cat(self.episodes)
            self.rows, self.episodes, self.numbers, self.share = [], [], 0, self.share / 2
            self._keep(rows, episodes, 0.5)

    def _keep(self, rows: Tensor, episodes: Tensor, share: float) -> None:
        kept = torch.rand(len(rows), generator=self.stream) < share
        self.rows.append(rows[kept])
        self.episodes.append(episodes[kept])
        self.numbers += self.rows[-1].numel()


def probe_memory(checkpoint: Checkpoint, member: int, options: EvaluationOptions, state_key: str) -> Probed:
    checkpoint = checkpoint.to_evaluate(options)
    try:
        found = probe(checkpoint.source, state_key)
    except UsageError as error:
        raise UsageError(f"{error} --state-key names another entry for --probe.") from None
    network = checkpoint.build_network(torch.device("cpu"), member)
    count = max(options.episodes, COMPILED_EPISODES if found.compiled else FEWEST_EPISODES)
    recorder, members = _Recorder(network), checkpoint.config.members()[member : member + 1]
    options = replace(options, episodes=count)
    score_network(network, members, checkpoint.source, found, options, checkpoint.longest_episode, recorder)

    episodes, drawn = torch.cat(recorder.episodes), len(recorder.first)
    # The episode to draw goes last, in a fold of its own.
    rows = torch.cat([*recorder.rows, torch.stack(recorder.first)]).double()
    folds = torch.cat([episodes % _FOLDS, torch.full((drawn,), -1)])
    if not rows.isfinite().all():
        raise UsageError("--probe has nothing to decode: this member has diverged.")
    sizes = [math.prod(shape) for shape in found.state_parts.values()]
    seen, *outputs, states = rows.split([recorder.sketch.size, *[network.output_size] * 2, sum(sizes)], 1)
    probes = [_Ridge(torch.cat([seen, each], 1), folds) for each in outputs]
    scores, episode = {}, {}
    for name, shape, truth in _arrays(found.state_parts, states.split(sizes, 1)):
        guesses = [each.guess(truth) for each in probes]
        scores[name] = {
            source: explained(truth[folds == 0], guess[folds == 0])
            for source, guess in zip(SOURCES, guesses, strict=True)
        }
        episode[name] = torch.stack([each[-drawn:] for each in (truth, *guesses)]).view(3, drawn, *shape)
    return Probed(len(episodes[episodes % _FOLDS == 0].unique()), scores, episode)


def _arrays(shapes: dict[str, tuple[int, ...]], columns: Sequence[Tensor]) -> Iterator[Any]:
    """A few measurements are taken apart: they differ in units, and the largest would hide the others."""
    for (name, shape), truth in zip(shapes.items(), columns, strict=True):
        if len(shape) == 1 and 1 < shape[0] <= _MOST_APART and len(truth.unique()) > 3:
            yield from ((f"{name}[{entry}]", (), each) for entry, each in enumerate(truth.split(1, 1)))
        else:
            yield name, shape, truth


def explained(truth: Tensor, guess: Tensor) -> float | None:
    """R² over all columns together, or None if the truth never varies."""
    if (truth == truth[:1]).all():
        return None
    return 1 - float((truth - guess).square().sum() / (truth - truth.mean(0)).square().sum())


class _Ridge:
    """Ridge regression from `inputs [rows, size]`, in the eigenbasis that makes every penalty cheap."""

    def __init__(self, inputs: Tensor, folds: Tensor) -> None:
        self.fitting, self.choosing = folds > 1, folds == 1
        inputs = (inputs - inputs[self.fitting].mean(0)) / inputs.std(0).clamp(min=1e-6)
        self.variances, axes = torch.linalg.eigh(inputs[self.fitting].T.cov(correction=0))
        self.inputs = inputs @ axes

    def guess(self, truth: Tensor) -> Tensor:
        fitted = truth[self.fitting]
        mean = fitted.mean(0)
        covariances = self.inputs[self.fitting].T @ (fitted - mean) / len(fitted)
        inputs, wanted = self.inputs[self.choosing], truth[self.choosing] - mean
        weights = min(
            (covariances / (self.variances + penalty)[:, None] for penalty in _PENALTIES),
            key=lambda each: float((inputs @ each - wanted).square().sum()),
        )
        return (mean + self.inputs @ weights).clamp(fitted.amin(0), fitted.amax(0))
