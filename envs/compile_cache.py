"""The one policy for numba's disk cache: it saves time, and is never a reason to fail."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding

_CPU = f"{binding.get_host_cpu_name()} {binding.get_host_cpu_features().flatten()}"


def compile_cached(jit: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    """`jit(**options)(function)`, through the cache if that works."""
    # The name is that of the cache's files, which machines with different CPUs must not both write.
    function.__qualname__ += "_" + _digest(f"{_CPU} {numba.__version__}".encode())[:8]
    # Damage and full disks raise errors of every kind. An error in the function itself recurs below.
    with suppress(Exception):
        folder = Path(str(numba.njit(cache=True)(function).stats.cache_path))
        stem = f"{function.__qualname__.rpartition('.')[2]}-"
        found = _checksums(folder, stem)
        # numba would run damaged machine code.
        if not found or any(file.exists() and file.read_bytes() != right for file, right in found):
            _discard(folder, stem)
            with tempfile.TemporaryFile(dir=folder) as trial:  # meet a full disk before compiling
                trial.write(bytes(2**18))
        try:
            compiled = jit(cache=True, **options)(function)
        except Exception:
            _discard(folder, stem)
            raise
        with suppress(OSError):
            for file, checksum in _checksums(folder, stem):
                if not file.exists() or file.read_bytes() != checksum:
                    file.write_bytes(checksum)
        return compiled
    return jit(cache=False, **options)(function)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _files(folder: Path, stem: str) -> list[Path]:
    return [folder / name for name in os.listdir(folder) if stem in name]  # many times faster than `glob`


def _checksums(folder: Path, stem: str) -> list[tuple[Path, bytes]]:
    files = (file for file in _files(folder, stem) if file.suffix in (".nbi", ".nbc"))
    return [(Path(f"{file}.sum"), _digest(file.read_bytes()).encode()) for file in files]


def _discard(folder: Path, stem: str) -> None:
    for file in _files(folder, stem):
        file.unlink(missing_ok=True)
