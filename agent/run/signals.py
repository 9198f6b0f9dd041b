"""Ctrl-C, SIGTERM and a closed terminal as a request to stop at the next safe point."""

import multiprocessing
import os
import signal
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import Any, Self

from lambda_discrepancy.envs.workers import STOP_SIGNALS

PATIENCE_SECONDS = 1.5
_PYTHONS_OWN = (sysconfig.get_path("stdlib"), "<frozen")
_undo_in_children: list[Callable[[], None]] = []


class Stuck(BaseException):
    """The run has stopped waiting for a call. It is no `Exception`, which that code might catch."""


class StopRequest:
    """Inside the block, the first signal only sets `received`. Ctrl-C after that exits at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._handlers: dict[int, Any] = {}
        self._stuck: FrameType | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                if number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN:
                    continue  # under nohup
                self._handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    @contextmanager
    def impatient(self, save: Callable[[Stuck], None]) -> Iterator[None]:
        """Soon after a signal, raise `Stuck` in an environment, or in a user's code that has not returned.

        If even that is not heard, a thread calls `save` and ends the process.
        """
        with ExitStack() as stack:
            if self._handlers and os.name == "posix":
                # Unlike a handler, this pipe hears a signal while compiled code holds the main thread.
                alarms, bell = os.pipe()
                os.set_blocking(bell, False)
                over, outside = threading.Event(), set(_frames())
                watcher = threading.Thread(target=self._watch, args=(alarms, over, outside, save))
                watcher.start()
                stack.callback(os.close, bell)
                stack.callback(os.close, alarms)
                stack.callback(watcher.join)
                stack.callback(os.write, bell, b"\0")
                stack.callback(over.set)
                stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(bell))
                _undo_in_children.append(self.__exit__)
                stack.callback(_undo_in_children.pop)
            yield

    def _watch(self, alarms: int, over: threading.Event, outside: set[FrameType], save: Any) -> None:
        while (number := os.read(alarms, 1)[0]) and number not in self._handlers:
            pass
        earlier = warned = None
        while not over.wait(PATIENCE_SECONDS):
            call = next((frame for frame in _frames() if frame not in outside and _is_foreign(frame)), None)
            if call and call is warned:
                try:
                    save(_stuck_in(call))
                finally:
                    _quit(number)
            # An environment's episodes restart anyway, so a slow one's rollout is not worth the wait.
            if call and earlier and (call is earlier or _is_environment(call)):
                self._stuck = warned = call
                signal.pthread_kill(threading.main_thread().ident or 0, number)
            earlier = call or earlier

    def _handle(self, number: int, frame: FrameType | None) -> None:
        call, self._stuck = self._stuck, None
        if call:
            self.received = self.received or number
            if call in _frames():
                raise _stuck_in(call)
        elif self.received is None:
            self.received = number
            with suppress(OSError):  # not print, which the signal may have interrupted
                os.write(2, b"\nStopping after this update. Ctrl-C now quits without saving.\n")
        elif number == signal.SIGINT:
            _quit(number)


def _frames() -> list[FrameType]:
    """The main thread's, the outermost first."""
    innermost = sys._current_frames()[threading.main_thread().ident or 0]
    return [frame for frame, _ in traceback.walk_stack(innermost)][::-1]


def _is_environment(frame: FrameType) -> bool:
    return frame.f_code.co_qualname in ("GroupBatch.step", "VectorBatch.step")


def _is_foreign(frame: FrameType) -> bool:
    ours = frame.f_globals.get("__name__", "").startswith("lambda_discrepancy.")
    file = frame.f_code.co_filename
    return _is_environment(frame) or not (ours or "-packages" in file or file.startswith(_PYTHONS_OWN))


def _stuck_in(call: FrameType) -> Stuck:
    """Its argument is the place in the user's code, or nothing for the environment."""
    place = f"{call.f_code.co_qualname} ({call.f_code.co_filename}, line {call.f_lineno})"
    return Stuck("" if _is_environment(call) else place)


def _quit(number: int) -> None:
    for worker in multiprocessing.active_children():
        worker.kill()
    os._exit(128 + number)


def _after_fork() -> None:
    """A process that an environment starts must be able to end by a signal, without ending the run."""
    for undo in _undo_in_children:
        signal.set_wakeup_fd(-1)
        undo()


if os.name == "posix":
    os.register_at_fork(after_in_child=_after_fork)
