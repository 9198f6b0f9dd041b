"""One episode of one member, as a GIF or as a plot of its value heads."""

import io
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from lambda_discrepancy.envs.batching import apart_if_isolated
from lambda_discrepancy.envs.contract import blaming, reset_env, step_env
from lambda_discrepancy.envs.masks import mask_in
from lambda_discrepancy.envs.registry import make_env
from lambda_discrepancy.envs.rendering import frame, make_rendering_env

from ..notices import notify
from ..run.checkpoint import Checkpoint
from ..run.playing import episode_cap
from ..settings.config import Config, EvaluationOptions
from .files import caption
from .policy import Policy

MAX_FRAMES = 1000


@dataclass
class Episode:
    rewards: list[float] = field(default_factory=list)
    values: list[tuple[float, ...]] = field(default_factory=list)
    frames: list[Image.Image] = field(default_factory=list)
    fps: float = 10


def record(checkpoint: Checkpoint, member: int, options: EvaluationOptions, render: bool) -> Episode:
    checkpoint = checkpoint.to_evaluate(options)
    play = partial(_play, checkpoint, Policy(checkpoint, member, options.seed), options, render)
    return apart_if_isolated(checkpoint.source, play, options.seed)


def _play(checkpoint: Checkpoint, policy: Policy, options: EvaluationOptions, render: bool) -> Episode:
    name, episode, ended = checkpoint.source.name, Episode(), False
    with closing((make_rendering_env if render else make_env)(checkpoint.source)) as env:
        episode.fps = env.metadata.get("render_fps") or episode.fps
        with blaming(f"{name}, at its reset"):
            observation, info = reset_env(env, options.seed)
        while True:
            if render and len(episode.frames) < MAX_FRAMES:
                episode.frames.append(Image.fromarray(frame(env, name)).quantize(method=2))
            if ended or len(episode.rewards) == episode_cap(options, checkpoint.longest_episode):
                return episode
            if not options.memory:
                policy.reset()
            action = policy.act(
                observation, mask_in(info) if checkpoint.layout.masked else None, options.greedy
            )
            episode.values.append(policy.values())
            with blaming(f"{name}, step {len(episode.rewards)}"):
                observation, reward, terminated, truncated, info = step_env(env, action)
                episode.rewards.append(float(np.asarray(reward).item()))
            ended = terminated or truncated


def video(episode: Episode) -> bytes:
    if len(episode.frames) <= len(episode.rewards):
        notify(f"note: the video has the episode's first {MAX_FRAMES} frames.")
    (first, *rest), file = episode.frames, io.BytesIO()
    # Browsers slow down any frame shorter than 20 ms.
    first.save(file, "GIF", save_all=True, append_images=rest, duration=max(20, 1000 / episode.fps), loop=0)
    return file.getvalue()


def trace(episode: Episode, config: Config, member: int) -> Figure:
    values, returns = np.array(episode.values), np.array(episode.rewards)
    chosen = config.members()[member]
    for time in reversed(range(len(returns) - 1)):
        returns[time] += chosen.gamma * returns[time + 1]
    lambdas = (chosen.gae_lambda,) if config.heads == 1 else chosen.lambdas
    figure = Figure(figsize=(8, 5), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    marker = "." if len(returns) <= 60 else None
    for head, lambda_ in enumerate(lambdas):
        top.plot(values[:, head], marker=marker, label=f"head {head} (λ = {lambda_:g})")
    top.fill_between(range(len(values)), values.min(1), values.max(1), color="grey", alpha=0.2, linewidth=0)
    top.plot(returns, "k:", label="discounted rewards still to come in this episode")
    top.set_ylabel("value")
    top.set_title(caption(f"{Path(config.env).name}, {config.member_name(chosen)}"))
    top.legend()
    bottom.step(range(len(returns)), episode.rewards, where="mid", marker=marker, color="tab:green")
    bottom.set(xlabel="step", ylabel="reward")
    bottom.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
