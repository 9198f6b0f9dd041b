"""The next trials, from Optuna's TPE. Optuna keeps nothing between rounds: it is told every result anew."""

import math
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from .record import Trial
from .space import Space, complement, rounded


def propose(space: Space, earlier: list[Trial], count: int, seed: int) -> list[Trial]:
    distributions = {name: _distribution(entry) for name, entry in space.items()}
    # A constant liar keeps the trials of one round apart.
    sampler = optuna.samplers.TPESampler(seed=(seed * 10**6 + len(earlier)) % 2**32, constant_liar=True)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    optuna.logging.set_verbosity(verbosity)
    for trial in earlier:
        # Complete trials rank first, then the pruned by their short runs, and those that diverged last.
        short = -math.inf if trial.state == "diverged" else trial.short_score
        outcome: dict[str, Any] = {"state": TrialState.PRUNED, "intermediate_values": {0: short}}
        if trial.state == "complete":
            outcome = {"value": trial.score}
        study.add_trial(create_trial(params=trial.params, distributions=distributions, **outcome))
    trials = []
    for number in range(len(earlier) + 1, len(earlier) + count + 1):
        params = study.ask(distributions).params
        trials.append(Trial(number, {name: _value(space[name], params[name]) for name in space}, params))
    return trials


def _distribution(entry: Any) -> BaseDistribution:
    if isinstance(entry, list):  # by index, as Optuna's choices cannot be lists
        return CategoricalDistribution(range(len(entry)))
    if entry["scale"] == "horizon":
        return FloatDistribution(1 - entry["high"], 1 - entry["low"], log=True)
    whole = isinstance(entry["low"], int) and isinstance(entry["high"], int)
    kind = IntDistribution if whole else FloatDistribution
    return kind(entry["low"], entry["high"], log=entry["scale"] == "log")


def _value(entry: Any, drawn: Any) -> Any:
    if isinstance(entry, list):
        return entry[drawn]
    if isinstance(drawn, int):
        return drawn
    value = complement(rounded(drawn)) if entry["scale"] == "horizon" else rounded(drawn)
    return min(max(value, entry["low"]), entry["high"])
