"""A run: the trainer's updates, with logging, checkpoints and a clean stop around them."""

import json
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from lambda_discrepancy.envs.errors import EnvError, RunError
from lambda_discrepancy.envs.probes import Probe
from lambda_discrepancy.envs.sources import EnvSource

from ..algorithm.trainer import Trainer
from ..notices import notify
from ..settings.config import Runtime
from . import folders, storage
from .board import Board
from .checkpoint import Checkpoint
from .metrics import Metrics
from .playing import score_trainer
from .progress import Progress
from .saver import Saver
from .signals import StopRequest, Stuck


@dataclass(frozen=True)
class RunResult:
    folder: Path
    steps: int  # per member
    finished: bool
    returns: dict[str, float]  # each member's recent mean return in training, by name
    diverged: tuple[str, ...]  # the names of frozen members


@dataclass(frozen=True)
class Event:
    """What a callback is given at each logged point."""

    steps: int  # per member
    scalars: dict[str, dict[str, float]]  # by the member's name, then by TensorBoard's tag
    folder: Path


Callback = Callable[[Event], object]  # returning False saves and stops the run


@dataclass(frozen=True)
class Outcome:
    """A result, and what only the callers inside this package need."""

    result: RunResult
    signal: int | None
    imports: bool  # whether evaluating it will run code of the user's


class Run:
    def __init__(
        self,
        held: folders.Held,
        trainer: Trainer,
        source: EnvSource,
        found: Probe,
        runtime: Runtime,
        quiet: bool,
    ) -> None:
        self.held, self.trainer, self.source, self.found = held, trainer, source, found
        self.config, self.runtime, self.quiet = trainer.config, runtime, quiet
        self.names = [self.config.member_name(member) for member in trainer.members]
        self.metrics = Metrics(trainer)
        self.saver = Saver(held, runtime.keep_checkpoints)
        self.saved_steps: int | None = None
        self.updating = False
        self.before_update: Checkpoint | None = None  # kept where a user's part may fail half-way
        self.diverged: tuple[str, ...] = ()

    def restore(self, checkpoint: Checkpoint) -> None:
        assert checkpoint.training is not None
        checkpoint.load_into(self.trainer.network)
        self.trainer.batch.longest_episode = checkpoint.longest_episode
        self.trainer.load_state_dict(checkpoint.training["trainer"])
        self.metrics.load_state_dict(checkpoint.training["metrics"])
        # A raised budget is saved at once, so that the next resume knows of it.
        self.saved_steps = self.trainer.steps if checkpoint.config == self.config else None
        self._notice_divergence()

    def snapshot(self) -> Checkpoint:
        trainer = self.trainer
        training = {"trainer": trainer.state_dict(), "metrics": self.metrics.state_dict()}
        return Checkpoint(
            self.config,
            self.source,
            self.found.layout,
            self.found.spaces,
            steps=[trainer.steps] * len(self.names),
            diverged=trainer.optimizer.frozen.tolist(),
            network=storage.copied(trainer.network.state_dict()),
            training=storage.copied(training) | {"runtime": asdict(self.runtime)},
            longest_episode=trainer.batch.longest_episode,
        )

    def save(self) -> None:
        if self.saved_steps != self.trainer.steps:
            self.saver.wait()  # so that there is only one copy at a time
            self.saver.start(self.before_update or self.snapshot())
            self.saved_steps = self.trainer.steps

    def train(self, began: float, callback: Callback | None = None) -> Outcome:
        """Update until the budget is spent, `max_minutes` have passed since `began`, or a stop is asked."""
        minutes = self.runtime.max_minutes
        with StopRequest() as stop, closing(self.saver):
            if self.trainer.updates < self.config.updates:
                self.save()
                self.saver.wait()
                settings = json.dumps(asdict(self.config), indent=2).encode()
                storage.write_atomically(self.held.require() / "config.json", settings)
                try:
                    with stop.impatient(self._rescue):
                        self._loop(stop, math.inf if minutes is None else began + 60 * minutes, callback)
                except Stuck as error:
                    self._rescue(error)
                except RunError:  # the folder cannot be written
                    raise
                except BaseException as error:
                    self._rescue(error)
                    raise
                self.save()
        self._notice_divergence()
        if len(self.diverged) == len(self.names):
            raise RunError(
                f"every member has diverged. Start again with a lower --lr. The run is in {self.held.shown}."
            )
        result = RunResult(
            folder=self.held.shown,
            steps=self.trainer.steps,
            finished=self.trainer.updates >= self.config.updates,
            returns=dict(zip(self.names, self.metrics.recent_returns().tolist(), strict=True)),
            diverged=self.diverged,
        )
        return Outcome(result, stop.received, bool(self.source.imports) or self.trainer.has_own_parts)

    def _rescue(self, error: BaseException) -> None:
        """Save the finished updates. An environment fails before the weights are touched."""
        if isinstance(error, Stuck):
            notify(f"warning: {str(error) or self.source.name} hangs or is slow, so the run stops now.")
        if self.before_update or not self.updating or isinstance(error, EnvError | Stuck):
            self.save()
        self.saver.wait()
        notify(f"Step {self.saved_steps:,} is saved in {self.held.shown}; --resume continues from there.")

    def _update(self) -> None:
        self.before_update = self.snapshot() if self.trainer.has_own_parts else None
        self.updating = True
        self.metrics.add(self.trainer.update())
        self.before_update, self.updating = None, False
        self.saver.check()

    def _loop(self, stop: StopRequest, deadline: float, callback: Callback | None) -> None:
        trainer, config = self.trainer, self.config
        total = config.updates * config.steps_per_update
        save_every = self.runtime.checkpoint_every or -(-total // 10)
        board = Board(self.held, config, trainer.steps)
        logged_at, logged_steps = time.perf_counter(), trainer.steps
        with closing(Progress(trainer.steps, total, len(self.names), self.quiet)) as progress:
            while trainer.steps < total:
                self._update()
                last, dismissed = trainer.steps == total, False
                scoring = config.eval_every and (last or self._has_passed(config.eval_every))
                if scoring or last or trainer.updates % (config.log_every or 1) == 0:
                    scores = score_trainer(trainer, self.source, self.found) if scoring else ()
                    points = self.metrics.close_point(scores)
                    now = time.perf_counter()
                    speed = len(points) * (trainer.steps - logged_steps) / (now - logged_at)
                    logged_at, logged_steps = now, trainer.steps
                    points = [point | {"perf/steps_per_second": speed} for point in points]
                    board.log(trainer.steps, points)
                    progress.score(self.metrics.recent_returns().nanmean().item(), _mean_discrepancy(points))
                    self._notice_divergence()
                    dismissed = callback is not None and self._is_stopped_by(callback, points)
                progress.advance(trainer.steps)
                if self._has_passed(save_every):
                    self.save()
                frozen = len(self.diverged) == len(self.names)
                if stop.received or dismissed or frozen or time.monotonic() >= deadline:
                    return

    def _has_passed(self, interval: int) -> bool:
        """Whether the last update reached a multiple of this many steps."""
        return self.trainer.steps % interval < self.config.steps_per_update

    def _is_stopped_by(self, callback: Callback, points: list[dict[str, float]]) -> bool:
        scalars = dict(zip(self.names, points, strict=True))
        answer = callback(Event(self.trainer.steps, scalars, self.held.shown))
        return answer is not None and not answer  # NumPy's and torch's False too

    def _notice_divergence(self) -> None:
        frozen = self.trainer.optimizer.frozen.tolist()
        for name, is_frozen in zip(self.names, frozen, strict=True):
            if is_frozen and name not in self.diverged:
                self.diverged += (name,)
                notify(f"warning: {name} diverged by step {self.trainer.steps:,} and is frozen.")


def _mean_discrepancy(points: list[dict[str, float]]) -> float:
    gaps = [gap for point in points if math.isfinite(gap := point.get("discrepancy/mean_squared", math.nan))]
    return sum(gaps) / len(gaps) if gaps else math.nan
