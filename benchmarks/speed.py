"""Steps per second through `train.py`, beside a peer or another commit on the same machine. Needs Linux.

Usage: python -m benchmarks.speed [ROW ...] [--against COMMIT]
"""

import json
import os
import platform
import re
import statistics
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch

from benchmarks import handover
from benchmarks.speed_runs import HERE, PACKAGES, Peer, run_ours, unpack
from benchmarks.workloads import VARIANTS, Workload, chosen, paper, parser_for
from lambda_discrepancy.agent.cli.common import short_errors

CORES = sorted(os.sched_getaffinity(0))


def measure(workload: Workload, options: Any) -> dict[str, Any]:
    """Each round runs both sides, so that a slow spell of the machine falls on both."""
    device, cores = ("cpu", CORES[: workload.cores]) if workload.cores else ("cuda", CORES)
    steps, rival_steps = (int(options.scale * each) for each in (workload.steps, workload.rival_steps))
    row: dict[str, Any] = {"cores": workload.cores, "rival": workload.rival, "ours": [], "theirs": []}

    peaks: dict[Path, int] = {}

    def ours(steps: int, cores: list[int], tree: Path = HERE.parent, **more: Any) -> Callable[[], float]:
        def run() -> float:
            timed = run_ours(workload.settings, steps, cores, {"device": device, **more}, tree)
            peaks[tree] = timed.peak_megabytes  # of the last round, as the first may compile
            return timed.steps_per_second

        return run

    sides = {"ours": ours(steps, cores)}
    with ExitStack() as stack:
        if options.against:
            row["rival"], sides["theirs"] = options.against, ours(steps, cores, unpack(options.against))
        elif workload.rival == "one core":
            sides["theirs"] = ours(rival_steps, cores[:1])
        elif workload.rival in VARIANTS:
            sides["theirs"] = ours(rival_steps, cores, **VARIANTS[workload.rival])
        elif workload.rival in PACKAGES and not options.no_peers:
            peer = stack.enter_context(closing(Peer(workload.rival, workload.settings, rival_steps, cores)))
            row |= {"peer_weights": peer.weights, "peer_start_seconds": round(peer.start_seconds, 1)}
            sides["theirs"] = peer.steps_per_second
        elif workload.recorded:
            card = next((name for name in workload.recorded if name in torch.cuda.get_device_name()), "H100")
            row |= {"rival": f"authors' JAX, recorded on an {card}", "theirs": [workload.recorded[card]]}
        for _ in range(options.rounds):
            for side, run in sides.items():
                row[side].append(round(run()))
                if side == "ours" and row["rival"] == "one core":
                    row.setdefault("handover_nanoseconds", []).append(handover.nanoseconds(cores))
    if options.against:
        row["peak_megabytes"] = list(peaks.values())
    if row["theirs"]:
        row["ratio"] = round(statistics.median(row["ours"]) / statistics.median(row["theirs"]), 2)
    return row


def line(name: str, row: dict[str, Any]) -> str:
    def spread(rates: list[int]) -> str:
        return f"{statistics.median(rates):,.0f}" + f" ({min(rates):,} to {max(rates):,})" * (len(rates) > 1)

    cells = [name, str(row["cores"] or "GPU"), spread(row["ours"]), "", ""]
    if row["theirs"]:
        cells[3:] = f"{row['rival']}: {spread(row['theirs'])}", f"{row['ratio']:.2f}×"
    if "handover_nanoseconds" in row:
        cells[1] += f", {spread(row['handover_nanoseconds'])} ns apart"
    if "peak_megabytes" in row:
        cells[-1] += ", in {} MB against {}".format(*row["peak_megabytes"])
    return f"| {' | '.join(cells)} |"


def start_up(device: str, rounds: int) -> dict[str, float]:
    """Seconds from launch to the end of the first update, with the compiler's cache empty and full."""
    run = (paper("rocksample_11_11", 30 if device == "cuda" else 1), 0, CORES, {"device": device})
    cold = run_ours(*run, cold=True).start_seconds
    run_ours(*run)
    warm = statistics.median(run_ours(*run).start_seconds for _ in range(rounds))
    print(f"First update on {device}: {cold:.1f} s cold, {warm:.1f} s warm.", flush=True)
    return {"cold": round(cold, 1), "warm": round(warm, 1)}


def machine() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{found[1] if found else platform.machine()}, {len(CORES)} cores{gpu}"


def main() -> None:
    parser = parser_for("Times train.py beside its peers, which get venvs of their own on first use.")
    parser.add_argument("--against", metavar="COMMIT", help="beside this commit, with peak memory")
    parser.add_argument("--no-peers", action="store_true", help="time only train.py")
    parser.add_argument("--no-start-up", action="store_true", help="skip the cold and warm starts")
    parser.add_argument("--output", type=Path, metavar="FILE", help="also write every figure here, as JSON")
    options = parser.parse(None)
    workloads = chosen(options)
    if options.against:  # whose recipes may be other work than ours
        workloads = {name: each for name, each in workloads.items() if "preset" in each.settings}
    print(f"{machine()}; load {os.getloadavg()[0]:.1f}; torch {torch.__version__}", flush=True)
    results = {"machine": machine(), "torch": torch.__version__, "scale": options.scale, "rows": {}}
    if not (options.no_start_up or options.rows or options.against):
        devices = sorted({"cpu" if each.cores else "cuda" for each in workloads.values()})
        results["start_seconds"] = {device: start_up(device, options.rounds) for device in devices}
    print("\n| Row | Cores | Steps per second | Against | Ratio |\n|---|---|---|---|---|")
    for name, workload in workloads.items():
        results["rows"][name] = row = measure(workload, options)
        print(line(name, row), flush=True)
        if options.output:
            options.output.parent.mkdir(parents=True, exist_ok=True)
            options.output.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    with short_errors():
        main()
