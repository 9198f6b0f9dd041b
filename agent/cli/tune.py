"""`train.py` where it searches for settings."""

from pathlib import Path

from ..settings.chain import Layer
from ..settings.files import as_toml
from ..tuning.tuner import BEST, CONFIRMATION, Tuner, TuneResult
from .common import stdout_to_stderr
from .flags import command
from .tables import estimate


def search(folder: Path | None, file: Layer, flags: Layer, printing: bool, quiet: bool) -> None:
    with stdout_to_stderr():
        tuner = Tuner(file, flags, quiet)
    if printing:
        print(as_toml(tuner.search.defaults | {"tune": tuner.search.count}), "[space]", sep="\n\n")
        for name, entry in tuner.search.space.items():
            if isinstance(entry, list):
                entry = ["none" if choice is None else choice for choice in entry]  # as TOML has no null
            print(as_toml({name: entry}))
        return
    result = tuner.run(folder)
    print(_report(result), flush=True)
    if result.signal:
        raise SystemExit(128 + result.signal)


def _report(result: TuneResult) -> str:
    if not result.finished:
        return f"Stopped and saved.\nResume:    {command('train', '--resume', result.folder)}"
    best, means = result.folder / BEST, result.folder / CONFIRMATION / "mean"
    if not result.winner:
        return f"No trial came through a full run without diverging, so {best} keeps the defaults."
    found = result.confirmation
    lines = [f"Best of {len(result.trials)}: trial {result.winner.number}, {result.winner.label}"]
    lines.append(f"Mean return on {found['seeds']} fresh seeds, with 95% intervals:")
    for side in ("winner", "defaults"):
        lines.append(f"  {side:10}  {estimate(found[side]['mean'], found[side]['mean_interval'])}")
    lines.append(f"  difference  {estimate(found['difference'], found['difference_interval'])}")
    kept = "has the winner's settings" if result.best else "keeps the defaults, which may be as good"
    lines.append(f"{best} {kept}.")
    lines.append(f"Train:     {command('train', '--config', best, '--seed', 100)}")
    lines.append(f"Curves:    {command('tensorboard', '--logdir', means)}")
    return "\n".join(lines)
