"""Short ways to call the product."""

import functools
import subprocess
import sys
from pathlib import Path

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lambda_discrepancy as ld
from lambda_discrepancy.agent.algorithm.bootstrap import Bootstrap
from lambda_discrepancy.agent.algorithm.targets import compute_targets
from lambda_discrepancy.agent.algorithm.trainer import Trainer
from lambda_discrepancy.agent.kernels import select_kernels, using
from lambda_discrepancy.agent.run.checkpoint import Checkpoint
from lambda_discrepancy.agent.run.folders import checkpoints
from lambda_discrepancy.agent.settings.chain import make_config
from lambda_discrepancy.envs.batching import make_batch, probe
from lambda_discrepancy.envs.sources import source_for

ROOT = Path(__file__).parent.parent
CPU = torch.device("cpu")
# The default agent, at 32 steps per update.
SMALL = {"hidden_size": 8, "num_envs": 4, "rollout_steps": 8, "epochs": 2, "minibatches": 2}
SMALL_FLAGS = [word for name, value in SMALL.items() for word in (f"--{name.replace('_', '-')}", str(value))]
BARE = {"traces": (), "window": 0, "shortcut": False, "lookahead": 0}  # a GRU alone
RAW = {"normalize_observations": False, "scale_rewards": False}


def batch_of(env, members=1, num_envs=1, workers=0, **kwargs):
    source = source_for(env, kwargs)
    return make_batch(source, probe(source), members, num_envs, CPU, workers)


@functools.cache
def cpu_kernels(choice="compiled"):
    return select_kernels(CPU, choice)


def trainer_for(env, kernels="compiled", **settings):
    """`kernels` is a choice, or the kernels themselves."""
    config = make_config({"env": env, "gamma": 0.9, **SMALL, **settings})
    batch = batch_of(env, config.population, config.num_envs, **config.env_kwargs)
    return Trainer(config, batch, CPU, cpu_kernels(kernels) if isinstance(kernels, str) else kernels)


def collect(trainer):
    with using(trainer.kernels):
        return trainer.collector.collect(trainer.draw()[0])


def targets_of(trainer):
    """Those of the last rollout, with a bootstrap at every time. The trainer's loss then uses them."""
    network, rollout, config = trainer.network, trainer.collector.rollout, trainer.config
    times = torch.arange(config.rollout_steps).repeat(config.population, 1)
    with using(trainer.kernels), torch.no_grad():
        bootstrap = Bootstrap(network, rollout, config, times)
        trainer.targets = compute_targets(network, None, rollout, bootstrap, trainer.settings)
    if trainer.advantage_scale:
        trainer.advantage_scale.observe(trainer.targets.advantages.flatten(1).var(1))
    return trainer.targets


def trained(env, updates=3, kernels="compiled", **settings):
    trainer = trainer_for(env, kernels, **settings)
    for _ in range(updates):
        trainer.update()
    return trainer


def weights(trainer, member):
    return {name: tensor[member] for name, tensor in trainer.network.state_dict().items()}


def replayed(trainer):
    """Whether acting is replayed, and whether the update is."""
    steps = trainer.collector.take_steps
    acting = steps.whole.recordings or (steps.act.recordings and steps.record.recordings)
    return bool(acting), bool(trainer.replayed_step.recordings)


def train(env, folder, **settings):
    return ld.train(
        env, run_dir=folder, **{"quiet": True, "device": "cpu", "total_steps": 64, **SMALL, **settings}
    )


def newest(folder):
    return Checkpoint.load(checkpoints(folder)[0])


def curves(run):
    """{tag: [(step, value), ...]}, as TensorBoard's own reader sees a member's run."""
    reader = EventAccumulator(str(run), size_guidance={"scalars": 0}).Reload()
    return {
        tag: [(point.step, point.value) for point in reader.Scalars(tag)] for tag in reader.Tags()["scalars"]
    }


def run_script(name, *arguments, **options):
    """A command in a process group of its own. It returns only once no descendant holds its output open."""
    command = [sys.executable, str(ROOT / name), *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=200, start_new_session=True, **options
    )
