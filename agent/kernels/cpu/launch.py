"""Compiles a Python function into a kernel, and shares its jobs among the threads."""

import ctypes
import hashlib
import struct
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from torch import Tensor

from lambda_discrepancy.envs.compile_cache import compile_cached

from ..arguments import word
from ..replay.recording import Launch, note
from ..threads import OPEN, QUEUE, QUEUES, SCRATCH, SCRATCH_BYTES, SLEEP, THREADS, YIELD, pool
from .simd import INT64, LANES, Word, Words, as_words, helper, instruction, signature_of

MAX_ARGUMENTS = 21
# Multiply-adds below which sharing a launch costs more than it saves.
PARALLEL_WORK = 200_000
JOBS_PER_THREAD = 4
# An idle thread polls this many times, then yields between polls, and at last sleeps between them.
SPINS, PATIENCE, NAP_MICROSECONDS = 5000, 3000, 200

# A launch is an array of 64-bit words: these three, then the kernel's arguments.
JOBS, SHARED, FUNCTION, HEADER = range(4)
WORDS = HEADER + MAX_ARGUMENTS
# A thread's queue: its share of the jobs, their launch, and how many it has ever done.
SPAN, LAUNCH, DONE = range(3)
# A span is one word: its first job, plus this unit times the job after its last.
END_BITS = 32
END_UNIT = 2**END_BITS

# numba watches only a kernel's own file, but compiles in helpers and constants from these too.
_HELPERS = ("launch.py", "simd.py", "matrix.py", "exponential.py", "../scan.py", "../threads.py")
_DIGEST = hashlib.sha256(b"".join((Path(__file__).parent / name).read_bytes() for name in _HELPERS))


def _compile(function: Callable[..., None], **options: Any) -> Any:
    function.__qualname__ += f"_{_DIGEST.hexdigest()[:16]}"  # which names the cache's files
    jit = partial(numba.cfunc, signature_of(function))
    return compile_cached(jit, function, error_model="numpy", **options)


@instruction
def _atomic_add(builder: Any, pointer: Words, amount: Word) -> Word:
    return builder.atomic_rmw("add", pointer, amount, "seq_cst")


@instruction
def _atomic_write(builder: Any, pointer: Words, value: Word) -> Word:
    return builder.atomic_rmw("xchg", pointer, value, "seq_cst")


@instruction
def _atomic_read(builder: Any, pointer: Words) -> Word:
    return builder.load_atomic(pointer, "seq_cst", 8)


@instruction
def call(builder: Any, function: Word, first: Word, second: Word, rest: Words) -> None:
    # Every 64-bit C convention passes pointers as it does integers, and lets a callee ignore extra ones.
    more = [builder.load(builder.gep(rest, [INT64(index)])) for index in range(MAX_ARGUMENTS)]
    kind = ir.FunctionType(ir.VoidType(), [INT64] * (2 + MAX_ARGUMENTS))
    builder.call(builder.inttoptr(function, kind.as_pointer()), [first, second, *more])


@helper
def _take_job(control: Words, thread: int, owner: int) -> bool:
    """A thread takes jobs from the front of its own queue, and steals from the back of others'."""
    queue = control + QUEUES + owner * QUEUE
    span = _atomic_read(queue + SPAN)
    if span % END_UNIT >= span >> END_BITS:
        return False
    span = _atomic_add(queue + SPAN, 1 if owner == thread else -END_UNIT)
    if span % END_UNIT >= span >> END_BITS:
        return False
    launch, scratch = as_words(queue[LAUNCH]), control[SCRATCH] + thread * control[SCRATCH_BYTES]
    job = span % END_UNIT if owner == thread else (span >> END_BITS) - 1
    call(launch[FUNCTION], job, scratch, launch + HEADER)
    _atomic_add(control + QUEUES + thread * QUEUE + DONE, 1)
    return True


@helper
def _work(control: Words, thread: int) -> None:
    for turn in range(control[THREADS]):
        while _take_job(control, thread, (thread + turn) % control[THREADS]):
            pass


@helper
def _jobs_done(control: Words) -> int:
    done = 0
    for thread in range(control[THREADS]):
        done += _atomic_read(control + QUEUES + thread * QUEUE + DONE)
    return done


@helper
def _wait(control: Words, polls: int) -> None:
    if polls > SPINS:
        call(control[YIELD if polls < SPINS + PATIENCE else SLEEP], NAP_MICROSECONDS, 0, control)


@_compile
def _serve(control: Words, thread: int) -> None:
    polls = 0
    while _atomic_read(control + OPEN):
        polls = 0 if _take_job(control, thread, thread) else polls + 1
        if polls:
            _wait(control, polls)
        else:
            _work(control, thread)


@_compile
def _run(control: Words, launches: int, count: int) -> None:
    """The caller waits only for jobs that others have begun, so a busy machine cannot stall it for long.

    A thread gets the same part of every launch, so that what it reads is mostly in its own cache.
    """
    threads, goal = control[THREADS], _jobs_done(control)
    for address in range(launches, launches + 8 * WORDS * count, 8 * WORDS):
        launch = as_words(address)
        jobs = launch[JOBS]
        if not (launch[SHARED] and control[OPEN]):
            for job in range(jobs):
                call(launch[FUNCTION], job, control[SCRATCH], launch + HEADER)
            continue
        for thread in range(threads - 1, -1, -1):
            queue = control + QUEUES + thread * QUEUE
            first, end = -(-thread * jobs // threads), -(-(thread + 1) * jobs // threads)
            queue[LAUNCH] = address
            _atomic_write(queue + SPAN, first + end * END_UNIT)
        _work(control, 0)
        goal, polls = goal + jobs, 0
        while _jobs_done(control) < goal:
            polls = min(polls + 1, SPINS + 1)
            _wait(control, polls)


_run_launches = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(_run.address)
_serve_launches = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(_serve.address)


def threads_for(work: int) -> int:
    """How many threads `work` multiply-adds deserve."""
    return 1 if work < PARALLEL_WORK else min(pool.size, 2 * work // PARALLEL_WORK)


def jobs_for(threads: int) -> int:
    """Enough that a thread on a faster or freer core can take over some of another's."""
    return 1 if threads == 1 else JOBS_PER_THREAD * threads


class Kernel:
    """Decorates `function(job, scratch, *arguments)`, whose annotations are `int` or `simd`'s pointers.

    Jobs must not depend on each other. They go member by member, and touch only their member's data.
    """

    def __init__(self, function: Callable[..., None], **options: Any) -> None:
        self.compiled = _compile(function, **options)

    def launch(
        self, jobs: int, threads: int, scratch_floats: int, *arguments: Any, alive: Any = None
    ) -> None:
        """Runs jobs 0 to `jobs` − 1. Each thread has its own uninitialised, aligned scratch memory."""
        words = tuple(map(word, arguments))
        numbers = tuple(place for place, each in enumerate(arguments) if not isinstance(each, Tensor))
        launch = Launch(self.compiled.address, jobs, threads, scratch_floats, words, alive, numbers)
        note(launch)
        Launches([launch])()


class Launches:
    """Runs launches one after another, in a single call. The threads share each launch's jobs."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        self.table, self.count = (ctypes.c_int64 * (WORDS * len(launches)))(), len(launches)
        self.scratch_floats, self.alive = 0, [launch.alive for launch in launches]
        for index, (function, jobs, threads, scratch, arguments, *_) in enumerate(launches):
            words = (jobs, threads > 1 and jobs > 1, function, *arguments)
            struct.pack_into(f"{len(words)}q", self.table, 8 * WORDS * index, *words)
            self.scratch_floats = max(self.scratch_floats, scratch + -scratch % LANES)

    def __call__(self) -> None:
        _run_launches(pool.ready(4 * self.scratch_floats, _serve_launches), self.table, self.count)
