"""Scoring a checkpoint on fresh episodes, with its weights and statistics frozen."""

from dataclasses import asdict
from statistics import fmean
from typing import Any

from lambda_discrepancy.envs.batching import probe

from ..kernels import select_kernels, using
from ..notices import notify
from ..run.checkpoint import Checkpoint
from ..run.means import by_tag, mean_interval
from ..run.playing import MEANS, score_network
from ..run.resources import choose_device
from ..settings.config import EvaluationOptions


def score(checkpoint: Checkpoint, options: EvaluationOptions) -> list[dict[str, Any]]:
    """One record per member, of a checkpoint that `to_evaluate` gave."""
    config, device = checkpoint.config, choose_device(options.device)
    found = probe(checkpoint.source)
    checkpoint.require_same_spaces(found)
    members = config.members()
    kernels = select_kernels(device)
    for message in kernels.notices:
        notify(message)
    with using(kernels):
        network, longest = checkpoint.build_network(device), checkpoint.longest_episode
        records = score_network(network, members, checkpoint.source, found, options, longest)
    for record in records:
        record["return_interval"] = mean_interval(record.pop("returns"))
    return [
        {"name": config.member_name(member), **asdict(member), "steps": steps, "diverged": diverged, **record}
        for member, steps, diverged, record in zip(
            members, checkpoint.steps, checkpoint.diverged, records, strict=True
        )
    ]


def summarize(members: list[dict[str, Any]], alike: bool) -> dict[str, Any]:
    """Members count equally. Only seeds of one setting (`alike`) are a sample, and so get an interval."""
    interval = members[0]["return_interval"]
    if len(members) > 1:
        interval = mean_interval([member["mean_return"] for member in members]) if alike else None
    info = by_tag(member["info"] for member in members)
    return {
        **{name: fmean(member[name] for member in members) for name in MEANS},
        "return_interval": interval,
        "capped_episodes": sum(member["capped_episodes"] for member in members),
        "info": {key: fmean(info[key]) for key in sorted(info)},
        "members": members,
    }
