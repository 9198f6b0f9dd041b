"""Where a run's settings come from. Each layer is laid over the one before:

the defaults, the task's recipe, the agent, a preset, a config file, flags
"""

import dataclasses
from typing import Any

from .config import Config
from .fields import fields_of, require_known
from .paper import paper_settings
from .parts import with_full_paths
from .recipes import recipe_settings

Layer = dict[str, Any]

AGENTS: dict[str, Layer] = {
    "ld": {},
    "rnn": {"heads": 1},
    "memoryless": {
        "heads": 1,
        "core": "dense",
        "previous_action": False,  # even an action can carry a bit
        "traces": (),
        "window": 0,
        "shortcut": False,
        "expected_rewards": False,  # a lookahead with no memory cannot tell what earlier actions did
    },
}


def make_config(given: Layer, inherited: Layer | None = None) -> Config:
    """`given` is the file and the flags. A study that grows has `inherited` what its first jobs had."""
    asked = Config(**given)
    recipe = recipe_settings(asked) | (inherited or {})
    preset = paper_settings(asked, given) if asked.preset else {}
    return with_full_paths(Config(**recipe | AGENTS[asked.agent] | preset | given))


def overlay(file: Layer, flags: Layer) -> Layer:
    """Flags over a file. Another agent brings all that makes it, and other λs bring their own heads."""
    decided = {"heads"} if "lambdas" in flags and file.get("heads") != 1 else set()
    before, now = file.get("agent"), flags.get("agent")
    if before != now and all(isinstance(each, str) and each in AGENTS for each in (before, now)):
        decided |= {"ld_weight", *AGENTS[file["agent"]], *AGENTS[flags["agent"]]}
    return {name: value for name, value in file.items() if name not in decided} | flags


def split(settings: Layer, *kinds: type) -> list[Layer]:
    """The settings that belong to each of these classes."""
    require_known(settings, *kinds)
    return [{name: settings[name] for name in settings if name in fields_of(kind)} for kind in kinds]


def contradictions(stored: Config, given: Layer) -> list[str]:
    """The names of the given settings that differ from a run's."""
    asked = with_full_paths(dataclasses.replace(stored, **given))
    return [name for name in given if getattr(asked, name) != getattr(stored, name)]
