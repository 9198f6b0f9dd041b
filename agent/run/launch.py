"""Starting and resuming runs. Everything that can be refused is refused here, before any work."""

import dataclasses
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import torch

from lambda_discrepancy.envs.batching import make_batch, probe
from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.layout import Layout
from lambda_discrepancy.envs.probes import Probe
from lambda_discrepancy.envs.readings import SECOND
from lambda_discrepancy.envs.sources import EnvSource, is_label, source_for, without_objects

from ..algorithm.trainer import Trainer
from ..kernels import select_kernels
from ..kernels.threads import using_threads
from ..models.history import Widths
from ..notices import notify
from ..settings.chain import contradictions, make_config, split
from ..settings.config import Config, Runtime
from ..settings.fields import flag, shown
from ..settings.paper import is_published
from ..settings.parts import BUILT_IN, own_parts
from . import folders
from .checkpoint import Checkpoint
from .loop import Callback, Outcome, Run
from .playing import require_scoring_beside
from .resources import choose_device, default_threads, enough_memory, has_device
from .transfer import inheritance, take_weights

DEFAULT_GAMMA = 0.99


def start(
    settings: dict[str, Any],
    folder: Path | None,
    quiet: bool = False,
    source: EnvSource | None = None,
    callback: Callback | None = None,
    overwrite: bool = False,
) -> Outcome:
    began, home = time.monotonic(), Path.cwd()
    if overwrite and folder is None:
        raise UsageError("--overwrite needs the --run-dir to replace.")
    if folder is not None and not (overwrite and folders.is_run(folder)):
        folders.require_unused(folder)
    config, runtime, source, found = resolve(settings, source)
    with _trainer(config, runtime, source, found, quiet) as trainer:
        if config.init_from:
            take_weights(trainer, found)
        folder = folder or folders.fresh_folder(config, home)
        with folders.locked(folder, home) as held:
            if overwrite and folders.is_run(held.path):
                folders.erase_run(held.path)
            else:
                folders.require_unused(held.path)
            if not quiet:
                notify(f"run folder: {folder}")
            return Run(held, trainer, source, found, runtime, quiet).train(began, callback)


def resolve(
    settings: dict[str, Any], source: EnvSource | None = None
) -> tuple[Config, Runtime, EnvSource, Probe]:
    """What a new run would use. This builds the environment, which has a say in two of the settings."""
    settings, objects = without_objects(settings)
    given, how = split(settings, Config, Runtime)
    inherited, reading = inheritance(given)
    config, runtime = make_config(given, inherited), Runtime(**how)
    source = source or source_for(objects["env"], given.get("env_kwargs"), objects.get("wrap", ()))
    source = dataclasses.replace(source, reading=min(source.reading, reading))
    source, found = _examined(source, config, runtime)
    if found.layout.images and not config.normalize_images and source.reading > SECOND:
        # Bounds alone then scale an image, so they have to be tight.
        source, found = _examined(dataclasses.replace(source, reading=SECOND), config, runtime)
    num_envs = found.envs_per_member(config.population, config.num_envs, exact="num_envs" in given)
    if num_envs != config.num_envs:
        config = make_config(given | {"num_envs": num_envs}, inherited)
    if config.gamma is None:
        gamma = DEFAULT_GAMMA if found.discount is None else found.discount
        config = dataclasses.replace(config, gamma=gamma)
    if config.heads == 1 and given.get("ld_weight", 0) != 0:
        notify("note: with one value head, --ld-weight has no effect.")
    if config.preset and not is_published(config):
        notify(f"note: the paper has no settings for {config.agent} on this task; using its general ones.")
    return config, runtime, source, found


def resume(
    folder: Path, settings: dict[str, Any], quiet: bool = False, callback: Callback | None = None
) -> Outcome:
    began = time.monotonic()
    settings, objects = without_objects(settings)
    given, how = split(settings, Config, Runtime)
    if not folders.is_run(folder):
        raise UsageError(f"{folder} is not a run folder with a checkpoint. --resume takes the folder.")
    with ExitStack() as stack:
        held = stack.enter_context(folders.locked(folder))
        path, checkpoint = folders.load_newest(folder, notify)
        checkpoint = checkpoint.with_env(**_given_again(checkpoint.source, objects))
        named = dataclasses.replace(checkpoint.config, **{key: given[key] for key in given.keys() & BUILT_IN})
        checkpoint = checkpoint.with_parts(list(own_parts(named)), trusted=True)
        if checkpoint.training is None:
            raise UsageError(f"{path} holds weights alone, so training cannot go on from it.")
        config = _extended(checkpoint, given)
        before = checkpoint.training["runtime"] | {"max_minutes": None}
        if not has_device(before["device"]):
            before["device"] = "auto"
        runtime = Runtime(**before | how)
        source, found = _examined(checkpoint.source, config, runtime)
        checkpoint.require_same_spaces(found)
        trainer = stack.enter_context(_trainer(config, runtime, source, found, quiet))
        run = Run(held, trainer, source, found, runtime, quiet)
        run.restore(checkpoint)
        folders.set_aside_newer(held.require() / path.name)
        if trainer.updates >= config.updates:
            notify("note: this run has finished. A larger --total-steps extends it.")
        elif not found.compiled:
            notify("note: this environment's state cannot be saved, so its episodes restart.")
        if not quiet:
            notify(f"resuming {folder} from step {trainer.steps:,}")
        return run.train(began, callback)


def _examined(source: EnvSource, config: Config, runtime: Runtime) -> tuple[EnvSource, Probe]:
    """With a worker for each environment, no copy is ever built in this process, nor two in another."""
    isolated = runtime.workers >= config.population * config.num_envs
    state_key = "state" if config.privileged_critic else None
    found = probe(dataclasses.replace(source, isolated=isolated), state_key)
    if config.eval_every and found.borrowed:
        raise UsageError("--eval-every needs environments of its own. Pass a function that builds yours.")
    return dataclasses.replace(source, isolated=isolated and not (found.compiled or found.batched)), found


def _given_again(stored: EnvSource, objects: dict[str, Any]) -> dict[str, Any]:
    """What may stand in for a run's environment and wrappers: objects, or its own class in a new place."""
    env, wraps = objects.get("env"), objects.get("wrap", ())
    again = {}
    if stored.same_but_moved(env) if isinstance(env, str) else stored.imports or is_label(stored.name):
        again["env"] = env
    # Objects are taken on trust, but in the places that objects had.
    places = [[None if is_label(each) else each for each in both] for both in (stored.wraps, wraps)]
    if places[0] == places[1]:
        again["wrap"] = wraps
    return again


def _extended(checkpoint: Checkpoint, given: dict[str, Any]) -> Config:
    stored = checkpoint.config
    for name in contradictions(stored, given):
        if name != "total_steps" or given[name] < stored.total_steps:
            raise UsageError(
                f"{flag(name)} {given[name]} contradicts this run's {getattr(stored, name)}. "
                "Drop the flag or start a new run; resuming can only raise --total-steps."
            )
    return dataclasses.replace(stored, **given)


@contextmanager
def _trainer(
    config: Config, runtime: Runtime, source: EnvSource, found: Probe, quiet: bool
) -> Iterator[Trainer]:
    device = choose_device(runtime.device)
    with ExitStack() as stack, torch.inference_mode(False), torch.enable_grad():
        stack.enter_context(enough_memory(config, found.layout, found.compiled, device))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            torch.backends.cudnn.deterministic = True  # or a run with images would not repeat
        shape = config.population, config.num_envs
        batch = make_batch(source, found, *shape, device, runtime.workers, config.seed)
        stack.enter_context(closing(batch))
        if config.eval_every and not found.compiled:
            require_scoring_beside(config, source, found, device)
        kernels = select_kernels(device, runtime.kernels)
        threads = runtime.threads or (default_threads(config, found.layout) if device.type == "cpu" else 1)
        stack.enter_context(using_threads(threads, for_torch=bool(found.layout.images) or not kernels.replay))
        for message in (*kernels.notices, *_notes(config, runtime, found)):
            notify(message)
        if not quiet:
            members = f"{config.population} member{'s' * (config.population > 1)}"
            notify(
                f"{config.agent} on {config.env}: {members}, {found.layout.observation_size} input features"
            )
            notify(f"parts: {_chosen(config, found.layout)}")
            notify(f"device: {device}; {kernels.summary}")
        yield Trainer(config, batch, device, kernels)


def _chosen(config: Config, layout: Layout) -> str:
    """As flags, since a recipe may have chosen them."""
    names = ["wrap", "core", "heads", "traces", "window", "filters", "shortcut", "lookahead", "aux"]
    names += ["cumulants", "entropy_target", "bonus"]
    widths = Widths.of(config, layout)
    actual = vars(config) | {"window": widths.window - bool(widths.filters), "filters": widths.filters}
    actual["lookahead"] = config.lookahead if layout.choices else 0
    used = {name: actual[name] for name in names if actual[name]}
    return " ".join(flag(name) + f" {shown(value)}" * (value is not True) for name, value in used.items())


def _notes(config: Config, runtime: Runtime, found: Probe) -> Iterator[str]:
    if config.minibatches > config.num_envs:
        yield f"note: a minibatch holds whole environments, so --minibatches is lowered to {config.num_envs}."
    for note in found.notes:
        yield f"note: {note}"
    if runtime.workers and (found.compiled or found.batched):
        kind = "task is compiled" if found.compiled else "environment is batched"
        yield f"note: this {kind} and steps in the run's own process, so --workers has no effect."
