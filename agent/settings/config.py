"""The settings and their defaults. Each field is also a flag, a keyword and a key of a config file.

`chain.py` lays a task's recipe, a preset and the user's own choices over these.
"""

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import fields, make_dataclass
from pathlib import Path
from typing import Any, Literal

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.sources import EnvLike, WrapLike
from lambda_discrepancy.envs.tasks import task_name
from lambda_discrepancy.envs.wrappers import WRAP_HELP

from .fields import Takes, alternatives, check_fields, flag, setting, settings_class
from .parts import AUXILIARY, CORES, ENCODERS, check_parts, listed, split_number

Agent = Literal["ld", "rnn", "memoryless"]
Steps = Takes[float, int]  # so that 1e6 will do
OptionalSteps = Takes[float | None, int | None]
Grid = Takes[float | Sequence[float], float]
OptionalGrid = Takes[float | Sequence[float] | None, float | None]
Lists = Sequence[float] | Sequence[Sequence[float]]
Part = Takes[str | type, str]
Parts = Takes[str | type | Sequence[str | type | tuple[type, float]], tuple[str, ...]]


@settings_class
class Config:
    """What is learnt. A checkpoint stores all of it, and resuming may only raise `total_steps`."""

    env: Takes[EnvLike | Path, str] = setting(
        "", "a built-in task, a Gymnasium id, module:Id, path/to/file.py:ClassOrFactory or a .POMDP file"
    )
    env_kwargs: dict[str, Any] = setting({}, "arguments for the environment, as a JSON object")
    wrap: Takes[WrapLike | Sequence[WrapLike], tuple[str, ...]] = setting((), WRAP_HELP, metavar="SPEC")
    agent: Agent = setting(
        "ld", "ld: two value heads and their discrepancy; rnn: one head; memoryless: one head and no memory"
    )
    preset: Literal["paper"] | None = setting(None, "the published settings for this task and agent")

    total_steps: Steps = setting(500_000, "environment steps per member, rounded up to whole rollouts", low=1)
    seed: int = setting(0, "the first seed", low=0, high=2**62)
    seeds: int = setting(1, "how many seeds to train at once", low=1)
    grid: bool = setting(True, "train every combination of several values; off, they go together by position")
    num_envs: int = setting(16, "environments per member", low=1)
    rollout_steps: int = setting(64, "steps per environment between updates", low=1)
    epochs: int = setting(2, "passes over each rollout", low=1, high=10_000)
    minibatches: int = setting(4, "groups of whole sequences per pass; at most one per environment", low=1)

    hidden_size: int = setting(64, "width of the core and of every hidden layer", low=1)
    encoder: Part = setting("dense", f"{listed(ENCODERS)}; skip has two layers, as the paper's on Battleship")
    core: Part = setting(
        "gru", f"the memory: {listed(CORES)}; dense has none, and attention:SPAN caches SPAN steps, not 64"
    )
    previous_action: bool = setting(True, "feed the previous action in")
    traces: Takes[Sequence[float], tuple[float, ...]] = setting(
        (1.0,), "feed in sums of what was seen and done, one for each of these decays", low=0, high=1
    )
    window: int | None = setting(
        None, "keep this many earlier steps", "127, fewer if they are wide; 16 with --filters 0", 0, 4096
    )
    filters: int = setting(
        8, "feed in this many learnt averages of the window; 0 feeds it in whole", low=0, high=128
    )
    shortcut: bool = setting(True, "the actor and the heads see the traces and the window directly too")
    history_gain: float = setting(
        0.3, "scales the traces and a whole window, and so the pace at which their weights learn", low=0
    )
    raw_history: bool = setting(
        False, "traces sum raw observations without limit, and more is kept of wide ones"
    )
    lookahead: float = setting(
        0.5, "weight of the loss on predicting what each discrete action brings next; 0 for none", low=0
    )
    aux: Parts = setting((), f"auxiliary losses, each NAME[:WEIGHT]: {listed(AUXILIARY)}")
    init_from: Takes[str | Path | None, str | None] = setting(
        None, "a run or checkpoint to take the first weights and normalisers from"
    )
    privileged_critic: bool = setting(
        False, "take the actor's advantages from one more critic, which also sees the true state"
    )

    heads: int | None = setting(None, "value heads: 1, or one for each of --lambdas", "by --agent", 1, 64)
    lambdas: Takes[Lists, tuple[float, ...]] = setting(
        (0.0, 1.0), "each value head's λ; lists such as 0,1 0.1,0.9 make a grid", None, 0, 1, per_member=True
    )
    cumulants: Parts = setting(
        (), "more heads at the same λs, each set for NAME[:DISCOUNT]: reward, observation or FILE.py:Name"
    )
    ld_weight: Grid = setting(
        0.25, "β, the discrepancy's share of the value loss", low=0, high=1, per_member=True
    )
    gae_lambda: Grid = setting(
        0.9, "λ of the actor's advantages, and of a single head", low=0, high=1, per_member=True
    )
    advantages_from: Literal["mean", "first"] = setting("mean", "the heads' mean value, or the first head's")
    expected_rewards: bool = setting(True, "advantages leave out the luck in later rewards, by the lookahead")
    lr: Grid = setting(2e-3, "Adam's learning rate", low=0, high=1e30, per_member=True)
    entropy_coef: Grid = setting(0.05, "weight of the bonus for exploring", low=0, per_member=True)
    bonus: str = setting(
        "breadth",
        "breadth: closeness to a broad distribution, for each dimension; entropy; or barrier: the actions' "
        "mean log-probability, which lets none die out. NAME:FACTOR multiplies it",
    )
    entropy_target: Takes[float | Lists | None, tuple[float, ...] | None] = setting(
        None,
        "steer that weight so that entropy passes through these shares of its maximum, evenly over the run",
        low=0,
        high=1,
        per_member=True,
    )
    novelty_until: int = setting(
        10, "seek unusual inputs while fewer rewards than this stand out; 0 for never", low=0, high=10**7
    )
    gamma: OptionalGrid = setting(None, "the discount", "the task's own, else 0.99", 0, 1, per_member=True)
    train_gamma: OptionalGrid = setting(
        None, "another discount for learning alone; scores keep --gamma", "--gamma", 0, 1, per_member=True
    )
    target_kl: OptionalGrid = setting(
        None, "end an update once the policy has moved 1.5 times this far", "no limit", 0, per_member=True
    )
    clip: Grid = setting(0.2, "PPO's clip range", low=1e-8, per_member=True)
    clip_value: bool = setting(False, "clip the value heads' change by --clip too")
    value_coef: Grid = setting(
        1.0, "weight of the value and discrepancy losses together", low=0, per_member=True
    )
    max_grad_norm: Grid = setting(
        4.0, "each member's gradient is clipped to this norm; 0 for none", low=0, per_member=True
    )
    level_values: bool = setting(True, "solve for the heads' bias, and take a large constant out of rewards")
    pool_advantages: bool = setting(True, "scale advantages by recent rollouts; off, by each minibatch")
    anneal_lr: bool = setting(True, "lower the learning rate linearly to 0")
    anneal_entropy: bool = setting(True, "lower the bonus's weight linearly to 0, unless a target steers it")
    normalize_observations: bool = setting(True, "standardise each number of an observation")
    normalize_images: bool = setting(True, "standardise each channel of an image; off, its bounds scale it")
    scale_rewards: bool = setting(True, "divide rewards by the deviation of the discounted return")
    time_limit_terminal: bool = setting(False, "treat truncation as termination, with no bootstrap")
    precision: Literal["float32", "bfloat16"] = setting("float32", "of dense layers' products in training")
    log_every: int | None = setting(None, "updates per logged point", "200 points, at most 32 apart", low=1)
    eval_every: OptionalSteps = setting(
        None, "steps per member between scores on separate episodes, which then choose best.pt", "never", 1
    )
    eval_episodes: int = setting(20, "episodes per member in each of those scores", low=1, high=10**7)

    def __post_init__(self) -> None:
        check_parts(self)
        check_fields(self)
        if not self.env:
            raise UsageError("name an environment with --env, for example --env tmaze_10.")
        env, env_kwargs = task_name(self.env, self.env_kwargs)
        self._set(env=env, env_kwargs=env_kwargs)
        if self.init_from is not None:
            self._set(init_from=os.path.abspath(os.path.expanduser(self.init_from)))
        if self.log_every is None:
            self._set(log_every=min(max(self.updates // 200, 1), 32))
        self._check_heads()
        self._check_bonus()
        self._check_grid()

    def _check_heads(self) -> None:
        counts = {len(lambdas) for lambdas in self.values("lambdas")}
        if len(counts) > 1 or not 2 <= (count := counts.pop()) <= 64:
            raise UsageError("--lambdas needs 2 to 64 values, and as many in every list of a grid.")
        if self.heads == 1:
            self._set(ld_weight=0.0, lambdas=self.values("lambdas")[0])
        elif self.heads in (None, count):
            self._set(heads=count)
        else:
            raise UsageError(f"--heads {self.heads} needs as many --lambdas, and there are {count}.")

    def _check_bonus(self) -> None:
        name, factor = split_number(self.bonus)
        if name not in ("breadth", "entropy", "barrier") or not 0 <= (factor or 0) <= 1e15:
            raise UsageError(
                f"--bonus must be breadth, entropy or barrier, with any :FACTOR, not {self.bonus!r}."
            )
        if not self.entropy_target:
            self._set(entropy_target=None)
        elif len({len(each) for each in self.values("entropy_target")}) > 1:
            raise UsageError("--entropy-target needs as many shares in every list of a grid.")
        elif 0 in self.values("entropy_coef"):
            raise UsageError(
                "--entropy-target starts from --entropy-coef, which must be above 0. "
                "With no values, --entropy-target switches it off."
            )

    def _check_grid(self) -> None:
        if len(self.varying) < 2:
            self._set(grid=True)  # as there is nothing to pair
        if self.grid:
            for name in self.varying:
                if len(set(self.values(name))) < len(self.values(name)):
                    raise UsageError(f"{flag(name)} needs different values.")
        elif len({len(self.values(name)) for name in self.varying}) > 1:
            raise UsageError(
                f"--no-grid needs as many values in each of {', '.join(map(flag, self.varying))}."
            )
        elif len(set(self._points())) < len(self._points()):
            raise UsageError("--no-grid needs different values at each position.")

    def _set(self, **values: Any) -> None:
        vars(self).update(values)

    def values(self, name: str) -> tuple[Any, ...]:
        """The values that a setting of the grid takes among the members."""
        return alternatives(getattr(self, name), self.__dataclass_fields__[name])

    @property
    def varying(self) -> list[str]:
        """The settings that have several values."""
        return [name for name in GRID if len(self.values(name)) > 1]

    @property
    def steps_per_update(self) -> int:
        return self.num_envs * self.rollout_steps

    @property
    def updates(self) -> int:
        return -(-self.total_steps // self.steps_per_update)

    @property
    def population(self) -> int:
        counts = [len(self.values(name)) for name in GRID]
        return self.seeds * (math.prod(counts) if self.grid else max(counts))

    def _points(self) -> list[tuple[Any, ...]]:
        columns = list(map(self.values, GRID))
        if self.grid:
            return list(itertools.product(*columns))
        count = max(map(len, columns))
        return list(zip(*(each * (count // len(each)) for each in columns), strict=True))

    def members(self) -> list[Any]:
        """Every setting of the grid with every seed; the seed varies fastest."""
        seeds = range(self.seed, self.seed + self.seeds)
        return [Member(seed, *values) for values in self._points() for seed in seeds]

    def setting_name(self, member: Any) -> str:
        """The values that set a member apart in the grid; empty where there is no grid."""
        return ",".join(label(name, getattr(member, name)) for name in self.varying)

    def member_name(self, member: Any) -> str:
        return ",".join(filter(None, [self.setting_name(member), f"seed={member.seed}"]))


# The settings in which the members of a population may differ, and one member: a seed, and a value of each.
GRID = tuple(each.name for each in fields(Config) if each.metadata.get("per_member"))
Member: Any = make_dataclass("Member", ["seed", *GRID], frozen=True)


def label(name: str, value: Any) -> str:
    return f"{name}={'_'.join(map(str, value)) if isinstance(value, tuple) else value}"


@settings_class
class Runtime:
    """How a run is carried out. These may change whenever it is resumed."""

    device: str = setting("auto", "auto, cpu, cuda or cuda:N")
    workers: int = setting(0, "processes that step Gymnasium environments; 0 for none", low=0, high=1024)
    threads: int | None = setting(None, "CPU threads", "as many as the work can feed", low=1, high=1024)
    kernels: Literal["auto", "compiled", "reference"] = setting(
        "auto", "compiled kernels where they work, compiled or fail, or plain torch"
    )
    checkpoint_every: OptionalSteps = setting(
        None, "steps per member between checkpoints", "a tenth of the run", low=1
    )
    keep_checkpoints: int = setting(3, "how many of the newest checkpoints to keep", low=2)
    max_minutes: float | None = setting(None, "save and stop after this long", "no limit", low=0)

    def __post_init__(self) -> None:
        check_fields(self)


@settings_class
class Scheduling:
    """Where a study's jobs run."""

    jobs: int | None = setting(None, "jobs that train at once", "one per core or GPU", low=1, high=4096)
    part_size: int | None = setting(None, "the most members in one job", "what fits and spreads", low=1)
    slurm: Takes[Sequence[str] | None, tuple[str, ...] | None] = setting(
        None,
        "submit the jobs as a job array, with sbatch's options, as in partition=gpu time=60",
        "train on this machine",
        metavar="KEY=VALUE",
    )

    def __post_init__(self) -> None:
        check_fields(self)


@settings_class
class Tuning:
    """A search for settings."""

    tune: int | None = setting(None, "search for good settings with this many trials", "no search", 1, 10_000)

    def __post_init__(self) -> None:
        check_fields(self)


@settings_class
class EvaluationOptions:
    episodes: int = setting(100, "episodes per member", low=1, high=10**7)
    greedy: bool = setting(False, "take the likeliest action in place of a sample")
    memory: bool = setting(True, "--no-memory wipes all that the agent carries at every step")
    seed: int = setting(0, "seed of the episodes and the actions", low=0, high=2**62)
    max_steps: int | None = setting(
        None,
        "an episode is cut off, and reported, after this many steps",
        "10,000, or more where the task's episodes are known to take longer",
        low=1,
    )
    device: str = setting("auto", "auto, cpu, cuda or cuda:N")
    env: Takes[EnvLike | Path | Sequence[EnvLike] | None, str | None] = setting(
        None, "another environment with the same spaces, or a moved file", "its own"
    )
    env_kwargs: dict[str, Any] | None = setting(
        None, "arguments to change, as a JSON object; {} drops them all", "its own"
    )
    wrap: Takes[WrapLike | Sequence[WrapLike] | None, tuple[str, ...] | None] = setting(
        None,
        "wrappers to add, or to replace those of their name; with no SPEC, none",
        "its own",
        metavar="SPEC",
    )
    trust_env: bool = setting(False, "allow importing the files or modules that the checkpoint names")
    parts: Parts = setting((), "the present places of your own parts, each FILE.py:Name")

    def __post_init__(self) -> None:
        check_parts(self)
        check_fields(self)
