"""What each fast path buys: how many times as long an update takes with that one switched off.

Usage: python -m benchmarks.ablation [ROW ...] [--off PATH ...]
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from unittest import mock

import torch

from benchmarks.workloads import Workload, chosen, parser_for
from lambda_discrepancy.agent.algorithm.trainer import Trainer
from lambda_discrepancy.agent.cli.common import short_errors
from lambda_discrepancy.agent.kernels import REFERENCE, select_kernels, selection
from lambda_discrepancy.agent.kernels.cpu import dense
from lambda_discrepancy.agent.kernels.cpu.chain import Shared
from lambda_discrepancy.agent.kernels.replay.replay import Replay
from lambda_discrepancy.agent.kernels.threads import using_threads
from lambda_discrepancy.agent.settings.chain import make_config
from lambda_discrepancy.envs.batching import make_batch, probe
from lambda_discrepancy.envs.sources import source_for

PATHS = {
    **{name: f"the fused kernel of the {title}" for name, (title, _) in selection.TITLES.items()},
    "acting": "the replay of acting",
    "update": "the replay of the update",
    "targets": "the replay of the targets and the summary",
    "task": "a built-in task's step within the replay",
    "loops": "the loops that a replay runs in place of torch's small operations",
    "chain": "one thread taking a member through a whole replay",
    "arena": "intermediate results taking each other's place",
    "exp": "the loops' vectorised exp and tanh",
    "threads": "the second thread",
    "rows": "a lone member's loops and sums, cut into parts for the threads",
}
SECONDS = 0.5


@contextmanager
def trainer_without(path: str, workload: Workload) -> Iterator[Trainer]:
    device = torch.device("cpu") if workload.cores else torch.device("cuda", 0)
    config = make_config({"gamma": 0.99, **workload.settings})
    source, kernels = source_for(config.env), select_kernels(device, "compiled")
    if path in selection.TITLES:
        kernels = replace(kernels, **{path: getattr(REFERENCE, path)})
    with ExitStack() as stack:
        batch = make_batch(source, probe(source), config.population, config.num_envs, device)
        stack.enter_context(closing(batch))
        threads = 1 if path == "threads" else workload.cores or 1
        stack.enter_context(using_threads(threads, for_torch=bool(batch.layout.images)))
        trainer = Trainer(config, batch, device, kernels)
        loops, steps = f"{selection.__package__}.{device.type}.loops", trainer.collector.take_steps

        def unreplayed(*replays: Replay) -> list:
            return [mock.patch.object(each, "device", None) for each in replays]

        patches: dict[str, list] = {
            "acting": unreplayed(steps.act, steps.record, steps.whole),
            "update": unreplayed(trainer.replayed_step),
            "targets": unreplayed(trainer.replayed_targets, trainer.replayed_diagnostics),
            "arena": [mock.patch(f"{loops}.MOVES_RESULTS", False)],
            "exp": [mock.patch(f"{loops}.VECTORISED", {})],
            "rows": [mock.patch.object(dense, "MOST_PARTS", 1), mock.patch(f"{loops}.jobs_for", lambda _: 1)],
            "task": [mock.patch.object(batch, "capturable", False, create=True)],
            "loops": [mock.patch(f"{loops}.suits", lambda loop: False)],
            "chain": [mock.patch(f"{loops}.Chain", Shared)],
        }
        for patch in patches.get(path, ()):
            stack.enter_context(patch)
        yield trainer


def seconds_per_update(path: str, workload: Workload, seconds: float) -> float:
    """The fastest, which the machine's other users have disturbed least."""
    with trainer_without(path, workload) as trainer:
        trainer.update()  # which compiles and records
        times = [time.perf_counter()]
        while len(times) < 3 or times[-1] - times[0] < seconds:
            trainer.update().episodes.cpu()  # which waits for a GPU
            times.append(time.perf_counter())
    return float(torch.tensor(times, dtype=torch.float64).diff().min())


def applies(path: str, workload: Workload) -> bool:
    cores, alone = workload.cores, workload.settings.get("seeds", 1) == 1
    needs = {"chain": cores and not alone, "arena": cores, "exp": cores, "threads": cores > 1}
    return bool((needs | {"rows": cores > 1 and alone}).get(path, True))


def main() -> None:
    parser = parser_for(__doc__)
    listed = "; ".join(f"{name}: {text}" for name, text in PATHS.items())
    parser.add_argument("--off", nargs="+", choices=PATHS, default=PATHS, metavar="PATH", help=listed)
    options = parser.parse(None)
    workloads, seconds = chosen(options), SECONDS * options.scale
    print(f"| Row | Update, ms | {' | '.join(options.off)} |\n{'|---' * (2 + len(options.off))}|")
    for name, workload in workloads.items():
        paths = ["", *(path for path in options.off if applies(path, workload))]
        rounds = [
            [seconds_per_update(path, workload, seconds) for path in paths] for _ in range(options.rounds)
        ]
        times = dict(zip(paths, map(min, zip(*rounds, strict=True)), strict=True))
        cells = (f"{times[path] / times['']:.2f}×" if path in times else "" for path in options.off)
        print(f"| {name} | {1000 * times['']:.1f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with short_errors():
        main()
