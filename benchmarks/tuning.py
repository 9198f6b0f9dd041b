"""What `--tune` costs and gains: `python -m benchmarks.tuning`. It skips the rows that are stored.

`time` is the wall time of a search on two cores, so let nothing else run. Each other row sets the search
beside the defaults and a plain Optuna loop with as much CPU time, on seeds that neither search saw.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import optuna

import lambda_discrepancy as ld
from benchmarks import stored
from lambda_discrepancy.agent.cli.tables import estimate, table
from lambda_discrepancy.agent.settings.chain import make_config
from lambda_discrepancy.agent.study import statistics

Result = dict[str, Any]
TIMED = "tmaze_10"
TASKS = ("tmaze_15", "pocman", "rocksample_5_5")
ROWS = ("time", *TASKS)
FIRST_FRESH_SEED = 100
ONE_CORE: dict[str, Any] = {"device": "cpu", "threads": 1, "quiet": True}


def time_search(trials: int, steps: int) -> Result:
    """From the command's launch to its end."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(Path(__file__).parents[1] / "train.py"), "--run-dir", folder]
        command += f"--env {TIMED} --tune {trials} --total-steps {steps} --jobs 2 --device cpu".split()
        before = os.times()
        subprocess.run(command, check=True)
        after = os.times()
    used = after.children_user + after.children_system - before.children_user - before.children_system
    return {"wall_seconds": round(after.elapsed - before.elapsed), "cpu_seconds": round(used)}


def plain_loop(env: str, steps: int, space: dict[str, Any], seconds: float) -> tuple[Result, int]:
    """TPE over whole runs, in the same ranges and with the same score. Returns the best, and the count."""

    def objective(trial: optuna.Trial) -> float:
        settings = {name: _suggest(trial, name, **entry) for name, entry in space.items()}
        trial.set_user_attr("settings", settings)
        return returns(env, settings, steps, 0, 1)[0]

    search = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    began = time.process_time()
    while time.process_time() - began < seconds:
        search.optimize(objective, n_trials=1, catch=ld.RunError)
    return search.best_trial.user_attrs["settings"], len(search.trials)


def _suggest(trial: optuna.Trial, name: str, low: float, high: float, scale: str) -> float:
    if scale == "horizon":
        return 1 - trial.suggest_float(name, 1 - high, 1 - low, log=True)
    return trial.suggest_float(name, low, high, log=scale == "log")


def returns(env: str, settings: Result, steps: int, seed: int, seeds: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        ld.train(env, **settings, total_steps=steps, seed=seed, seeds=seeds, run_dir=folder, **ONE_CORE)
        return [member["mean_return"] for member in ld.evaluate(folder, device="cpu")["members"]]


def compare(env: str, trials: int, steps: int, seeds: int) -> Result:
    returns(env, {}, 1, 0, 1)  # so that neither search pays for loading the kernels
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        tuned = ld.tune(env, trials, total_steps=steps, run_dir=folder, jobs=1, **ONE_CORE)
        seconds = time.process_time() - began
        space = json.loads(Path(folder, "search.json").read_text())["space"]
    plain, count = plain_loop(env, steps, space, seconds)
    fresh = partial(returns, env, steps=steps, seed=FIRST_FRESH_SEED, seeds=seeds)
    scores = {"defaults": fresh({}), "plain loop": fresh(plain)}
    scores["--tune"] = fresh(tuned.best) if tuned.best else scores["defaults"]
    chosen = {"--tune": tuned.best, "plain loop": plain}
    return {"cpu_seconds": round(seconds), "plain_trials": count, "chosen": chosen, "returns": scores}


def report(result: Result) -> str:
    asked = result["asked"]
    title = (
        f"{asked['defaults']['env']}, {asked['trials']} trials of {asked['defaults']['total_steps']:,} steps"
    )
    if result["row"] == "time":
        return f"{title}: {result['wall_seconds']} s on two cores, and {result['cpu_seconds']} s of CPU time"
    scores = {name: np.array(each) for name, each in result["returns"].items()}
    rows = []
    for name in ("defaults", "--tune", "plain loop"):
        own, gain = statistics.describe(scores[name]), statistics.contrast(scores[name], scores["defaults"])
        chosen = " ".join(f"{key}={value:.3g}" for key, value in result["chosen"].get(name, {}).items())
        gained = estimate(gain["difference"], gain["difference_interval"]) if chosen else ""
        rows.append([name, estimate(own["mean"], own["mean_interval"]), gained, chosen or "the defaults"])
    title += f": {result['cpu_seconds']} s of CPU time, or {result['plain_trials']} trials of the plain loop"
    header = ["", f"return on {asked['seeds']} fresh seeds", "gain", "settings"]
    return f"{title}\n{table(header, rows, '<<<<')}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=ROWS, help="`time` or environments (default: %(default)s)")
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--steps", type=int, help="of a trial (default: 300,000 for `time`, else 40,000)")
    parser.add_argument("--seeds", type=int, default=10, help="fresh ones for each set of settings")
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results" / "tuning.jsonl")
    parser.add_argument("--show", action="store_true", help="print what is stored, and train nothing")
    flags = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for row in flags.rows:
        env, steps = (TIMED, flags.steps or 300_000) if row == "time" else (row, flags.steps or 40_000)
        measure: Callable[[], Result] = partial(compare, env, flags.trials, steps, flags.seeds)
        if row == "time":
            measure = partial(time_search, flags.trials, steps)
        # A stored row counts only while its settings are today's.
        defaults = json.loads(json.dumps(vars(make_config({"env": env, "total_steps": steps}))))
        asked = {"trials": flags.trials, "seeds": flags.seeds, "defaults": defaults}
        results = stored.load(flags.results)
        if not flags.show and results.get(row, {}).get("asked") != asked:
            order = list(dict.fromkeys([*ROWS, *results, row]))
            stored.store(flags.results, {"row": row, **measure(), "asked": asked}, order)
        if result := stored.load(flags.results).get(row):
            print(report(result), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
