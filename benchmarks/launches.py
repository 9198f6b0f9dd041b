"""What one update asks of a GPU, counted without one: the CUDA path runs on the tests' host emulation.

python -m benchmarks.launches [--env ENV] [--seeds N] [--detail]

Each of torch's operations counts as one launch, though a few, such as sorting, take more.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lambda_discrepancy.agent.kernels.replay.watch import Watch
from tests.agent.kernels import host

_WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Count(TorchDispatchMode):
    """By place, which is a graph's title or "host", and by operation."""

    def __init__(self) -> None:
        super().__init__()
        self.place = "host"
        self.launches: Counter[tuple[str, str]] = Counter()
        self.graphs = self.waits = self.draws = 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operation._schema.name.removeprefix("aten::")
        if torch.Tag.nondeterministic_seeded in operation.tags:
            self.draws += 1
        elif not (operation.is_view or "empty" in name or name in ("_unsafe_view", "squeeze_")):
            self.launches[self.place, name] += 1
            self.waits += bool(_WAITING.intersection(operation.tags)) and "index" not in name
        return operation(*args, **(kwargs or {}))

    def graph(self, title: str, replay: Callable[..., Any]) -> Callable[..., Any]:
        def counted(times: int) -> None:
            self.graphs, self.place = self.graphs + times, title
            replay(times)
            self.place = "host"

        return counted

    @contextmanager
    def counting(self, batch: Any) -> Iterator[None]:
        def launch(program: Any, kernel: str, *_: Any) -> None:
            self.launches[self.place, kernel] += 1

        def tolist(tensor: torch.Tensor, plain: Any = torch.Tensor.tolist) -> Any:
            self.waits += 1
            return plain(tensor)

        with ExitStack() as stack:
            # Or the replays would take these patches for edits, and record again.
            stack.enter_context(mock.patch.object(Watch, "changed", lambda _: None))
            stack.enter_context(mock.patch.object(host.HostProgram, "launch_packed", launch))
            stack.enter_context(mock.patch.object(batch, "_run", lambda *_: launch(None, "environment")))
            stack.enter_context(mock.patch.object(torch.Tensor, "tolist", tolist))
            yield stack.enter_context(self)

    def report(self, title: str, detail: bool) -> None:
        places = Counter(place for place, _ in self.launches.elements())
        split = ", ".join(f"{place} {count:,}" for place, count in places.items())
        print(f"{title}: {places.total():,} launches ({split}), {self.graphs} graph replays, ", end="")
        print(f"{self.waits} waits for the device, {self.draws} random draws on the host")
        for (place, name), count in self.launches.most_common() if detail else ():
            print(f"  {count:5} {place}: {name}")


def main() -> None:
    from lambda_discrepancy.agent.algorithm.trainer import Trainer
    from lambda_discrepancy.agent.kernels.replay.replay import Replay
    from lambda_discrepancy.agent.run.metrics import Metrics
    from lambda_discrepancy.agent.settings.chain import make_config
    from tests.support import CPU, batch_of

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="rocksample_11_11")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--detail", action="store_true", help="list the operations")
    flags = parser.parse_args()
    config = make_config({"env": flags.env, "preset": "paper", "seeds": flags.seeds, "gamma": 0.99})
    batch = batch_of(flags.env, config.population, config.num_envs)
    batch.step_in_c = None  # which only a CPU has
    with host.cuda_loops_on_host(False), mock.patch.object(torch.Tensor, "is_cpu", False):
        trainer = Trainer(config, batch, CPU, host.host_kernels(False))
        metrics, update, point = Metrics(trainer), Count(), Count()
        for _ in range(2):
            metrics.add(trainer.update())
        for replay in (*vars(trainer).values(), *vars(trainer.collector.take_steps).values()):
            for key, recording in replay.recordings.items() if isinstance(replay, Replay) else ():
                replay.recordings[key] = recording._replace(
                    replay=update.graph(replay.title, recording.replay)
                )
        with update.counting(batch):
            metrics.add(trainer.update())
        with point.counting(batch):
            metrics.close_point()
    update.report("An update", flags.detail)
    point.report(f"A logged point, every {config.log_every} updates", flags.detail)


if __name__ == "__main__":
    main()
