"""The memory that a recorded function allocates, which may be freed and used again while it runs."""

import bisect
import weakref
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from torch import Tensor

_START = attrgetter("start")


@dataclass(eq=False)
class Result:
    start: int
    size: int
    storage: weakref.ref[Any]
    run: int  # how many of torch's own calls came before it


class Results:
    def __init__(self) -> None:
        self.known: list[Result] = []

    def add(self, tensor: Tensor, run: int) -> None:
        storage = tensor.untyped_storage()
        if storage.nbytes() and not self.find(storage.data_ptr()):
            result = Result(storage.data_ptr(), storage.nbytes(), weakref.ref(storage), run)
            bisect.insort(self.known, result, key=_START)

    def find(self, address: int) -> Result | None:
        """The result that this address is within, now."""
        for at in reversed(range(bisect.bisect(self.known, address, key=_START))):
            if (result := self.known[at]).storage() is not None:
                return result if address < result.start + result.size else None
            del self.known[at]
        return None
