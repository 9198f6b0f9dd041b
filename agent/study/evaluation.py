"""An evaluation of runs and studies: the scores, and then each file that was asked for."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from lambda_discrepancy.envs.errors import EnvError, RunError, UsageError
from lambda_discrepancy.envs.sources import source_for

from ..evaluation import probing
from ..evaluation.baselines import baselines_of
from ..evaluation.files import write_figure, write_file
from ..evaluation.policy import Policy
from ..evaluation.scoring import score, summarize
from ..notices import notify
from ..run.checkpoint import Checkpoint
from ..settings.config import EvaluationOptions
from .compare import compare
from .finding import Chosen, checkpoints_in, find_member
from .groups import Groups
from .jobs import is_study, load_jobs
from .options import FILES, Outputs
from .spreadsheet import to_csv
from .typesetting import to_latex, to_markdown

_OF_ONE_MEMBER = ("video", "trace", "probe", "export")
_TABLES = {"csv": to_csv, "markdown": to_markdown, "latex": to_latex}


class Evaluation:
    """A file that cannot be made costs neither the scores nor the other files: `write` raises at its end."""

    def __init__(
        self,
        paths: list[Path],
        options: EvaluationOptions,
        outputs: Outputs,
        baseline: Any = None,
        **objects: Any,
    ) -> None:
        """`objects` are an `env` or a `wrap` from Python."""
        self.options, self.outputs, self.paths = options, outputs, paths
        self.checkpoints: Iterable[tuple[Path, Checkpoint]] = (
            (path, _with_objects(checkpoint, **objects)) for path, checkpoint in checkpoints_in(paths)
        )
        self.groups = Groups(options, baselines_of(baseline))
        self.summary: dict[str, Any] = {}
        self.one_setting = False
        self.chosen: list[Chosen] = []
        if files := [outputs.files[name] for name in _OF_ONE_MEMBER if name in outputs.files]:
            self.checkpoints = list(self.checkpoints)
            # With a number and no file's name, each run gets files of its own.
            each_run = str(outputs.member).isdecimal() and all(file is True for file in files)
            among = [[each] for each in self.checkpoints] if each_run else [self.checkpoints]
            self.chosen = [find_member(checkpoints, outputs.member) for checkpoints in among]

    def score(self) -> dict[str, Any]:
        groups = self.groups
        studies = filter(is_study, self.paths)
        varied = {study / job.name: job.varied for study in studies for job in load_jobs(study)}
        for path, checkpoint in self.checkpoints:
            groups.add(path, checkpoint, varied.get(path.parent, ()))
        compared = compare(groups)
        alike = len(compared["settings"]) == 1 and not groups.repeats
        self.one_setting = alike and not any(map(is_study, self.paths))
        self.summary = summarize(groups.members, alike) | compared
        if capped := sum(each["capped_episodes"] for each in (self.summary, *compared.get("baselines", ()))):
            notify(f"note: {capped} episodes were capped, and count as they stood. --max-steps sets the cap.")
        return self.summary

    def write(self) -> None:
        """This adds `probes` and `exports` to the summary."""
        folder = self.paths[0] if self.paths[0].is_dir() else self.paths[0].parent
        self.summary.update({f"{name}s": [] for name in ("probe", "export") if name in self.outputs.files})
        errors = []
        for name, given in self.outputs.files.items():
            for chosen in self.chosen if name in _OF_ONE_MEMBER else [None]:
                default = (chosen.path.parent if chosen else folder) / FILES[name][1]
                file = default if given is True else Path(given)
                try:
                    if chosen:
                        self._write_member(name, chosen, file)
                    else:
                        self._write_comparison(name, file)
                    notify(f"wrote {file}" + (f" for {chosen.name}" if chosen else ""))
                except (UsageError, EnvError, RunError) as error:
                    errors.append(error)
        if errors:
            raise type(errors[0])("\n".join(dict.fromkeys(map(str, errors))))

    def _write_comparison(self, name: str, file: Path) -> None:
        if name in _TABLES:
            write_file(file, _TABLES[name](self.summary))
            return
        from . import curves  # late, as scores alone need no matplotlib

        if name == "profile":
            write_figure(file, curves.draw_profile(self.summary))
        else:
            write_figure(file, curves.draw(self.groups.by_env(), self.summary.get("baselines", ())))

    def _write_member(self, name: str, chosen: Chosen, file: Path) -> None:
        from ..evaluation import pictures, probe_picture

        (_, checkpoint, member), options = chosen, self.options
        if name == "export":
            self._export(chosen, file)
        elif name == "probe":
            probed = probing.probe_memory(checkpoint, member, options, self.outputs.state_key)
            self.summary["probes"].append(
                {"member": chosen.name, "held_out": probed.held_out, "state": probed.scores}
            )
            write_figure(file, probe_picture.draw_probe(probed, chosen.name))
        elif name == "trace":
            episode = pictures.record(checkpoint, member, options, render=False)
            write_figure(file, pictures.trace(episode, checkpoint.config, member))
        else:
            write_file(file, pictures.video(pictures.record(checkpoint, member, options, render=True)))

    def _export(self, chosen: Chosen, file: Path) -> None:
        (path, checkpoint, member), options = chosen, self.options
        Policy(checkpoint.with_parts(options.parts, options.trust_env), member, 0).export(
            file, options.greedy
        )
        records = [each for each in self.groups.members if each["checkpoint"] == str(path)]
        if records and not options.memory:  # the graph keeps its memory all the same
            records = score(checkpoint.to_evaluate(options), replace(options, memory=True))
        if records:
            scores = {name: records[member][name] for name in ("episodes", "mean_return", "return_interval")}
            self.summary["exports"].append(
                {"file": str(file), "member": chosen.name, "greedy": options.greedy, **scores}
            )


def _with_objects(checkpoint: Checkpoint, env: Any = None, wrap: Any = None) -> Checkpoint:
    if isinstance(env, list | tuple):  # a study's, of which each run takes the one with its name
        named = {source_for(each).name: each for each in env if not isinstance(each, str)}
        env = named.get(checkpoint.source.name)
    return checkpoint.with_env(env, wrap)
