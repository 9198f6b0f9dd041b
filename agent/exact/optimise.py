"""The paper's memory optimisation: learn a memory by minimising Λ², then a policy that uses it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from tqdm import trange

from lambda_discrepancy.envs.errors import UsageError

from .gradients import Product
from .memory import MemoryForm, in_form, with_memory
from .problem import Problem, check_size
from .values import Values, random_policies

MAX_BITS = 6
MAX_PRODUCT_STATES = 1_024
MAX_BATCH_ENTRIES = 20_000_000
CANDIDATE_POLICIES = 100
LEARNING_RATE = 0.01
# Seeds and candidates are worked on in groups whose tables have about this many entries.
_GROUP_ENTRIES = 2_000_000


@dataclass(frozen=True)
class LearnedMemory:
    """One row per seed."""

    memory: Tensor
    """[N, A, O, M, M]: μ(m'|a,o,m)."""
    policy: Tensor
    """[N, O·M, A], with (o, m) at o·M + m."""
    value: Tensor
    """[N]: the exact start value of that policy with that memory."""
    discrepancy_before: Tensor
    """[N]: Λ² of the probing policy with the first, random memory."""
    discrepancy_after: Tensor
    """[N]: Λ² of the same policy with the learned memory."""


@torch.enable_grad()
def learn_memory(
    problem: Problem,
    bits: int,
    seeds: Sequence[int],
    *,
    steps: int = 10_000,
    form: MemoryForm = "paper",
    progress: bool = False,
) -> LearnedMemory:
    """Optimise all seeds in one batch; each ends as it would alone. 0 bits is the memoryless baseline."""
    problem = in_form(problem, form)
    check_memory(problem, bits, seeds, steps)
    size, (observations, actions) = 2**bits, problem.policy_shape
    draws = [_draw(problem, size, seed) for seed in seeds]
    probe, memory_logits, first_policy = (torch.stack(each) for each in zip(*draws, strict=True))
    entries = len(problem.start) * max(len(problem.start), observations * actions) * size**2
    groups = torch.arange(len(seeds)).split(max(1, _GROUP_ENTRIES // entries))

    def minimise(logits: Tensor, loss: Callable[[Tensor, Tensor], Tensor], steps: int, label: str) -> Tensor:
        """Adam on a softmax table. `loss` takes the table of a group of seeds, and their rows."""
        optimiser = torch.optim.Adam([logits.requires_grad_()], lr=LEARNING_RATE, fused=True)
        for _ in trange(steps, desc=label, leave=False, disable=None if progress else True):
            optimiser.zero_grad()
            for rows in groups:
                loss(logits[rows].softmax(-1), rows).sum().backward()
            optimiser.step()
        return logits.detach().softmax(-1)

    def discrepancy(memory: Tensor, rows: Tensor) -> Tensor:
        return Product(problem, memory, probe[rows]).discrepancy_sq()

    def policy_loss(policy: Tensor, rows: Tensor) -> Tensor:
        return -policy * Product(problem, memory[rows], policy.detach()).policy_gradient()

    before = torch.cat([discrepancy(memory_logits[rows].softmax(-1), rows) for rows in groups])
    memory = minimise(memory_logits, discrepancy, steps if bits else 0, "memory")
    after = torch.cat([discrepancy(memory[rows], rows) for rows in groups])
    policy = minimise(first_policy.log(), policy_loss, steps, "policy")
    values = [Values(with_memory(problem, memory[row]), policy[row]).start_value for row in range(len(seeds))]
    return LearnedMemory(memory, policy, torch.stack(values), before, after)


def _draw(problem: Problem, size: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """One seed's probing policy, the memory's first logits, and the policy to improve."""
    rng = np.random.default_rng(seed)
    observations, actions = problem.policy_shape
    candidates = random_policies(problem, CANDIDATE_POLICIES, rng)
    states = len(problem.start)
    at_once = max(1, _GROUP_ENTRIES // (states * (states + observations * actions)))
    discrepancies = torch.cat([Values(problem, each).discrepancy_sq() for each in candidates.split(at_once)])
    first_policy = random_policies(problem, 1, rng)[0]
    logits = torch.from_numpy(rng.normal(0, 0.5, (actions, observations, size, size)))
    probe = candidates[discrepancies.argmax()]
    return probe.repeat_interleave(size, 0), logits, first_policy.repeat_interleave(size, 0)


def check_memory(problem: Problem, bits: int, seeds: Sequence[int], steps: int) -> None:
    """Refuse what `learn_memory` cannot do. `problem` is already in its form."""
    if not 0 <= bits <= MAX_BITS:
        raise UsageError(f"the memory must have 0 to {MAX_BITS} bits, not {bits}.")
    if not seeds or steps < 1:
        raise UsageError("memory optimisation needs at least one step and one seed.")
    if problem.discount == 1:
        raise UsageError("with discount 1 memory optimisation is singular. Give --gamma below 1.")
    observations, actions = problem.policy_shape
    largest = max(len(problem.start), observations) * 2**bits
    if largest > MAX_PRODUCT_STATES:
        raise UsageError(
            f"with {bits} bits the model has {largest:,} states or observations; memory optimisation's limit "
            f"is {MAX_PRODUCT_STATES:,}. Use fewer bits or a smaller model."
        )
    check_size(len(problem.start) << bits, actions, observations << bits, "the model with this memory")
    most_seeds = MAX_BATCH_ENTRIES // (actions * observations * 4**bits)
    if seeds[most_seeds:]:  # A very long range has no len().
        raise UsageError(
            f"the memory tables of more than {most_seeds:,} seeds pass the limit of {MAX_BATCH_ENTRIES:,} "
            "entries. Use fewer seeds or bits."
        )
    if min(seeds) < 0:
        raise UsageError(f"a seed must not be negative, but one is {min(seeds)}.")
