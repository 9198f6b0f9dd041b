"""The device, and whether a run will fit on it."""

import gc
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from lambda_discrepancy.envs.errors import EnvError, RunError, UsageError
from lambda_discrepancy.envs.layout import Layout

from ..models import cumulants, lookahead, parts, prediction
from ..models.history import Widths
from ..models.layers import Convolutions
from ..settings.config import Config
from ..settings.parts import AUXILIARY, CORES, split_number, split_span

_GYM_ENV_BYTES = 20_000
_MEMBER_BYTES = 20_000  # its random stream, log file and other Python objects
_RECORDING_BYTES = 2**27
_MOST_THREADS_PER_MEMBER, _WORK_PER_THREAD = 16, 4_000_000
# Only torch's own GPU allocator has a class for it.
_OUT_OF_MEMORY = r"out of memory|can't allocate memory|bad_alloc|ALLOC_FAILED|can't start new thread"
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class TooLargeError(UsageError):
    """The population does not fit, though a part of it might."""


class OutOfMemoryError(RunError):
    """The same, found out by running."""


def has_device(name: str) -> bool:
    return not name.startswith("cuda") or int(name[5:] or 0) < torch.cuda.device_count()


def choose_device(name: str) -> torch.device:
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", name):
        raise UsageError(f"--device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not has_device(name):
        raise UsageError(f"torch sees {torch.cuda.device_count()} CUDA GPUs, so no {name}. Use --device cpu.")
    return torch.device("cuda", int(name[5:] or 0)) if name != "cpu" else torch.device("cpu")


class _Sizes(NamedTuple):
    """Numbers per member, or per step of one environment."""

    weights: int
    carried: int  # from step to step
    stored: int  # in the rollout
    learnt: int  # alive at once in a minibatch, forwards and backwards


def _sizes(config: Config, layout: Layout) -> _Sizes:
    """A user's own part counts as a built-in one. `benchmarks.footprint` compares this with real runs."""
    hidden, heads, seen = config.hidden_size, config.heads or 1, layout.observation_size
    actions = layout.continuous or sum(layout.choices)
    widths = Widths.of(config, layout)
    history, carried = widths.fed, widths.carried
    inputs = seen + widths.actions + history
    maps = [list(map(math.prod, Convolutions.shapes(image))) for image in layout.images]
    encoded = inputs + sum(sizes[-1] - sizes[0] for sizes in maps)
    name, span = split_span(config.core)
    core = parts.find("core", name if name in CORES else "lstm")
    weights, state, learnt = core.footprint(hidden, config.rollout_steps, **span)
    weights += hidden * (encoded + (1 + heads) * hidden + actions)
    if history and widths.observed > widths.in_window:  # random directions, a quarter as costly as weights
        weights += widths.observed * (widths.traced + widths.in_products + widths.in_window) // 4
    learnt += inputs + 3 * sum(sum(sizes[1:]) for sizes in maps) + 6 * actions + (4 + 4 * heads) * hidden
    learnt += 2 * (carried - history)
    # A bootstrap may be needed at every step, and copies the history several times.
    stored = inputs + 4 * carried + state + hidden + seen + 3 * actions + 25
    passed = history * config.shortcut
    weights, learnt, stored = weights + (1 + heads) * hidden * passed, learnt + 4 * passed, stored + passed
    if config.encoder == "skip":
        weights, learnt = weights + hidden * (encoded + 2 * hidden), learnt + 8 * hidden
    if config.lookahead and layout.choices:
        outcomes, rows, read = lookahead.Shape.of(layout, passed)
        weights, learnt = weights + (hidden + read) * outcomes * rows, learnt + read + 4 * outcomes * rows
        stored += (read + 2 * outcomes * rows) * config.expected_rewards
    for name, _ in map(split_number, config.aux):
        table = (1 + actions) * (1 + min(seen, prediction.WIDEST)) * (name in AUXILIARY)
        weights, learnt = weights + (hidden + passed) * table, learnt + 3 * table + 3 * seen
    for name, _ in map(split_number, config.cumulants):
        width = 1 if name == "reward" else min(seen, cumulants.WIDEST)
        weights, learnt = (
            weights + heads * hidden * (hidden + width),
            learnt + heads * (2 * hidden + 12 * width),
        )
        stored += 6 * heads * width
    stored += 2 * seen * bool(config.aux or config.cumulants)
    return _Sizes(weights, state + carried + actions + seen, stored, learnt)


def memory_needs(config: Config, layout: Layout, compiled: bool) -> dict[str, int]:
    """Bytes that a run needs beyond the program itself, by the flags that would lower them."""
    sizes, members = _sizes(config, layout), config.population
    rollouts = sizes.stored * config.steps_per_update + 8 * sizes.carried * config.num_envs
    minibatch = (
        4 * members * sizes.learnt * config.steps_per_update // min(config.minibatches, config.num_envs)
    )
    environments = 0 if compiled else config.num_envs * _GYM_ENV_BYTES
    return {
        # Weights, best weights and Adam's moments, and their copies for a replay's check or a file.
        "--hidden-size": members * (4 * 16 * sizes.weights + _MEMBER_BYTES),
        rollout_flags(config): members * (4 * rollouts + environments)
        + minibatch
        + min(minibatch, _RECORDING_BYTES),
        # Each pass's order of the environments, and the keys that it is sorted by.
        "--epochs or --num-envs": members * 16 * config.epochs * config.num_envs,
    }


def rollout_flags(config: Config) -> str:
    """What sets a rollout's size. It holds attention's cache for every step."""
    span = "the SPAN in --core attention:SPAN, " * (split_span(config.core)[0] == "attention")
    return f"{span}--num-envs or --rollout-steps"


def default_threads(config: Config, layout: Layout) -> int:
    """As many as the work can feed, up to torch's own choice."""
    # An update takes about as many multiply-adds for each weight as its minibatch has rows.
    work = (
        _sizes(config, layout).weights * config.steps_per_update // min(config.minibatches, config.num_envs)
    )
    sharing = _MOST_THREADS_PER_MEMBER if layout.images else work // _WORK_PER_THREAD
    return min(torch.get_num_threads(), max(config.population, min(sharing, _MOST_THREADS_PER_MEMBER)))


def available_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    process, limits = psutil.Process(), [psutil.virtual_memory().available]
    used = process.memory_info()
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path(path).read_text()) - used.rss)
    if hasattr(psutil, "RLIMIT_AS"):  # as `ulimit -v` and `ulimit -d` set them
        for kind, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            limit = process.rlimit(kind)[0]
            limits += [limit - taken] * (limit != psutil.RLIM_INFINITY)
    return max(min(limits), 0)


@contextmanager
def enough_memory(config: Config, layout: Layout, compiled: bool, device: torch.device) -> Iterator[None]:
    """Refuse a run that will not fit. If memory runs out in the block all the same, say what to lower."""
    needs = memory_needs(config, layout, compiled)
    need = sum(needs.values())
    cure = f"Lower {'--seeds, ' * (config.population > 1)}{max(needs, key=needs.__getitem__)}."
    try:
        if need > available_memory(device) / 10:
            gc.collect()  # an earlier run of this process holds its buffers until then
        if need > (free := available_memory(device)):
            raise TooLargeError(
                f"this run needs about {need / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free on {device}. "
                + cure
            )
        yield
    except (MemoryError, RuntimeError) as error:
        ours = isinstance(error, EnvError | RunError)
        if ours or not (isinstance(error, MemoryError) or re.search(_OUT_OF_MEMORY, str(error))):
            raise
        raise OutOfMemoryError(f"this run ran out of memory on {device}. {cure}") from None
