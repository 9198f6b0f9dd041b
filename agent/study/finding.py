"""The checkpoints and members that a user's paths and names stand for."""

import numbers
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from lambda_discrepancy.envs.errors import UsageError, command_name

from ..notices import notify
from ..run import folders
from ..run.checkpoint import Checkpoint
from ..settings.config import label
from ..settings.variation import flat
from .jobs import is_study, load_jobs


class Chosen(NamedTuple):
    path: Path
    checkpoint: Checkpoint
    member: int

    @property
    def name(self) -> str:
        """The folder of its logs."""
        config = self.checkpoint.config
        return str(self.path.parent / config.member_name(config.members()[self.member]))


def checkpoints_in(paths: Sequence[Path]) -> Iterator[tuple[Path, Checkpoint]]:
    """Each file, each run's newest, and the newest of each job of a study."""
    for path in paths:
        if not is_study(path):
            yield folders.load_newest(path, notify)
            continue
        jobs = load_jobs(path)
        trained = [job for job in jobs if job.steps(path)]
        if not trained:
            raise UsageError(
                f"no job of {path} has trained yet. Continue it with {command_name('train')} --resume."
            )
        if len(trained) < len(jobs):
            notify(f"note: {len(jobs) - len(trained)} of {len(jobs)} jobs of {path} have not trained yet.")
        for job in trained:
            file, checkpoint = folders.load_newest(path / job.name, notify)
            if job.in_file:  # which may have moved since the job finished
                checkpoint = replace(
                    checkpoint, source=replace(job.source, reading=checkpoint.source.reading)
                )
            yield file, checkpoint


def find_member(checkpoints: Iterable[tuple[Path, Checkpoint]], member: int | str) -> Chosen:
    """By its place among all their members, or by enough of its name, as in `rnn,lr=0.001,seed=2`."""
    numbered = isinstance(member, numbers.Integral) or str(member).isdecimal()
    wanted, matches = set(re.split("[,/ ]+", str(member))), []
    names: list[str] = []
    for path, checkpoint in checkpoints:
        for index, each in enumerate(checkpoint.config.members()):
            chosen = Chosen(path, checkpoint, index)
            words = {checkpoint.config.agent, *re.split("[,/ ]+", str(path.parent))}
            settings = flat(vars(checkpoint.config) | asdict(each))
            words |= {label(name, value) for name, value in settings.items()}
            if len(names) == int(member) if numbered else wanted <= words:
                matches.append(chosen)
            names.append(checkpoint.config.member_name(each))
    if len(matches) > 1:
        raise UsageError(
            f"{len(matches)} members match {member!r}, such as {matches[0].name} and {matches[1].name}. "
            "Give more of the name."
        )
    if not matches:
        raise UsageError(
            f"there is no member {member!r}. Give a number from 0 to {len(names) - 1}, "
            f"or a name such as {names[-1]!r}."
        )
    return matches[0]
