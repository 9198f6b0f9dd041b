"""The checkpoint file: written atomically, with a version and a checksum, and read without running code."""

import hashlib
import os
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import torch

from lambda_discrepancy.envs.errors import RunError, UsageError

from .upgrades import UPGRADES

FORMAT = "lambda-discrepancy-torch"
VERSION = 3


class DamagedError(UsageError):
    """The file is not a whole checkpoint, so an older one may stand in for it."""


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    with _replacing(path) as file:
        file.write(data)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """Whatever happens, `path` holds either what it held before or all that the block writes."""
    partial = path.with_name(path.name + ".partial")
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
        if os.name == "posix":  # the rename itself must reach the disk before older files are deleted
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise write_error(path, error) from None


def write_error(path: Path, error: OSError) -> RunError:
    resumable = any(any(folder.glob("checkpoint_*.pt")) for folder in path.parents[:2])
    cure = "continue with --resume; earlier checkpoints are intact" if resumable else "start again"
    return RunError(f"cannot write {path}: {error.strerror or error}. Mend the cause and {cure}.")


def write(path: Path, content: dict[str, Any]) -> None:
    """`content` has been through `copied`."""
    stored = {"format": FORMAT, "version": VERSION, "checksum": checksum(content), "content": content}
    with _replacing(path) as file:
        try:
            torch.save(stored, file)
        except RuntimeError as error:  # which torch raises on top of the disk's own
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def read(path: Path) -> dict[str, Any]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    with file:
        if not file.read(1):
            raise DamagedError(f"{path} is empty.")
        try:
            intact = zipfile.ZipFile(file).testzip() is None
            file.seek(0)
            with warnings.catch_warnings(action="ignore"):
                stored: Any = torch.load(file, map_location="cpu", weights_only=True) if intact else None
        except Exception:  # each kind of damage raises its own kind of error
            raise DamagedError(f"{path} is cut off, damaged or not a checkpoint.") from None
    ours = isinstance(stored, dict) and stored.get("format") == FORMAT
    if not ours or not isinstance(version := stored.get("version"), int):
        raise DamagedError(f"{path} is damaged or not a checkpoint of {FORMAT}.")
    if version > VERSION:
        raise UsageError(
            f"{path} has format {version}, and this version reads up to {VERSION}. Upgrade {FORMAT}."
        )
    if stored.get("checksum") != checksum(stored.get("content")):
        raise DamagedError(f"{path} is damaged: its checksum does not match.")
    content: dict[str, Any] = stored["content"]
    try:
        for earlier in range(version, VERSION):
            UPGRADES[earlier](content)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise DamagedError(f"{path} is not a whole checkpoint ({error}).") from None
    return content


def checksum(content: Any) -> str:
    """SHA-256 over the values themselves, so it does not depend on how torch lays out its files."""
    digest = hashlib.sha256()

    def add(value: Any) -> None:
        if isinstance(value, torch.Tensor):
            digest.update(f"{value.dtype}{tuple(value.shape)}".encode())
            digest.update(value.contiguous().numpy().data)
        elif isinstance(value, dict | list | tuple):
            digest.update(f"[{len(value)}".encode())
            for item in value.items() if isinstance(value, dict) else value:
                add(item)
        else:
            digest.update(f"{value!a},".encode())

    add(content)
    return digest.hexdigest()


def copied(value: Any) -> Any:
    """With every tensor copied to the CPU, where further training cannot change it."""
    if isinstance(value, torch.Tensor):
        # A copy, because saving a view would store all that it is a view of.
        return value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(copied(item) for item in value)
    return value
