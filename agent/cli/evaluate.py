"""The `evaluate.py` command."""

import json
from collections.abc import Sequence
from pathlib import Path

from lambda_discrepancy.envs.errors import EnvError, UsageError
from lambda_discrepancy.envs.sources import parse_kwargs

from ..notices import notify
from ..settings.config import EvaluationOptions
from ..study.options import FILES, Outputs
from . import tables
from .common import Parser, short_errors, stdout_to_stderr
from .flags import add_flags

_EXAMPLES = {
    "a score, and a film of one episode": "runs/a --greedy --video",
    "a longer maze and a worse sensor": """runs/a --env-kwargs '{"length": 30}' --wrap flicker:0.2""",
    "what the agent remembers": "runs/a --probe",
    "one member, for use elsewhere": "runs/a/best.pt --member seed=2 --export policy.onnx",
    "a comparison over seeds": "runs/a runs/b --plot --csv",
    "a paper's table, with two baselines": "runs/study --baseline random rule.py:Rule --latex",
}


def build_parser() -> Parser:
    parser = Parser(
        "Score checkpoints on fresh episodes, and compare their settings over seeds.",
        usage="%(prog)s DIR_OR_CHECKPOINT ... [flags]",
        examples=_EXAMPLES,
    )
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="DIR_OR_CHECKPOINT",
        help="a run means its newest, and a study all its runs",
    )
    add_flags(parser, EvaluationOptions)
    parser.add_argument(
        "--baseline",
        nargs="+",
        action="extend",
        metavar="random|FILE.py:Name",
        help="also score these on the same episodes; a class has reset() and act(observation)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    for name, (what, default, _) in FILES.items():
        text = f"write {what} (default file: {default} in the run's or study's folder)"
        parser.add_argument(f"--{name}", nargs="?", const=True, type=Path, metavar="FILE", help=text)
    parser.add_argument(
        "--member", default=0, help="the one to picture, probe or export: its number or name (default: 0)"
    )
    parser.add_argument(
        "--state-key", default="state", metavar="KEY", help="where info has the true state (default: state)"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    with short_errors():
        flags = vars(build_parser().parse(argv))
        paths, as_json, baseline = map(flags.pop, ("paths", "json", "baseline"))
        files = {name: file for name in FILES if (file := flags.pop(name))}
        outputs = Outputs(files, flags.pop("member"), flags.pop("state_key"))
        if "env_kwargs" in flags:
            flags["env_kwargs"] = parse_kwargs(flags["env_kwargs"])
        options = EvaluationOptions(**flags)

        from ..study.evaluation import Evaluation  # late, so that --help does not wait for torch

        with stdout_to_stderr():
            evaluation = Evaluation(paths, options, outputs, baseline)
            try:
                evaluation.score()
            except (UsageError, EnvError) as error:
                scores_asked = as_json or baseline or flags.keys() - {"trust_env", "parts", "greedy"}
                if scores_asked or files.keys() != {"export"}:
                    raise
                notify(f"note: the export gets no score: {error}")  # it needs no environment
        try:
            with stdout_to_stderr():
                evaluation.write()
        finally:
            if "members" in (summary := evaluation.summary):
                text = tables.report(summary, evaluation.one_setting)
                print(json.dumps(summary) if as_json else text, flush=True)
