"""Run folders: naming, locking, and finding and pruning their checkpoints."""

import errno
import itertools
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lambda_discrepancy.envs.errors import RunError, UsageError

from ..settings.config import Config
from .checkpoint import Checkpoint
from .storage import DamagedError

BEST = "best.pt"
MANIFEST = "study.json"
_LOCK = ".lock"
_CHECKPOINT = re.compile(r"checkpoint_(\d+)\.pt")


def checkpoint_path(folder: Path, steps: int) -> Path:
    return folder / f"checkpoint_{steps:012d}.pt"


def checkpoints(folder: Path) -> list[Path]:
    """Newest first, by step and not by date, which copying a folder changes."""
    matches = [match for path in folder.iterdir() if (match := _CHECKPOINT.fullmatch(path.name))]
    return [folder / match[0] for match in sorted(matches, key=lambda match: -int(match[1]))]


def is_run(folder: Path) -> bool:
    return os.path.isdir(folder) and bool(checkpoints(folder))


def erase_run(folder: Path) -> None:
    """Delete a run's checkpoints. The next run's `Board` deletes its logs."""
    try:
        (folder / BEST).unlink(missing_ok=True)
        prune(folder, 0)
    except OSError as error:
        raise UsageError(
            f"cannot delete {error.filename}: {error.strerror}. Choose another folder."
        ) from None


def prune(folder: Path, keep: int) -> None:
    for path in checkpoints(folder)[keep:]:
        path.unlink()


def load_newest(path: Path, notify: Callable[[str], None]) -> tuple[Path, Checkpoint]:
    """The file itself, or the newest whole checkpoint of a folder."""
    if not path.is_dir():
        return path, Checkpoint.load(path)
    damage: list[DamagedError] = []
    for candidate in checkpoints(path):
        try:
            checkpoint = Checkpoint.load(candidate)
        except DamagedError as error:
            damage.append(error)
            continue
        for error_seen in damage:
            notify(f"warning: {error_seen} Falling back to {candidate.name}.")
        return candidate, checkpoint
    raise damage[0] if damage else UsageError(f"{path} holds no checkpoint. Name a run folder or a .pt file.")


def set_aside_newer(newest_whole: Path) -> None:
    """Rename damaged checkpoints, so that pruning does not keep them in place of whole ones."""
    for path in itertools.takewhile(lambda path: path != newest_whole, checkpoints(newest_whole.parent)):
        path.replace(path.with_name(path.name + ".damaged"))


def safe_name(env: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", Path(env).name).strip("._-")[-80:] or "env"


def fresh_folder(config: Config, home: Path = Path()) -> Path:
    """Create a folder under `home`'s `runs/` that no other run has."""
    stem = f"{safe_name(config.env)}_{config.agent}_{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        folder = Path("runs", stem if attempt == 1 else f"{stem}_{attempt}")
        try:
            (home / folder).mkdir(parents=True)
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise UsageError(f"cannot create {folder}: {error.strerror}. Choose another --run-dir.") from None
    return folder


def require_unused(folder: Path, first_file: str = "") -> None:
    # A run killed before its first checkpoint leaves only these, and nothing worth keeping.
    leftovers = (_LOCK, (first_file or checkpoint_path(folder, 0).name) + ".partial")
    if os.path.isfile(folder) or (os.path.isdir(folder) and set(os.listdir(folder)).difference(leftovers)):
        cures = ", continue that run with --resume, or replace it with --overwrite" * is_run(folder)
        raise UsageError(f"{folder} is not empty. Choose another --run-dir{cures}.")


@dataclass(frozen=True)
class Held:
    """A folder that this run may write to, for as long as its lock file holds `token`."""

    given: Path
    path: Path  # absolute, since an environment may change the working directory
    token: bytes

    @property
    def shown(self) -> Path:
        return self.given if self.given.absolute() == self.path else self.path

    def require(self) -> Path:
        """The folder, unless it is no longer this run's."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if (self.path / _LOCK).read_bytes() == self.token:
                return self.path
        raise RunError(f"{self.shown} was deleted, moved or taken by another run, so this one stops.")


@contextmanager
def locked(folder: Path, home: Path = Path()) -> Iterator[Held]:
    """Hold a folder, named from `home`. The system lets go when the process ends, however that happens."""
    held = Held(folder, (home / folder).absolute(), uuid.uuid4().hex.encode())
    with ExitStack() as stack:
        try:
            held.path.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context(open(held.path / _LOCK, "a+b", buffering=0))
            if not _flock(lock.fileno()):
                raise UsageError(f"another process is writing to {folder}. Stop it, or wait for it to end.")
            lock.truncate(0)
            lock.write(held.token)
        except OSError as error:
            raise UsageError(f"cannot write to {folder}: {error.strerror}. Choose another folder.") from None
        try:
            yield held
        finally:
            with suppress(RunError, OSError):
                held.require()
                lock.truncate(0)
                _flock(lock.fileno(), release=True)  # a forked process may have the file open still


def _flock(descriptor: int, release: bool = False) -> bool:
    """Where there are no locks, the latest run wins: an earlier one finds its token gone, and stops."""
    try:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_UN if release else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (ImportError, OSError) as error:
        return getattr(error, "errno", None) not in (errno.EAGAIN, errno.EACCES)
    return True
