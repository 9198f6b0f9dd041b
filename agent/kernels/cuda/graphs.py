"""Captures a function's launches as a CUDA graph."""

import gc
from collections.abc import Callable
from functools import cache
from typing import Any

import torch


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def capture(function: Callable[[], Any]) -> tuple[Any, Callable[..., None]]:
    """The function's outputs, and a call that computes them again in place, any number of times."""
    main, side = torch.cuda.current_stream(), _side_stream(torch.cuda.current_device())
    graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
    # Freeing an earlier run's graph in the middle of a capture would spoil it.
    gc.disable()
    torch.cuda.empty_cache()  # one stream cannot use the memory cached for another
    side.wait_stream(main)
    try:
        # A failed capture does not put the stream back, but this outer context does.
        with torch.cuda.stream(side):
            # Libraries set themselves up on a stream's first use, which a capture does not allow.
            function()
            # Each graph gets cuBLAS workspaces of its own, as in torch.compile. Torch 2.13 frees a stream's
            # along with any graph captured on it, such as an earlier run's, while others still use them.
            torch._C._cuda_clearCublasWorkspaces()
            # Other threads of the caller's program may go on using CUDA.
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                outputs = function()
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if collecting:
            gc.enable()
        main.wait_stream(side)

    def replay(times: int = 1, alive: object = function) -> None:  # which owns memory that the graph uses
        for _ in range(times):
            graph.replay()

    return outputs, replay
