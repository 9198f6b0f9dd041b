"""The best setting of a sweep, on seeds that had no part in choosing it."""

import dataclasses
import re
from pathlib import Path

from lambda_discrepancy.envs.errors import UsageError

from ..notices import notify
from ..run import folders
from ..settings.config import EvaluationOptions
from .finding import checkpoints_in
from .groups import Groups
from .jobs import has_finished, is_study, load_jobs
from .plan import Arm, unique

# Fresh seeds start at a multiple of this, which leaves the sweep room to grow.
_SEED_BLOCK = 1000


def best_arms(sweep: Path, options: EvaluationOptions, seed: int | None, seeds: int | None) -> list[Arm]:
    """For each environment and agent, the setting with the highest mean return on fresh episodes."""
    unfinished = UsageError(f"{sweep} has not finished. Continue it with --resume first.")
    if not sweep.is_dir():
        raise UsageError(f"--rerun-best takes the folder of a run or a study, and {sweep} is none.")
    if is_study(sweep) and not all(job.is_finished(sweep) for job in load_jobs(sweep)):
        raise unfinished
    groups = Groups(options)
    for path, checkpoint in checkpoints_in([sweep]):
        if not has_finished(checkpoint):
            raise unfinished
        groups.add(path, checkpoint)
    used = {member["seed"] for member in groups.members}
    first = (max(used) // _SEED_BLOCK + 1) * _SEED_BLOCK if seed is None else seed
    arms: list[Arm] = []
    by_env = groups.by_env()
    plain = [rivals[0].config.env for rivals in by_env.values()]
    for (env, rivals), name in zip(by_env.items(), plain, strict=True):
        # Where options or wrappers were varied, the folders say so.
        name = env.replace("/", " ") if plain.count(name) > 1 else name
        name = unique(folders.safe_name(name), {arm.env for arm in arms})
        for agent in dict.fromkeys(group.config.agent for group in rivals):
            own = [group for group in rivals if group.config.agent == agent]
            best = max(own, key=lambda group: group.scores.mean())
            config = dataclasses.replace(best.config, seed=first, seeds=len(used) if seeds is None else seeds)
            if any(config.seed <= each < config.seed + config.seeds for each in used):
                raise UsageError(f"--seed {seed} repeats seeds of the sweep. Use {max(used) + 1} or above.")
            notify(f"best of {len(own)} on {env}: {best.label}, which scored {best.scores.mean():.4g}")
            varied = tuple(re.findall(r" (\w+)=", best.label))  # so that it keeps that label
            arms.append(Arm(f"{name}/{agent}", config, best.source, tuple(vars(config)), varied))
    return arms
