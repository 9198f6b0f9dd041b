"""Runs `CudaBatch` under numba's simulator, with CPU tensors standing in for the GPU's.

The simulator must be chosen before numba is imported, so test_cuda.py starts this as a process.
"""

from types import SimpleNamespace

import torch
from numba import cuda

import lambda_discrepancy.envs.tasks.cuda as module
from lambda_discrepancy.envs.tasks.selection import check_against_cpu
from tests.envs.tasks.support import CPU, build

streams = []
cuda.select_device = lambda index: None
cuda.as_cuda_array = lambda tensor, sync: tensor.numpy()
cuda.external_stream = streams.append
torch.cuda.current_stream = lambda device: SimpleNamespace(cuda_stream=1234)
# The simulator runs plain Python, and lends thread indices only to the functions that it has wrapped.
module._offer_to_cuda = lambda function: None
module._own_slot = cuda.jit(device=True)(module._own_slot)
module._THREADS = 2

# The launch is the same for every task, and each task's own rules are checked as PTX.
task = build("tiger.POMDP", max_steps=5)
check_against_cpu(module.CudaBatch(task, 1, 3, CPU), task, steps=12)
print(*streams)
