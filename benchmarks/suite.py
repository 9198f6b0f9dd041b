"""Train the default agent, with no recipe, on a wide set of tasks, and report in Markdown.

The same command continues where it stopped, and several copies share the work.
A stored result counts only while the settings that it was trained with are today's.
"""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

import lambda_discrepancy as ld
from benchmarks import suite_report as report
from benchmarks.learning import FIRST_SEED
from benchmarks.suite_runs import Arm, Store, make_arm, measure_references, reference_key
from benchmarks.suite_tasks import GROUPS, VARIANTS, Group, Task
from benchmarks.tables import RESULTS
from lambda_discrepancy.agent.cli.common import Parser, short_errors
from lambda_discrepancy.agent.notices import notify
from lambda_discrepancy.agent.settings.chain import split
from lambda_discrepancy.agent.settings.config import Config
from lambda_discrepancy.agent.settings.files import read_settings

# The suite decides these itself.
RESERVED = {"env", "env_kwargs", "wrap", "total_steps", "seed", "seeds"}
# Without --seeds, the report looks at this many, so that seeds from 0 never mix with those from 100.
REPORTED_SEEDS = 100


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = Parser(__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="GROUP_OR_TASK", help=f"{', '.join(GROUPS)}, or a task (default: all)")
    add("--variant", nargs="+", choices=VARIANTS, default=[], help="default: ld")
    add("--against", default="ld", metavar="VARIANT", help="what differences are taken from; default: ld")
    add("--config", nargs="+", type=Path, default=[], metavar="FILE", help="variants named after their files")
    add("--seeds", type=int, metavar="K", help="default: 3, and 5 on MiniGrid")
    add("--first-seed", type=int, default=FIRST_SEED, metavar="S", help="default: 100; tune on lower ones")
    add("--steps", type=lambda text: int(float(text)), metavar="N", help="default: the group's")
    add("--split", choices=report.SPLITS, default="all")
    add("--show", action="store_true", help="print the stored results, and train nothing")
    add("--plot", type=Path, metavar="FILE", help="draw POPGym's scores against the published ones")
    add("--results", type=Path, default=RESULTS, metavar="FOLDER", help="default: benchmarks/results")
    flags = parser.parse(argv)
    known = [*GROUPS, *(task.name for group in GROUPS.values() for task in group.tasks)]
    if unknown := [name for name in flags.names if name not in known]:
        raise ld.UsageError(f"there is no group or task {unknown[0]!r}. Choose from {', '.join(known)}.")
    if flags.first_seed < 0 or any(each is not None and each < 1 for each in (flags.seeds, flags.steps)):
        parser.error("--seeds and --steps must be at least 1, and --first-seed at least 0")
    return flags


def read_variants(files: list[Path]) -> dict[str, dict[str, Any]]:
    variants = dict(VARIANTS)
    for file in files:
        (settings,) = split(read_settings(file), Config)
        if file.stem in variants:
            raise ld.UsageError(f"there is already a variant {file.stem!r}. Rename {file}.")
        if reserved := RESERVED & set(settings):
            raise ld.UsageError(f"{file} sets {', '.join(sorted(reserved))}, which the suite decides.")
        if Config(**settings, env="any").population > 1:
            raise ld.UsageError(f"{file} holds a grid. Give each setting a file of its own.")
        variants[file.stem] = settings
    return variants


def chosen_tasks(name: str, flags: argparse.Namespace) -> list[Task]:
    named = [task for task in GROUPS[name].tasks if not flags.names or {name, task.name} & set(flags.names)]
    return [task for task in named if task.tuning in report.SPLITS[flags.split]]


def train(runs: list[tuple[int, Arm]], store: Store) -> list[str]:
    """Seed by seed, so that a stopped command has covered the tasks evenly. Returns the arms that failed."""
    torch.set_num_threads(1)
    failed: list[str] = []
    for seed, arm in sorted(runs, key=lambda run: run[0]):
        name = f"{arm.task.name}/{arm.variant}"
        if name in failed:
            continue
        if not arm.task.scale:
            store.fill(reference_key(arm.task), partial(measure_references, arm.task))
        try:
            if result := store.fill(arm.key | {"seed": seed}, partial(arm.measure, seed)):
                notify(f"{name}, seed {seed}: {result['return']:.4g}")
        except (ld.UsageError, ld.EnvError, ld.RunError) as error:  # such as an extra that is not installed
            notify(f"{name}, seed {seed} failed: {error}")
            failed.append(name)
    return failed


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse(argv)
    variants, store, first = read_variants(flags.config), Store(flags.results), flags.first_seed
    if flags.against not in variants:
        raise ld.UsageError(f"--against must be one of {', '.join(variants)}, not {flags.against!r}.")
    named = [*flags.variant, *(file.stem for file in flags.config)]
    groups: dict[str, Group] = {
        name: group._replace(steps=flags.steps or group.steps, seeds=flags.seeds or group.seeds)
        for name, group in GROUPS.items()
        if chosen_tasks(name, flags)
    }
    if not groups:
        raise ld.UsageError(f"none of these tasks is in --split {flags.split}.")
    arms = {
        name: [
            make_arm(task, variant, variants[variant], group.steps)
            for task in chosen_tasks(name, flags)
            for variant in dict.fromkeys([flags.against, *(named or variants)])
        ]
        for name, group in groups.items()
    }
    runs = [
        (seed, arm)
        for name, group in groups.items()
        for arm in arms[name]
        if arm.variant in (named or group.variants)
        for seed in range(first, first + group.seeds)
    ]
    failed = [] if flags.show else train(runs, store)

    results, seeds = store.read(), range(first, first + (flags.seeds or REPORTED_SEEDS))
    rows = {name: report.rows_of(arms[name], results, seeds) for name in groups}
    sections = [report.section(name, group, rows[name], flags.against) for name, group in groups.items()]
    if len(groups) > 1:
        sections.append(report.overall([row for each in rows.values() for row in each], flags.against))
    print(report.LEGEND, *filter(None, sections), sep="\n\n")
    if flags.plot:
        if not rows.get("popgym"):
            raise ld.UsageError("--plot needs stored results on POPGym's tasks.")
        report.plot(rows["popgym"], groups["popgym"].steps, flags.plot)
    if failed:
        raise ld.RunError(f"these failed, as shown above: {', '.join(failed)}.")


if __name__ == "__main__":
    with short_errors():
        main()
