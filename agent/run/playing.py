"""Playing fresh episodes with a network whose weights and statistics stay as they are."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lambda_discrepancy.envs.batch import Batch, Step
from lambda_discrepancy.envs.batching import make_batch
from lambda_discrepancy.envs.errors import EnvError, UsageError
from lambda_discrepancy.envs.global_streams import global_streams
from lambda_discrepancy.envs.probes import Probe
from lambda_discrepancy.envs.sources import EnvSource

from ..algorithm.trainer import Trainer
from ..kernels import using
from ..kernels.threads import using_threads
from ..models.network import Decision, Network
from ..models.streams import Purpose, derive_seeds, generator
from ..settings.config import Config, EvaluationOptions

# Episodes that a member plays side by side. Gymnasium environments can be costly to build,
# and most of all those that need a process each.
_COMPILED_ENVS, _GYMNASIUM_ENVS, _ISOLATED_ENVS = 500, 25, 2
# An episode is cut off after this many steps, unless it is known that the task's take longer to end.
SHORTEST_CAP = 10_000
_CAP_OVER_LONGEST = 4
_ENDLESS = 10**6  # a time limit past this stands for none
MEANS = ("mean_return", "mean_discounted_return", "mean_length")
# Not the default seed, so that best.pt is later scored on other episodes than chose it.
_SEED_DURING_TRAINING = 2**62

# Called before each step with what was decided, and each slot's episode `[M, N]`, or -1 once it is over.
Watcher = Callable[[Batch, Step, Decision, Tensor], None]


def episode_cap(options: EvaluationOptions, longest_episode: int, time_limit: int | None = None) -> int:
    limit = time_limit if time_limit and time_limit <= _ENDLESS else 0
    return options.max_steps or max(SHORTEST_CAP, _CAP_OVER_LONGEST * longest_episode, limit)


def episode_seeds(
    source: EnvSource, found: Probe, members: Sequence[Any], options: EvaluationOptions
) -> list[list[list[int]]]:
    """`[rounds, M, N]`: members play N episodes side by side, and the last round may have some to spare."""
    width = _width(source, found, len(members), options.episodes)
    context = (Purpose.EVALUATION_ENVIRONMENTS, width, options.seed)
    rounds = range(math.ceil(options.episodes / width))
    return [[derive_seeds(member.seed, *context, index) for member in members] for index in rounds]


def score_network(
    network: Network,
    members: Sequence[Any],
    source: EnvSource,
    found: Probe,
    options: EvaluationOptions,
    longest_episode: int,
    watch: Watcher | None = None,
) -> list[dict[str, Any]]:
    """Each member's figures, on environments and random streams of its own. The network is only read."""
    device = network.heads.bias.device
    options = replace(options, max_steps=episode_cap(options, longest_episode, found.time_limit))
    rounds = episode_seeds(source, found, members, options)
    width = len(rounds[0][0])
    streams = [generator(member.seed, Purpose.EVALUATION_ACTIONS, options.seed) for member in members]
    gamma = torch.tensor([[member.gamma] for member in members], dtype=torch.float64, device=device)
    results: list[Tensor] = []
    info: dict[str, Tensor] = defaultdict(lambda: torch.zeros(2, len(members), dtype=torch.float64))
    # A step is too small to share out, and threads that compete with a run for its cores would stall.
    threads = torch.get_num_threads() if found.layout.images else 1
    seed = derive_seeds(members[0].seed, Purpose.EVALUATION_ENVIRONMENTS, 1, options.seed)[0]
    with (
        global_streams(seed),
        closing(make_batch(source, found, len(members), width, device, seed=seed)) as batch,
        using_threads(threads, for_torch=True),
    ):
        for index, seeds in enumerate(rounds):
            left = options.episodes - index * width
            results.append(
                _play(network, batch, seeds, streams, gamma, options, watch, index * width)[..., :left]
            )
            for key, totals in batch.take_info(first_episodes=True).items():
                info[key] += torch.stack(totals)[..., :left].sum(-1)
    return [
        {
            "episodes": options.episodes,
            **dict(zip(MEANS, own[:3].mean(1).tolist(), strict=True)),
            "returns": own[0],
            "capped_episodes": int(own[3].sum()),
            "info": {key: float(sums[at] / counts[at]) for key, (sums, counts) in info.items() if counts[at]},
        }
        for at, own in enumerate(torch.cat(results, 2).cpu().numpy())
    ]


def score_trainer(trainer: Trainer, source: EnvSource, found: Probe) -> list[dict[str, float]]:
    """Each member's `eval/` scalars, on the same episodes every time. Training goes on as if without."""
    options = EvaluationOptions(episodes=trainer.config.eval_episodes, seed=_SEED_DURING_TRAINING)
    found, longest = replace(found, state_key=None), trainer.batch.longest_episode
    with using(trainer.kernels):
        records = score_network(trainer.network, trainer.members, source, found, options, longest)
    return [
        {f"eval/{name.removeprefix('mean_')}": record[name] for name in MEANS}
        | {f"eval/info/{key}": value for key, value in record["info"].items()}
        | ({"eval/capped_episodes": record["capped_episodes"]} if record["capped_episodes"] else {})
        for record in records
    ]


def require_scoring_beside(config: Config, source: EnvSource, found: Probe, device: torch.device) -> None:
    """Call it with training's environments open, to learn before any work whether more can be built."""
    width = _width(source, found, config.population, config.eval_episodes)
    try:
        make_batch(source, found, config.population, width, device).close()
    except (EnvError, UsageError) as error:
        raise UsageError(
            f"--eval-every needs environments beside those of training: {str(error).splitlines()[-1]}. "
            f"If a process can hold only one, give --workers {config.population * config.num_envs}; "
            "or evaluate after the run."
        ) from None


def _width(source: EnvSource, found: Probe, members: int, episodes: int) -> int:
    most = _COMPILED_ENVS if found.compiled else _ISOLATED_ENVS if source.isolated else _GYMNASIUM_ENVS
    rounds = math.ceil(episodes / most)
    return found.envs_per_member(members, math.ceil(episodes / rounds))


@torch.no_grad()
def _play(
    network: Network,
    batch: Batch,
    seeds: list[list[int]],
    streams: list[torch.Generator],
    gamma: Tensor,
    options: EvaluationOptions,
    watch: Watcher | None,
    first_episode: int,
) -> Tensor:
    """Return, discounted return, length and whether it was capped, `[M, 4, N]`, of each first episode.

    Later episodes do not count: taking whichever end first would favour short ones.
    Nor, then, does a step that only resets, since it follows an episode's end.
    """
    step, width = batch.reset(seeds), len(seeds[0])
    carry = blank = network.first_carry(width)
    running = torch.ones_like(step.reward, dtype=torch.float64)
    returns, discounted, lengths = (torch.zeros_like(running) for _ in range(3))
    noise = running.new_zeros(*running.shape, network.distribution.size, dtype=torch.float32)
    for time in range(options.max_steps or SHORTEST_CAP):
        if not options.greedy:
            noise.copy_(network.distribution.noise((width,), streams, noise.device))
        decision = network.act(step.observation, step.mask, carry, noise)
        if watch:
            watch(batch, step, decision, (first_episode + torch.arange(width)).where(running > 0, -1))
        step = batch.step(decision.actions)
        ended = step.terminated | step.truncated
        carry = network.next_carry(decision, ended) if options.memory else blank
        returns += running * step.reward
        discounted += running * step.reward * gamma**time
        lengths += running
        running *= ~ended
        if not running.any():
            break
    return torch.stack([returns, discounted, lengths, running], 1)
