"""A run's TensorBoard logs: one for each member, and one for each setting's mean over its seeds."""

from dataclasses import asdict

from torch.utils.tensorboard import summary

from ..settings.config import Config
from . import means
from .events import EventFile, Point, erase, event_files
from .folders import MANIFEST, Held, safe_name

_HEADS = {
    "value heads": {
        "mean value": ["Multiline", [r"value/head_\d+_mean"]],
        "loss": ["Multiline", [r"value/head_\d+_loss"]],
    }
}
_MOST_WITH_HEADS = 4  # members; with more, those charts are a thicket


class Board:
    def __init__(self, held: Held, config: Config, steps: int) -> None:
        """Start or continue the logs. What an earlier attempt logged after `steps` is hidden."""
        self.held, self.seeds, self.env = held, config.seeds, safe_name(config.env)
        folder, first_step = held.require(), steps + 1 if steps else 0
        alone = not (folder.parent.parent / MANIFEST).is_file()  # a study writes the means of its jobs
        self.members: list[EventFile] = []
        self.means: list[EventFile] = []
        for member in config.members():
            settings = asdict(config) | asdict(member)
            # Indented, so that Markdown shows the user's text as it is.
            text = "\n".join(f"    {name}: {value!r}" for name, value in settings.items())
            headers = [summary.text("settings", text)]
            if alone and config.population <= _MOST_WITH_HEADS:
                headers.append(summary.custom_scalars(_HEADS))
            if alone and config.seeds == 1:
                headers.append(means.hparams(settings))
            elif alone and member.seed == config.seed:
                run, charts = folder / means.FOLDER / config.setting_name(member), means.charts(self.env)
                self.means.append(EventFile(run, first_step, charts, means.hparams(settings)))
            self.members.append(EventFile(folder / config.member_name(member), first_step, *headers))
        if not steps:  # the other members of a run that this one replaces
            runs = {file.path.parent for file in self.members + self.means}
            erase([*event_files(folder, "*"), *event_files(folder, f"{means.FOLDER}/*")], but=runs)

    def log(self, steps: int, points: list[Point]) -> None:
        self.held.require()
        for file, point in zip(self.members, points, strict=True):
            file.log(steps, point)
        for index, file in enumerate(self.means):
            file.log(steps, means.mean_point(points[index * self.seeds : (index + 1) * self.seeds], self.env))
