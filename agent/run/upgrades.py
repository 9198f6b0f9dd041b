"""Brings the content of a checkpoint of an earlier format up to date."""

from typing import Any

import torch

from ..settings.upgrades import upgrade_settings


def from_1(content: dict[str, Any]) -> None:
    if not (training := content["training"]):
        return
    trainer, metrics, members = training["trainer"], training["metrics"], len(content["steps"])
    trainer["optimizer"]["steps"] = trainer["optimizer"]["steps"].repeat(members)
    trainer["episodes"]["so_far"] = trainer["episodes"]["so_far"].transpose(0, 1)
    trainer["episodes"]["ended"] = torch.zeros(members, 4)
    collector = trainer["collector"]
    collector["time"], collector["history"] = torch.zeros(members), collector["memory"][..., :0]
    trainer["schedules"] = dict.fromkeys(("steered", "within_kl"), torch.ones(members))
    if content["config"]["core"] == "dense":  # whose outputs were kept as if they were a memory
        collector["memory"] = collector["memory"][..., :0]

    heads = range(content["config"]["heads"])
    tags = [f"policy/{name}" for name in ("loss", "entropy", "kl", "clip_fraction")]
    tags += [f"value/head_{head}_loss" for head in heads]
    tags += ["optimizer/gradient_norm", "optimizer/learning_rate", "discrepancy/mean_squared"]
    tags += [f"value/head_{head}_mean" for head in heads]
    sums = dict(zip(tags, metrics.pop("statistics").unbind(1), strict=True))
    if len(heads) == 1:
        del sums["discrepancy/mean_squared"]
    count = int(metrics["reports"])
    scalars = {tag: (total, count) for tag, total in sums.items() if count}
    metrics["_extra_state"] = {"best": metrics["_extra_state"], "scalars": scalars}


def from_2(content: dict[str, Any]) -> None:
    content["config"] = upgrade_settings(content["config"])
    networks = [content["network"]]
    if training := content["training"]:
        networks += [training["metrics"]["_extra_state"]["best"], training["trainer"].get("critic", {})]
    for network in networks:
        if "observed.variance" in network:  # an input that had never moved was not yet ignored
            network["observed.variance"] = network["observed.variance"].clamp(min=1e-30)


# By the format that each one reads.
UPGRADES = {1: from_1, 2: from_2}
