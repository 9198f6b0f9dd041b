"""`analyze.py --env` and `--run`: the sampled test, in words or as JSON, and what to train next."""

import json
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from lambda_discrepancy.envs.batching import probe
from lambda_discrepancy.envs.sources import EnvSource, parse_kwargs, source_for

from ..detection.predictors import DECAY, MOST_FRAMES, STEP_COUNT
from ..detection.sampled import SampledResult, examine
from ..evaluation.policy import Policy
from ..models.history import PLAIN_WINDOW
from ..settings.chain import make_config
from ..settings.config import Config, EvaluationOptions
from ..study.finding import checkpoints_in, find_member
from .common import stdout_to_stderr
from .flags import command
from .tables import paragraph, table

MOST_ROWS = 10


def run(flags: Namespace) -> None:
    policy = trained = file = None
    with stdout_to_stderr():
        kwargs = parse_kwargs(flags.env_kwargs) if flags.env_kwargs else None
        if flags.run:
            changes = {"env": flags.env, "env_kwargs": kwargs, "wrap": flags.wrap or None}
            path, checkpoint, index = find_member(checkpoints_in([flags.run]), flags.member)
            checkpoint = checkpoint.to_evaluate(EvaluationOptions(**changes, trust_env=flags.trust_env))
            source, trained, file = checkpoint.source, checkpoint.config, path.with_name("config.json")
            checkpoint.require_same_spaces(probe(source))
            policy = Policy(checkpoint, index, flags.seed)
        else:
            source = source_for(flags.env, kwargs, flags.wrap)
        result = examine(source, steps=flags.steps, seed=flags.seed, policy=policy, memory=flags.test_memory)
    advice, training = _advice(result, flags.test_memory, bool(flags.run)), ""
    if result.verdict == "detected" or not (result.reason or flags.run):
        training = command("train", *_next_run(source, result, trained, file))
    if flags.json:
        print(json.dumps({**asdict(result), "advice": f"{advice} {training}".strip(), "command": training}))
    else:
        print(_report(flags.env or source.name, result))
        print(paragraph(advice) + f"\n  {training}" * bool(training))


def _advice(result: SampledResult, memory: bool, trained: bool) -> str:
    if result.reason:
        return result.reason
    if result.verdict == "not_detected":
        if trained:
            tested = "this memory about the rewards" if memory else "the observation"
            return f"The past adds nothing to {tested}, in the states that the agent reaches."
        return (
            "That does not prove an MDP: a better policy may reach other states, and a weak effect needs "
            "more --steps. Start with the default agent:"
        )
    if memory:
        return (
            "The agent forgets something that bears on its rewards. This gives it the history that it lacks "
            "or, if it has that already, longer to learn:"
        )
    clock = any(STEP_COUNT in effect.clues for effect in result.effects)
    return clock * "The step count matters: check that a time limit sets truncated, not terminated. " + (
        "The observation is not a Markov state. If nothing was meant to be hidden, add what is missing and "
        "test again. Otherwise train with memory:"
    )


def _next_run(
    source: EnvSource, result: SampledResult, run: Config | None, file: Path | None
) -> list[object]:
    """Flags for all the history that the default agent has, that `run` had, and that helped the test."""
    default = base = make_config({"env": source.name, "env_kwargs": source.kwargs})
    words: list[object] = ["--env", source.name, "--agent", "ld"]
    words += ["--env-kwargs", json.dumps(source.kwargs)] * bool(source.kwargs)
    words += ["--wrap", *source.wraps] * bool(source.wraps)
    if run and file and file.is_file() and run.agent == "ld" and run.core != "dense":
        base, words = run, ["--config", file, *words]
    run = run or default
    window = max(PLAIN_WINDOW, (result.frames or 1) - 1)
    decays = {*default.traces, *run.traces}
    if result.verdict == "detected" and not result.frames:
        decays |= {DECAY, 1.0}
    more = ["--window", window] * (base.window is not None and window > base.window)
    more += ["--traces", *sorted(decays)] * (decays != set(base.traces))
    more += ["--shortcut"] * (default.shortcut and not base.shortcut)
    if base is not default and not more:  # It is shown all that it needs, and has yet to learn to use it.
        more = ["--total-steps", 2 * base.total_steps]
    return words + more


def _report(name: str, result: SampledResult) -> str:
    blocks = [
        f"{name}: {result.steps:,} steps of {result.played_by}, {result.episodes:,} episodes, "
        f"{result.observations:,} observations, discount {result.discount:g}"
    ]
    if result.values:
        rows = [
            [row.observation, f"{row.visits:,}"]
            + [f"{value:.4g}" for value in (row.td, row.monte_carlo, row.discrepancy_sq**0.5)]
            for row in result.values
        ]
        header = ["observation", "visits", "TD(0)", "Monte Carlo", "action gap"]
        blocks.append(table(header, rows, "<>>>>", MOST_ROWS))
    if result.values or not result.reason:
        evidence = (
            f"p = {result.discrepancy_p_value:.3g}" if result.values else "with the fit's own error in it"
        )
        blocks.append(
            f"Discrepancy: {result.discrepancy_sq**0.5:.3g} in units of return (chance gives "
            f"{result.shuffled_discrepancy_sq**0.5:.3g}), {evidence}\n"
            f"p-value of hidden state: {result.p_value:.3g}"
        )
    if result.aliased:
        rows = [[row.observation, row.clue] for row in result.aliased]
        blocks.append(table(["aliased observation", "what follows depends on"], rows, "<<", MOST_ROWS))
    if result.effects:
        rows = [
            [
                f"at {row.observation}, " * bool(row.observation) + row.outcome,
                f"{row.error:.3g} -> {row.error_with_history:.3g}",
                "; ".join(row.clues[:2]),
            ]
            for row in result.effects
        ]
        blocks.append(table(["predicted", "error, with the past", "from"], rows, "<<<", MOST_ROWS))
        if result.frames:
            blocks.append(f"{result.frames} frames, with their actions and rewards, are enough.")
        else:
            blocks.append(f"It needs more than {MOST_FRAMES} frames, or a summary of the episode.")
    verdict = {"detected": "hidden state detected", "not_detected": "no hidden state detected"}
    return "\n\n".join([*blocks, f"Verdict: {verdict.get(result.verdict, result.verdict)}."])
