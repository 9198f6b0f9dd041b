"""CPU kernels, compiled by numba for the processor at hand and cached on disk."""
