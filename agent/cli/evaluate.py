"""The `evaluate.py` command."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent.cli.common import Parser, short_errors, stdout_to_stderr
from agent.cli.flags import add_flags
from agent.config import EvaluationOptions
from envs.errors import UsageError

if TYPE_CHECKING:
    from agent.checkpoint import Checkpoint

_BESIDE = Path("\0")  # stands for "beside the checkpoint" until that is known


def build_parser() -> Parser:
    parser = Parser("Score checkpoints on fresh episodes.", usage="%(prog)s DIR_OR_CHECKPOINT ... [flags]")
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="DIR_OR_CHECKPOINT", help="a folder means its newest"
    )
    add_flags(parser, EvaluationOptions)
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    for name, what, default in (
        ("video", "a GIF of", "video.gif"),
        ("trace", "the value heads along", "trace.png"),
    ):
        text = f"write {what} one episode (default file: {default} beside the checkpoint)"
        parser.add_argument(f"--{name}", nargs="?", const=_BESIDE, type=Path, metavar="FILE", help=text)
    parser.add_argument(
        "--member", type=int, default=0, metavar="N", help="the member to picture (default: 0)"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    with short_errors():
        flags = vars(build_parser().parse(argv))
        paths, as_json, member = flags.pop("paths"), flags.pop("json"), flags.pop("member")
        files = {name: file for name in ("video", "trace") if (file := flags.pop(name))}
        options = EvaluationOptions(**flags)
        if len(paths) > 1 and any(file != _BESIDE for file in files.values()):
            raise UsageError("with several checkpoints, give --video and --trace no file name.")

        # Late, so that --help does not wait for torch.
        from agent.evaluation import score, summarize
        from agent.folders import load_newest
        from agent.progress import notify

        members = []
        with stdout_to_stderr():
            for given in paths:
                path, checkpoint = load_newest(given, notify)
                if files:
                    _draw(checkpoint, member, options, files, path.parent)
                members += [{"checkpoint": str(path), **record} for record in score(checkpoint, options)]
        summary = summarize(members)
        if summary["capped_episodes"]:
            notify(
                f"note: {summary['capped_episodes']} episodes were capped at {options.max_steps:,} steps "
                "and count as they stood. --max-steps raises the cap."
            )
        print(json.dumps(summary) if as_json else _table(summary), flush=True)


def _draw(
    checkpoint: "Checkpoint", member: int, options: EvaluationOptions, files: dict[str, Path], folder: Path
) -> None:
    from agent import pictures

    for name, suffixes in (("video", [".gif"]), ("trace", [".png", ".svg", ".pdf"])):
        if files.get(name, _BESIDE) != _BESIDE and files[name].suffix.lower() not in suffixes:
            raise UsageError(f"--{name} writes a {' or '.join(suffixes)} file, not {files[name]}.")
    episode = pictures.record(checkpoint, member, options, render="video" in files)
    for name, file in files.items():
        try:
            if name == "video":
                pictures.write_video(episode, file := folder / "video.gif" if file == _BESIDE else file)
            else:
                file = folder / "trace.png" if file == _BESIDE else file
                pictures.write_trace(episode, checkpoint.config, member, file)
        except OSError as error:
            raise UsageError(
                f"cannot write {file}: {error.strerror}. Name another file after --{name}."
            ) from None
        cut = name == "video" and len(episode.frames) <= len(episode.rewards)
        print(f"wrote {file}" + f" (the first {pictures.MAX_FRAMES} frames)" * cut, file=sys.stderr)


def _table(summary: dict[str, Any]) -> str:
    members = summary["members"]
    width = max(len("overall"), *(len(member["name"]) for member in members))

    def row(name: str, record: dict[str, Any]) -> str:
        interval = "[{:.4g}, {:.4g}]".format(*record["return_interval"]) if record["return_interval"] else "-"
        return (
            f"{name:{width}} {record['mean_return']:10.4g} {interval:>22} "
            f"{record['mean_discounted_return']:11.4g} {record['mean_length']:8.1f}"
        )

    lines, checkpoint = [], None
    for member in members:
        if member["checkpoint"] != checkpoint:
            checkpoint = member["checkpoint"]
            lines.append(f"{checkpoint}, {member['episodes']} episodes per member")
            lines.append(f"{'':{width}} {'return':>10} {'95% interval':>22} {'discounted':>11} {'length':>8}")
        lines.append(row(member["name"], member))
    if len(members) > 1:
        lines.append(row("overall", summary) + f"   (interval over {len(members)} members)")
    return "\n".join(lines)
