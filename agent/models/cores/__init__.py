"""Memories. docs/extending.md has their contract, and `settings.parts.CORES` their names.

For the estimate of a run's memory, a core's `footprint` counts its weights, its state, and the numbers that
learning keeps of each step.
"""
