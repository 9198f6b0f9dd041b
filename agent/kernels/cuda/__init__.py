"""CUDA kernels: C++ sources that NVRTC compiles on first use, and the code that launches them."""
