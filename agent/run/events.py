"""TensorBoard event files, directly: `SummaryWriter` would cost a thread per member and hide a full disk."""

import math
import os
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.scalar.metadata import create_summary_metadata
from tensorboard.summary.writer.record_writer import RecordWriter

from .storage import write_error

Point = dict[str, float]  # by tag
_SCALAR = create_summary_metadata("", "")
_PREFIX = "events.out.tfevents."


class EventFile:
    def __init__(self, run: Path, first_step: int, *headers: Summary) -> None:
        """A new file in a run's folder. It hides what earlier ones logged from `first_step` on."""
        earlier = event_files(run)
        # Readers take files in the order of their names, and do not read a name again that they have seen.
        number = max([time.time_ns(), *(int(file.suffix[1:]) + 1 for file in earlier)])
        self.path = run / f"{_PREFIX}{number}"
        start = {"step": first_step, "session_log": SessionLog(status=SessionLog.START)}
        events: list[dict[str, Any]] = [{"file_version": "brain.Event:2"}, start]
        if earlier and not first_step:
            # An open TensorBoard drops a tag's points only for one at an earlier step. It shows no empty one.
            tags = set().union(*read_points(run).values())
            blanks = [Summary.Value(tag=tag, tensor={}, metadata=_SCALAR) for tag in tags]
            events += [{"step": 0, "summary": Summary(value=blanks)}, start]
            for file in earlier:
                file.write_bytes(b"")  # some readers would wait for ever at a file that is gone
        self._append(*events, *({"step": first_step, "summary": header} for header in headers))

    def log(self, step: int, point: Point) -> None:
        values = [
            Summary.Value(tag=tag, simple_value=each) for tag, each in point.items() if math.isfinite(each)
        ]
        self._append({"step": step, "summary": Summary(value=values)})

    def _append(self, *events: dict[str, Any]) -> None:
        try:
            self.path.parent.mkdir(exist_ok=True, parents=True)
            with open(self.path, "ab") as file:
                for event in events:
                    RecordWriter(file).write(Event(wall_time=time.time(), **event).SerializeToString())
        except OSError as error:
            raise write_error(self.path, error) from None


def event_files(folder: Path, within: str = ".") -> list[Path]:
    """Those that `EventFile` wrote, oldest first. `within` is a pattern for folders."""
    return sorted(
        file for file in folder.glob(f"{within}/{_PREFIX}*") if file.name[len(_PREFIX) :].isdecimal()
    )


def erase(files: list[Path], but: set[Path]) -> None:
    """Delete event files and their empty folders, but for those of the given runs."""
    for file in files:
        if file.parent not in but:
            file.unlink()
            with suppress(OSError):  # at the first folder that is not empty
                os.removedirs(file.parent)


def read_points(run: Path) -> dict[int, Point]:
    """A run's scalars by step. TensorBoard's own reader works out checksums in Python, which is slow."""
    points: dict[int, Point] = {}
    for path in event_files(run):
        with suppress(DecodeError, struct.error):  # a file that is being written, or was cut off
            for event in _events(path.read_bytes()):
                if event.HasField("session_log"):
                    points = {step: point for step, point in points.items() if step < event.step}
                for value in event.summary.value:
                    if value.HasField("simple_value"):
                        points.setdefault(event.step, {})[value.tag] = value.simple_value
    return points


def _events(data: bytes) -> Iterator[Any]:
    """A record is a length, its checksum, an event and the event's checksum."""
    end = 0
    while (end := (start := end + 12) + struct.unpack_from("<Q", data, end)[0] + 4) <= len(data):
        yield Event.FromString(data[start : end - 4])
