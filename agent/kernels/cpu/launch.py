"""Compiles a Python function into a kernel, and shares its jobs among the threads."""

import ctypes
import hashlib
import inspect
import struct
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numba
from llvmlite import ir
from numba import types

from lambda_discrepancy.envs.compile_cache import compile_cached

from ..replay.recording import Launch, note
from ..threads import DESK, DESKS, OPEN, SCRATCH, SCRATCH_BYTES, SLEEP, THREADS, YIELD, pool
from .simd import LANES, Words, as_words, helper, intrinsic

MAX_ARGUMENTS = 21
# Multiply-adds below which sharing a launch costs more than it saves.
PARALLEL_WORK = 200_000
JOBS_PER_THREAD = 4
# An idle thread looks this many times, then gives way between looks, and at last sleeps between them.
SPINS, PATIENCE, NAP_MICROSECONDS = 5000, 3000, 200

# A launch is an array of 64-bit words: these three, then the kernel's arguments.
JOBS, SHARED, FUNCTION, HEADER = range(4)
WORDS = HEADER + MAX_ARGUMENTS
# On a thread's desk: its share of the jobs, their launch, and how many it has ever done.
SPAN, LAUNCH, DONE = range(3)
# A span is one word: its first job, plus this unit times the job after its last.
END_BITS = 32
END_UNIT = 2**END_BITS

# numba watches only a kernel's own file, but compiles in helpers and constants from these too.
_HELPERS = ("launch.py", "simd.py", "matrix.py", "exponential.py", "../scan.py", "../threads.py")
_DIGEST = hashlib.sha256(b"".join((Path(__file__).parent / name).read_bytes() for name in _HELPERS))


def _compile(function: Callable[..., None], **options: Any) -> Any:
    function.__qualname__ += f"_{_DIGEST.hexdigest()[:16]}"  # which names the cache's files
    annotations = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
    signature = types.void(*(types.int64 if each is int else get_args(each)[1] for each in annotations))
    return compile_cached(partial(numba.cfunc, signature), function, error_model="numpy", **options)


@intrinsic
def _atomic_add(typing: Any, word: Any, amount: Any) -> Any:
    return types.int64(word, types.int64), lambda context, builder, signature, values: builder.atomic_rmw(
        "add", *values, "seq_cst"
    )


@intrinsic
def _atomic_write(typing: Any, word: Any, value: Any) -> Any:
    return types.int64(word, types.int64), lambda context, builder, signature, values: builder.atomic_rmw(
        "xchg", *values, "seq_cst"
    )


@intrinsic
def _atomic_read(typing: Any, word: Any) -> Any:
    return types.int64(word), lambda context, builder, signature, values: builder.load_atomic(
        values[0], "seq_cst", 8
    )


@intrinsic
def call(typing: Any, function: Any, first: Any, second: Any, rest: Any) -> Any:
    # Every 64-bit C convention passes pointers as it does integers, and lets a callee ignore extra ones.
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        word = ir.IntType(64)
        more = [builder.load(builder.gep(values[3], [word(index)])) for index in range(MAX_ARGUMENTS)]
        kind = ir.FunctionType(ir.VoidType(), [word] * (2 + MAX_ARGUMENTS))
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), [*values[1:3], *more])

    return types.void(types.int64, types.int64, types.int64, rest), emit


@helper
def _take_job(board: Words, thread: int, owner: int) -> bool:
    """A thread takes its own share of the jobs from the front, and then others' from the back."""
    desk = board + DESKS + owner * DESK
    span = _atomic_read(desk + SPAN)
    if span % END_UNIT >= span >> END_BITS:
        return False
    span = _atomic_add(desk + SPAN, 1 if owner == thread else -END_UNIT)
    if span % END_UNIT >= span >> END_BITS:
        return False
    launch, scratch = as_words(desk[LAUNCH]), board[SCRATCH] + thread * board[SCRATCH_BYTES]
    job = span % END_UNIT if owner == thread else (span >> END_BITS) - 1
    call(launch[FUNCTION], job, scratch, launch + HEADER)
    _atomic_add(board + DESKS + thread * DESK + DONE, 1)
    return True


@helper
def _work(board: Words, thread: int) -> None:
    for turn in range(board[THREADS]):
        while _take_job(board, thread, (thread + turn) % board[THREADS]):
            pass


@helper
def _jobs_done(board: Words) -> int:
    done = 0
    for thread in range(board[THREADS]):
        done += _atomic_read(board + DESKS + thread * DESK + DONE)
    return done


@helper
def _wait(board: Words, looks: int) -> None:
    if looks > SPINS:
        call(board[YIELD if looks < SPINS + PATIENCE else SLEEP], NAP_MICROSECONDS, 0, board)


@_compile
def _serve(board: Words, thread: int) -> None:
    looks = 0
    while _atomic_read(board + OPEN):
        looks = 0 if _take_job(board, thread, thread) else looks + 1
        if looks:
            _wait(board, looks)
        else:
            _work(board, thread)


@_compile
def _run(board: Words, launches: int, count: int) -> None:
    """The caller waits only for jobs that others have begun, so a busy machine cannot stall it for long.

    A thread gets the same part of every launch, so that what it reads is mostly in its own cache.
    """
    threads, goal = board[THREADS], _jobs_done(board)
    for address in range(launches, launches + 8 * WORDS * count, 8 * WORDS):
        launch = as_words(address)
        jobs = launch[JOBS]
        if not (launch[SHARED] and board[OPEN]):
            for job in range(jobs):
                call(launch[FUNCTION], job, board[SCRATCH], launch + HEADER)
            continue
        for thread in range(threads - 1, -1, -1):
            desk = board + DESKS + thread * DESK
            first, end = -(-thread * jobs // threads), -(-(thread + 1) * jobs // threads)
            desk[LAUNCH] = address
            _atomic_write(desk + SPAN, first + end * END_UNIT)
        _work(board, 0)
        goal, looks = goal + jobs, 0
        while _jobs_done(board) < goal:
            looks = min(looks + 1, SPINS + 1)
            _wait(board, looks)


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
        arguments = list(inspect.signature(function).parameters.values())[2:]
        self.numbers = tuple(place for place, each in enumerate(arguments) if each.annotation is int)

    def launch(
        self, jobs: int, threads: int, scratch_floats: int, *arguments: int, alive: Any = None
    ) -> None:
        """Runs jobs 0 to `jobs` − 1. Each thread has its own uninitialised, aligned scratch memory."""
        launch = Launch(self.compiled.address, jobs, threads, scratch_floats, arguments, alive, self.numbers)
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
