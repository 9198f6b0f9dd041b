"""Measure the sampled test's false alarms and its power.

    python -m benchmarks.sampled_test FOLDER_WITH_THE_POMDP_FILES

Seeds below 1,000 served to develop the test, and the cases in HELD_OUT did not. The folder holds the .POMDP
files of Allen et al. (2024). MuJoCo needs the `mujoco` extra. The results of cases that are not run are kept.
"""

import json
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from scipy.stats import binomtest

import lambda_discrepancy as ld
from benchmarks.stored import store
from lambda_discrepancy.agent.cli.common import Parser, short_errors
from lambda_discrepancy.agent.detection.sampled import examine
from lambda_discrepancy.envs.sources import source_for


class Case(NamedTuple):
    env: str
    wraps: tuple[str, ...] = ()
    kwargs: dict[str, Any] | None = None
    steps: int | None = None
    aliased: tuple[str, ...] = ()  # of finite observations, those that several states show
    training: dict[str, Any] | None = None  # of agents whose memory is tested, one for each seed


OURS = "benchmarks.hidden_state_tasks:"
CONTROL = {"CartPole": "CartPole-v1", "Pendulum": "Pendulum-v1", "Acrobot": "Acrobot-v1"}
SMALL = {"hidden_size": 32, "num_envs": 64, "rollout_steps": 16, "lr": 0.005, "kernels": "reference"}
HELD_OUT = {
    "Walker2d": Case("Walker2d-v5"),
    "Reacher": Case("Reacher-v5"),
    "MountainCarContinuous": Case("MountainCarContinuous-v0"),
    "two-motors": Case(OURS + "TwoMotors", ("limit:200",)),
    "two-motors+hide:motor": Case(OURS + "TwoMotors", ("hide:motor",)),
    "MountainCar+positions": Case("MountainCar-v0", ("positions",)),
    "CartPole+noise:0.05": Case("CartPole-v1", ("noise:0.05",)),
}
CASES = {
    **{name: Case(env) for name, env in CONTROL.items()},
    "MountainCar": Case("MountainCar-v0"),
    "Hopper": Case("Hopper-v5"),
    "linear": Case(OURS + "Linear"),
    "heavy-tails": Case(OURS + "Linear", kwargs={"tails": 1}),
    **{
        f"{name}+{wrap}": Case(env, (wrap,))
        for wrap in ("positions", "flicker:0.2", "delay:2")
        for name, env in CONTROL.items()
    },
    "drifting-gravity": Case(OURS + "DriftingGravity"),
    "drifting-gain": Case(OURS + "Linear", kwargs={"gain": 0.3}),
    "cue": Case(OURS + "Cue"),
    "late-question": Case(OURS + "Late", kwargs={"cost": 0.1}),
    "wear": Case(OURS + "Wearing"),
    "FrozenLake": Case("FrozenLake-v1"),
    "Taxi": Case("Taxi-v4"),
    "visible-T-maze": Case("fully_observable_tmaze5.POMDP"),
    "T-maze": Case("tmaze_5", aliased=("[0 0 1 0 0]", "[0 0 0 1 0]")),
    "Tiger": Case("tiger-alt-start.POMDP", aliased=("tiger-left", "tiger-right")),
    "4x3": Case("4x3_nonterminating.POMDP", aliased=("left", "neither")),
    "Cheese": Case("cheese.95_nonterminating.POMDP", aliased=("1", "4", "5")),
    # Two of the finite MDPs above are deterministic, and so cannot raise an alarm. These are harder.
    "rainy-Taxi": Case("Taxi-v4", steps=8000, kwargs={"is_rainy": True}),
    "slippery-cliff": Case("CliffWalkingSlippery-v1", ("limit:200",), steps=8000),
    "short-slippery-cliff": Case("CliffWalkingSlippery-v1", ("limit:6",), steps=8000),
    **HELD_OUT,
    "untrained-memory": Case("tmaze_5", training=SMALL | {"total_steps": 1, "lr": 0}),
    "memoryless-memory": Case("tmaze_5", training=SMALL | {"total_steps": 30_000, "agent": "memoryless"}),
    "trained-memory": Case("tmaze_5", training=SMALL | {"total_steps": 100_000}),
}


def train(case: Case, seeds: range) -> tuple[dict[int, ld.Policy], list[float]]:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"seed": seeds[0], "seeds": len(seeds), **(case.training or {})}
        run = ld.train(case.env, run_dir=folder, quiet=True, **settings)
        policies = {seed: ld.load_policy(folder, member, seed) for member, seed in enumerate(seeds)}
    return policies, [round(value, 2) for value in run.returns.values()]


def measure(case: Case, folder: Path, seeds: range) -> dict[str, Any]:
    name = str(folder / case.env) if case.env.endswith(".POMDP") else case.env
    source = source_for(name, case.kwargs, case.wraps)
    policies, returns = train(case, seeds) if case.training else ({}, [])
    began = time.process_time()
    results = [
        examine(source, steps=case.steps, seed=seed, policy=policies.get(seed), memory=bool(policies))
        for seed in seeds
    ]
    verdicts = [result.verdict for result in results]
    named = [{row.observation for row in result.aliased} for result in results]
    interval = binomtest(verdicts.count("detected"), len(seeds)).proportion_ci()
    return {
        "played_by": Counter(result.played_by for result in results),
        "p_values": [float(f"{result.p_value:.2g}") for result in results],
        "seeds": [seeds[0], seeds[-1]],
        **{verdict: verdicts.count(verdict) for verdict in ("detected", "not_detected", "inconclusive")},
        "detected_95_interval": [round(interval.low, 3), round(interval.high, 3)],
        "frames": Counter(str(result.frames or "more") for result in results if result.effects),
        "runs_naming": Counter(name for names in named for name in sorted(names)),
        "aliased": case.aliased,
        "training_returns": returns,
        "reasons": sorted({result.reason for result in results if result.reason}),
        "cpu_s_per_run": round((time.process_time() - began) / len(seeds), 2),
    }


def main() -> None:
    parser = Parser("Measure the sampled test's false alarms and its power.")
    parser.add_argument("folder", type=Path, help="holds the paper's .POMDP files")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results/sampled_test.jsonl")
    flags = parser.parse(None)
    seeds = range(flags.first_seed, flags.first_seed + flags.seeds)
    for name in flags.cases:
        result = {"case": name, "held_out": name in HELD_OUT, **measure(CASES[name], flags.folder, seeds)}
        print(json.dumps(result), flush=True)
        store(flags.output, result, list(CASES), key="case")


if __name__ == "__main__":
    with short_errors():
        main()
