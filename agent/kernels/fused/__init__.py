"""What the CPU's and the GPU's versions of a piece share: checks, allocation and the link to autograd."""
