"""What a run says while it works: a bar on a terminal, plain lines elsewhere, all on standard error."""

import math
import sys
import time

from tqdm import tqdm

_LINES = 20


def notify(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


class Progress:
    def __init__(self, done: int, total: int, quiet: bool) -> None:
        self.first, self.total, self.quiet = done, total, quiet
        self.lines = done * _LINES // total
        self.began = time.monotonic()
        self.bar = None
        if not quiet and sys.stderr.isatty():
            layout = "{percentage:3.0f}%|{bar}| {desc}"
            self.bar = tqdm(total=total, initial=done, bar_format=layout, dynamic_ncols=True, miniters=0)

    def show(self, done: int, recent_return: float, discrepancy: float, speed: float) -> None:
        left = (time.monotonic() - self.began) * (self.total - done) / (done - self.first)
        parts = ["no episode has ended" if math.isnan(recent_return) else f"return {recent_return:.4g}"]
        if not math.isnan(discrepancy):
            parts.append(f"discrepancy {discrepancy:.2g}")
        text = ", ".join([*parts, f"{speed:,.0f} steps/s", f"{tqdm.format_interval(left)} left"])
        if self.bar is not None:
            self.bar.set_description_str(text, refresh=False)
            self.bar.update(done - self.bar.n)
        elif not self.quiet and done * _LINES // self.total > self.lines:
            self.lines = done * _LINES // self.total
            notify(f"step {done:,} of {self.total:,}: {text}")

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
