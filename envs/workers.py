"""Groups of environments in worker processes, which never outlive the run or leave it hanging."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from .errors import EnvError, UsageError
from .group import Arrays, Final

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_CLOSE_SECONDS = 2.0


def _exit_with_parent() -> None:
    """A worker stuck in its environment would never notice the end of its pipe."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    time.sleep(_CLOSE_SECONDS)
    os._exit(1)


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Python swallows an exception that a signal raises during a fork."""
    received: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    handlers = {
        number: handler
        for number in STOP_SIGNALS
        if in_main and (handler := signal.getsignal(number)) is not None
    }
    for number in handlers:
        signal.signal(number, lambda number, frame: received.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in received:
            signal.raise_signal(caught)


def _serve(
    pipe: Connection, inherited: list[Connection], make: Callable[..., Any], labels: Sequence[str]
) -> None:
    # Signals often go to the whole process group, and the run still needs its workers to finish the update.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    multiprocessing.current_process().daemon = False  # or environments could start no process of their own
    # With these closed, the death of the run reads here as the end of the pipe.
    for other in inherited:
        other.close()
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)  # its thread pool does not survive a fork
    group = None
    with suppress(EOFError, OSError):
        while True:
            command, argument = pipe.recv()
            try:
                group = group or make(labels)
                pipe.send(command and getattr(group, command)(*argument))
            except (EnvError, UsageError) as error:
                pipe.send(error)
    if group:
        group.close()


class Workers:
    """The interface of `Group`, with its environments dealt out to processes."""

    def __init__(self, make: Callable[..., Any], labels: Sequence[str], count: int) -> None:
        """Each worker serves `make(its labels)`."""
        # Forking keeps the ids that the caller has registered, and needs no `__main__` guard in scripts.
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        shares = np.array_split(np.arange(len(labels)), min(count, len(labels)))
        self.shares = [slice(share[0], share[-1] + 1) for share in shares]
        self.labels = labels
        self.pipes: list[Connection] = []
        self.processes: list[multiprocessing.Process] = []
        try:
            for share in self.shares:
                with _signals_deferred():
                    ours, theirs = context.Pipe()
                    self.pipes.append(ours)
                    arguments = (theirs, self.pipes, make, labels[share])
                    process = context.Process(target=_serve, args=arguments, daemon=True)
                    process.start()
                    self.processes.append(process)
                    theirs.close()
            self.ask(None)  # which each answers once it has built its environments
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int]) -> tuple[Arrays, list[Final]]:
        return self._call("reset", seeds)

    def step(self, actions: np.ndarray) -> tuple[Arrays, list[Final]]:
        return self._call("step", actions)

    def close(self) -> None:
        for pipe in self.pipes:
            pipe.close()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for process in self.processes:
            process.join(max(0.0, deadline - time.monotonic()))
            process.kill()
            process.join()

    def ask(self, command: str | None, arguments: Any = None) -> list[Any]:
        """Call a method in every worker, on its share of the arguments."""
        for pipe, share in zip(self.pipes, self.shares, strict=True):
            with suppress(OSError):  # a dead worker is reported when its answer is due
                pipe.send((command, () if arguments is None else (arguments[share],)))
        return [self._answer(worker) for worker in range(len(self.pipes))]

    def _call(self, command: str, arguments: Any) -> tuple[Arrays, list[Final]]:
        arrays, finals = zip(*self.ask(command, arguments), strict=True)
        return Arrays(*map(np.concatenate, zip(*arrays, strict=True))), [
            final._replace(slot=share.start + final.slot)
            for share, own in zip(self.shares, finals, strict=True)
            for final in own
        ]

    def _answer(self, worker: int) -> Any:
        pipe, process = self.pipes[worker], self.processes[worker]
        try:
            # A child of the worker may hold the pipe open after the worker's death.
            while not pipe.poll(1.0):
                if not process.is_alive():
                    raise EOFError
            answer = pipe.recv()
        except (EOFError, OSError):
            process.join(1.0)
            labels = self.labels[self.shares[worker]]
            held = labels[0] if len(labels) == 1 else f"{labels[0]} and the next {len(labels) - 1}"
            raise EnvError(
                f"worker {worker} died with exit code {process.exitcode}. It ran {held}."
            ) from None
        if isinstance(answer, Exception):
            raise answer
        return answer
