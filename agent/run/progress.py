"""What a run says while it works: a bar on a terminal, plain lines elsewhere, all on standard error."""

import math
import sys
import time

from tqdm import tqdm

from ..notices import notify

_LINES = 20


class Progress:
    def __init__(self, done: int, total: int, members: int, quiet: bool) -> None:
        self.first, self.total, self.members, self.quiet = done, total, members, quiet
        self.scores: list[str] = []
        self.lines = done * _LINES // total
        self.began = time.perf_counter()
        self.bar = None
        if not quiet and sys.stderr.isatty():
            layout = "{percentage:3.0f}%|{bar}| {desc}"
            self.bar = tqdm(total=total, initial=done, bar_format=layout, dynamic_ncols=True, miniters=0)

    def score(self, recent_return: float, discrepancy: float) -> None:
        self.scores = ["no episode has ended" if math.isnan(recent_return) else f"return {recent_return:.4g}"]
        if not math.isnan(discrepancy):
            self.scores.append(f"discrepancy {discrepancy:.2g}")

    def advance(self, done: int) -> None:
        rate = (done - self.first) / (time.perf_counter() - self.began)
        left = tqdm.format_interval((self.total - done) / rate)
        text = ", ".join([*self.scores, f"{rate * self.members:,.0f} steps/s", f"{left} left"])
        if self.bar is not None:
            self.bar.set_description_str(text, refresh=False)
            self.bar.update(done - self.bar.n)
        elif not self.quiet and done * _LINES // self.total > self.lines:
            self.lines = done * _LINES // self.total
            notify(f"step {done:,} of {self.total:,}: {text}")

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
