"""Partially observable tasks, and wrappers that hide state. Importing this registers their ids."""

from envs.tasks import register_tasks
from envs.wrappers import register_masked_ids

register_tasks()
register_masked_ids()
