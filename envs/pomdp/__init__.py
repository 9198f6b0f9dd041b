"""Tabular POMDPs, and a reader for Cassandra's .POMDP format. Needs only NumPy."""

from envs.pomdp.files import is_pomdp_path, read_pomdp, read_text
from envs.pomdp.model import POMDP
from envs.pomdp.parser import parse_pomdp

__all__ = ["POMDP", "is_pomdp_path", "parse_pomdp", "read_pomdp", "read_text"]
