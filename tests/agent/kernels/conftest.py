import functools

import pytest
import torch

from lambda_discrepancy.agent.kernels import select_kernels
from tests.agent.kernels.host import host_kernels, needs_linux

ON_HOST = [pytest.param(name, marks=needs_linux) for name in ("host-rising", "host-falling")]
COMPILED = ["cpu", *ON_HOST, pytest.param("cuda", marks=pytest.mark.gpu)]


class Backend:
    """One implementation of the kernels. Its methods take and return CPU tensors."""

    def __init__(self, name):
        self.name, self.device = name, torch.device("cuda" if name == "cuda" else "cpu")

    @functools.cached_property
    def kernels(self):
        if self.name.startswith("host"):
            return host_kernels(self.name == "host-falling")
        return select_kernels(self.device, "reference" if self.name == "reference" else "compiled")

    def kernel(self, name):
        return getattr(self.kernels, name)

    def _moved(self, tensor):
        """On the device with the same strides, which `to` does not keep."""
        if self.device.type == "cpu":
            return tensor
        moved = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=self.device)
        return moved.copy_(tensor)

    def lambda_returns(self, *tensors):
        return [result.cpu() for result in self.kernel("lambda_returns")(*map(self._moved, tensors))]

    def gru_scan(self, *tensors):
        return self.kernel("gru_scan")(*map(self._moved, tensors)).cpu()


@pytest.fixture(scope="session", params=["reference", *COMPILED])
def backend(request):
    return Backend(request.param)


@pytest.fixture(scope="session", params=COMPILED)
def compiled(request):
    return Backend(request.param)


@pytest.fixture(scope="session", params=["cpu", *ON_HOST])
def fused(request):
    """Compiled kernels that take CPU tensors."""
    return Backend(request.param).kernels
