"""What a search may try: for each setting a list of choices, or a range with `low`, `high` and `scale`."""

import json
import math
from dataclasses import dataclass
from typing import Any, Literal

from lambda_discrepancy.envs.errors import UsageError

from ..settings.chain import Layer
from ..settings.config import Config, label
from ..settings.variation import flat, read_axes

Space = dict[str, Any]
SCALES = ("linear", "log", "horizon")  # the last is the logarithm of 1/(1 − x)


@dataclass
class Trial:
    number: int
    settings: Layer
    params: dict[str, Any]  # the same, as Optuna drew them
    state: Literal["waiting", "pruned", "promoted", "complete", "diverged"] = "waiting"
    score: float = 0.0  # of its last run that did not diverge

    @property
    def label(self) -> str:
        return " ".join(label(name, value) for name, value in self.settings.items())


def default_space(config: Config) -> Space:
    """Around the config's own values, in settings that members of a population need not share."""
    gamma = config.gamma if config.train_gamma is None else config.train_gamma
    space = {"lr": _around(config.lr, 5), "entropy_coef": _around(config.entropy_coef, 10)}
    space |= {"gae_lambda": _horizons(config.gae_lambda, 8), "train_gamma": _horizons(gamma or 0, 10)}
    if config.heads != 1:
        space["ld_weight"] = {"low": 0.0, "high": min(2 * config.ld_weight, 1) or 0.5}
    return {name: each for name, each in space.items() if each["low"] < each["high"]}


def _around(value: float, factor: float) -> dict[str, Any]:
    return {"low": _rounded(value / factor), "high": _rounded(value * factor), "scale": "log"}


def _horizons(value: float, factor: float) -> dict[str, Any]:
    gap = max(1 - value, 1e-3)
    return {
        "low": max(_short_of_one(gap * factor), 0.0),
        "high": _short_of_one(gap / factor),
        "scale": "horizon",
    }


def _rounded(value: float) -> float:
    """To as many digits as make a difference, since values become the names of folders."""
    return float(f"{value:.3g}")


def _short_of_one(gap: float) -> float:
    return round(1 - _rounded(gap), 12)


def checked_space(space: Any) -> Space:
    """In the plain form in which it is stored."""
    if not isinstance(space, dict) or not space:
        raise UsageError("the space needs one or more settings to search, as in lr = [1e-3, 3e-3].")
    return json.loads(json.dumps(dict(_checked_entry(name, each) for name, each in flat(space).items())))


def _checked_entry(typed: str, entry: Any) -> tuple[str, Any]:
    is_range = isinstance(entry, dict) and entry.keys() - {"scale"} == {"low", "high"}
    if not (is_range or isinstance(entry, list)):
        raise UsageError(f"{typed} needs a list of choices, or a range with low, high and any scale.")
    ((name, values),) = read_axes({typed: [entry["low"], entry["high"]] if is_range else entry}).items()
    if name in ("env", "total_steps"):
        raise UsageError(f"{name} must be the same for all trials.")
    if not is_range:
        return name, values
    (low, high), scale = values, entry.get("scale", "linear")
    if not {type(low), type(high)} <= {int, float} or low > high:
        raise UsageError(f"{name} needs a list of choices, or two numbers with low below high.")
    if scale not in SCALES or (scale == "log" and low <= 0) or (scale == "horizon" and high >= 1):
        raise UsageError(
            f"the scale of {name} must be linear, log above 0 or horizon below 1, not {scale!r}."
        )
    return name, {"low": low, "high": high, "scale": scale}


def propose(space: Space, earlier: list[Trial], count: int, seed: int) -> list[Trial]:
    """The next trials, from Optuna's TPE. It keeps nothing between rounds, and is told every result anew."""
    import optuna  # late, as it is an extra

    distributions = {name: _distribution(optuna.distributions, entry) for name, entry in space.items()}
    # A constant liar keeps the trials of one round apart.
    sampler = optuna.samplers.TPESampler(seed=(seed * 10**6 + len(earlier)) % 2**32, constant_liar=True)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    optuna.logging.set_verbosity(verbosity)
    for trial in earlier:
        # Complete trials rank first, then the pruned by their short runs, and those that diverged last.
        short = -math.inf if trial.state == "diverged" else trial.score
        pruned: dict[str, Any] = {"state": optuna.trial.TrialState.PRUNED, "intermediate_values": {0: short}}
        outcome = {"value": trial.score} if trial.state == "complete" else pruned
        study.add_trial(optuna.create_trial(params=trial.params, distributions=distributions, **outcome))
    drawn = [study.ask(distributions).params for _ in range(count)]
    return [
        Trial(number, {name: _value(space[name], params[name]) for name in space}, params)
        for number, params in enumerate(drawn, len(earlier) + 1)
    ]


def _distribution(kinds: Any, entry: Any) -> Any:
    if isinstance(entry, list):  # by index, as Optuna's choices cannot be lists
        return kinds.CategoricalDistribution(range(len(entry)))
    if entry["scale"] == "horizon":
        return kinds.FloatDistribution(1 - entry["high"], 1 - entry["low"], log=True)
    whole = isinstance(entry["low"], int) and isinstance(entry["high"], int)
    kind = kinds.IntDistribution if whole else kinds.FloatDistribution
    return kind(entry["low"], entry["high"], log=entry["scale"] == "log")


def _value(entry: Any, drawn: Any) -> Any:
    if isinstance(drawn, int):
        return entry[drawn] if isinstance(entry, list) else drawn
    value = _short_of_one(drawn) if entry["scale"] == "horizon" else _rounded(drawn)
    return min(max(value, entry["low"]), entry["high"])
