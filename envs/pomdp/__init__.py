"""Tabular POMDPs, and a reader for Cassandra's .POMDP format. Needs only NumPy."""

from envs.pomdp.files import is_pomdp_path as is_pomdp_path
from envs.pomdp.files import read_pomdp
from envs.pomdp.files import read_text as read_text
from envs.pomdp.model import POMDP
from envs.pomdp.parser import parse_pomdp

__all__ = ["POMDP", "parse_pomdp", "read_pomdp"]
