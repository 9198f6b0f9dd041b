"""Tabular POMDPs, and a reader for Cassandra's .POMDP format. Needs only NumPy."""

import codecs
import os

from ..errors import UsageError
from .model import POMDP
from .parser import parse_pomdp

__all__ = ["POMDP", "parse_pomdp", "read_pomdp"]

MAX_FILE_BYTES = 256 * 2**20


def is_pomdp_path(name: str | os.PathLike[str]) -> bool:
    return os.fspath(name).lower().endswith(".pomdp")


def read_text(path: str | os.PathLike[str]) -> str:
    """The file's text. Bytes that are not UTF-8 are replaced, which is harmless in a comment."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            # A pipe reports no size, so the read is bounded as well.
            too_large = os.fstat(file.fileno()).st_size > MAX_FILE_BYTES
            data = b"" if too_large else file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Give the path of a .POMDP file.") from None
    if too_large or len(data) > MAX_FILE_BYTES:
        raise UsageError(
            f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB. "
            "Leave out the zeros by writing entries such as 'T: a : s : s2 p'."
        )
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig", errors="replace")


def read_pomdp(path: str | os.PathLike[str]) -> POMDP:
    return parse_pomdp(read_text(path), os.fspath(path))
