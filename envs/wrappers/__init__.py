"""Gymnasium wrappers that hide state, the `--wrap` specs that name them, and ready-made masked tasks."""

from envs.wrappers.entries import HideEntries, KeepEntries
from envs.wrappers.motion import PositionsOnly, VelocitiesOnly, register_masked_ids
from envs.wrappers.sensors import CopyObservation, Delay, Flicker, GaussianNoise
from envs.wrappers.specs import WRAP_HELP, apply_wraps

__all__ = [
    "WRAP_HELP",
    "CopyObservation",
    "Delay",
    "Flicker",
    "GaussianNoise",
    "HideEntries",
    "KeepEntries",
    "PositionsOnly",
    "VelocitiesOnly",
    "apply_wraps",
    "register_masked_ids",
]
