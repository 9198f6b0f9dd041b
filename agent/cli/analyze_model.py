"""`analyze.py MODEL`: the closed form and a learned memory, in words or as JSON."""

import json
import math
import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from scipy import stats
from torch import Tensor

from lambda_discrepancy.envs.pomdp import POMDP, is_pomdp_path, read_pomdp
from lambda_discrepancy.envs.tasks import is_task

from ..evaluation.files import write_figure
from ..exact.diagnosis import PROBES, Diagnosis, diagnose
from ..exact.memory import MemoryForm, exact_value, in_form, with_memory
from ..exact.optimise import LearnedMemory, check_memory, learn_memory
from ..exact.plot import values_figure
from ..exact.problem import Problem, observation_names
from ..exact.task_models import task_model
from ..exact.values import Values
from .tables import MAX_ROWS, paragraph, table

# Less likely actions and memory states are left out of the printed memory.
_MIN_SHOWN_CHANCE = 0.05


def run(flags: Namespace) -> None:
    source, seeds = flags.model, range(flags.seed, flags.seed + flags.seeds)
    is_file = is_pomdp_path(source) or (os.path.exists(source) and not is_task(source))
    model = read_pomdp(source) if is_file else task_model(source)
    if flags.gamma is not None:
        model = replace(model, discount=flags.gamma)
    if flags.memory_bits is not None:  # Refuse now: diagnosing a large model takes a while.
        problem = Problem.from_pomdp(model)
        check_memory(in_form(problem, flags.memory_form), flags.memory_bits, seeds, flags.memory_steps)

    diagnosis = diagnose(
        model, tuple(flags.lambdas), flags.occupancy, flags.time_limit, flags.policy, flags.seed
    )
    data = diagnosis_data(diagnosis)
    texts = [diagnosis_text(diagnosis, data, source)]
    if flags.plot is not None:
        image = Path(flags.plot or f"{Path(source).stem}-values.png")
        image.parent.mkdir(parents=True, exist_ok=True)
        write_figure(image, values_figure(diagnosis, Path(source).name))
        data["plot"] = str(image)
        texts.append(f"Values against lambda are drawn in {image}.")
    if flags.memory_bits is not None:
        options = {"steps": flags.memory_steps, "form": flags.memory_form, "progress": True}
        learned, baseline = (learn_memory(problem, bits, seeds, **options) for bits in (flags.memory_bits, 0))
        data["memory"] = memory_data(problem, baseline, learned, seeds, flags.memory_form)
        texts.append(memory_text(model, data["memory"], baseline, learned))
    print(json.dumps(data) if flags.json else "\n\n".join(texts))


def diagnosis_data(diagnosis: Diagnosis) -> dict[str, Any]:
    model, values, total = diagnosis.model, diagnosis.values, float(diagnosis.terms.sum())
    columns = zip(
        observation_names(model),
        values.counted.tolist(),
        values.v(diagnosis.lambdas[0]).tolist(),
        values.v(diagnosis.lambdas[1]).tolist(),
        diagnosis.terms.tolist(),
        strict=True,
    )
    return {
        "states": len(model.state_names),
        "actions": len(model.action_names),
        "observations": len(model.observation_names),
        "discount": model.discount,
        "uniform_value": diagnosis.uniform_value,
        "discrepancy_sq": diagnosis.uniform_discrepancy_sq,
        "probe_discrepancy_sq": diagnosis.probe_discrepancy_sq,
        "verdict": diagnosis.verdict,
        "lambdas": list(diagnosis.lambdas),
        "shown": {
            "policy": diagnosis.policy_name,
            "discrepancy_sq": total,
            "observations": [
                {"name": name, "values": [first, second], "share": term / total if total else 0.0}
                for name, counted, first, second, term in columns
                if counted
            ],
        },
    }


def diagnosis_text(diagnosis: Diagnosis, data: dict[str, Any], source: str) -> str:
    observations = data["shown"]["observations"]
    carriers = sorted(observations, key=lambda each: -each["share"])
    names = {0.0: "TD(0)", 1.0: "Monte Carlo"}
    header = ["observation", *(names.get(lam, f"TD({lam:g})") for lam in diagnosis.lambdas), "share"]
    rows = [
        [each["name"], *(_number(value) for value in each["values"]), f"{each['share']:.1%}"]
        for each in (observations if len(observations) <= MAX_ROWS else carriers)
    ]
    figures = {
        "the uniform policy": data["discrepancy_sq"],
        f"the largest of {PROBES} random policies": data["probe_discrepancy_sq"],
    }
    if diagnosis.policy_name == "the given policy":
        figures["the given policy"] = data["shown"]["discrepancy_sq"]
    return "\n\n".join(
        [
            f"{source}: {data['states']} states, {data['actions']} actions, {data['observations']} "
            f"observations, discount {data['discount']:g}\n"
            f"The uniform policy is worth {_number(data['uniform_value'])}.",
            f"Values under {diagnosis.policy_name}, and each observation's share of its discrepancy:\n"
            + table(header, rows, "<>>>"),
            table(["squared discrepancy", ""], [[name, f"{x:.6g}"] for name, x in figures.items()], "<<"),
            paragraph(_verdict(diagnosis, carriers)),
        ]
    )


def _verdict(diagnosis: Diagnosis, carriers: Sequence[dict[str, Any]]) -> str:
    if diagnosis.detected:
        main = [f"{each['name']} ({each['share']:.0%})" for each in carriers[:5] if each["share"] >= 0.005]
        where = f" The gap is largest at {', '.join(main)}." if main else ""
        missed = "" if diagnosis.uniform_discrepancy_sq else " The uniform policy alone would miss it."
        return (
            f"Verdict: hidden state detected. The two values differ, which no MDP allows.{missed}{where} "
            "--memory-bits 1 shows what a memory gains."
        )
    if diagnosis.blind_spot:
        return f"Verdict: inconclusive. {diagnosis.blind_spot}"
    return (
        "Verdict: no hidden state detected. The discrepancy is zero, up to rounding, for the uniform policy "
        f"and {PROBES} random ones. Zero does not prove an MDP: Parity Check hides state and gives zero too. "
    ) + (
        "Here, though, no two states can show the same observation, so this one is an MDP."
        if diagnosis.block_mdp
        else "Some states here do look alike; --memory-bits 1 shows whether a memory gains anything."
    )


def memory_data(
    problem: Problem, baseline: LearnedMemory, learned: LearnedMemory, seeds: Sequence[int], form: MemoryForm
) -> dict[str, Any]:
    best = int(learned.value.argmax())
    memory, policy = learned.memory[best], learned.policy[best]
    return {
        "bits": learned.memory.shape[-1].bit_length() - 1,
        "form": form,
        "seeds": list(seeds),
        "memoryless_values": baseline.value.tolist(),
        "values": learned.value.tolist(),
        "value_gained": float((learned.value - baseline.value).mean()),
        "discrepancy_sq_before": float(learned.discrepancy_before.mean()),
        "discrepancy_sq_after": float(learned.discrepancy_after.mean()),
        "best": {
            "seed": seeds[best],
            "value": float(learned.value[best]),
            "exact_value": float(exact_value(problem, memory, policy)),
            "occurs": Values(with_memory(problem, memory, form), policy).counted.tolist(),
            "memory": memory.tolist(),
            "policy": policy.tolist(),
        },
    }


def memory_text(model: POMDP, data: dict[str, Any], baseline: LearnedMemory, learned: LearnedMemory) -> str:
    best, size, observations = data["best"], 2 ** data["bits"], observation_names(model)
    rows = []
    for index, chances in enumerate(best["policy"]):
        seen, state = divmod(index, size)
        for action, chance in _likely(chances) if best["occurs"][index] else ():
            onward = ", ".join(f"{n} ({p:.0%})" for n, p in _likely(best["memory"][action][seen][state]))
            rows.append(
                [observations[seen], str(state), f"{model.action_names[action]} ({chance:.0%})", onward]
            )
    label = f"{data['bits']} bit{'s' * (data['bits'] != 1)}"
    summary = [
        ["no memory", _mean(baseline.value), _number(float(baseline.value.max()))],
        [label, _mean(learned.value), _number(best["value"])],
        ["value gained", _mean(learned.value - baseline.value), ""],
    ]
    parts = [
        f"Learning {label} of memory took the squared discrepancy from {data['discrepancy_sq_before']:.4g}"
        f" to {data['discrepancy_sq_after']:.4g} (mean of {len(data['seeds'])} seeds).\n"
        + table(["start value", "mean ± s.e.", "best"], summary, "<>>"),
        f"The best seed ({best['seed']}). Memory starts at 0:\n"
        + table(["observation", "memory", "action", "next memory"], rows, "<><<"),
    ]
    if not math.isclose(best["value"], best["exact_value"], rel_tol=1e-6, abs_tol=1e-9):
        parts.append(
            "In the paper's form the memory gets its own draw of a noisy observation. A real agent with this "
            f"memory\nand policy earns {_number(best['exact_value'])}; --memory-form exact optimises that."
        )
    return "\n\n".join(parts)


def _likely(chances: Sequence[float]) -> list[tuple[int, float]]:
    floor = min(_MIN_SHOWN_CHANCE, max(chances))
    return [(index, chance) for index, chance in enumerate(chances) if chance >= floor]


def _number(value: float, digits: int = 6) -> str:
    return f"{value:.{digits}g}" if abs(value) > 1e-13 else "0"


def _mean(values: Tensor) -> str:
    if len(values) == 1:
        return _number(float(values[0]))
    return f"{_number(float(values.mean()))} ± {_number(stats.sem(values.numpy()), 2)}"
