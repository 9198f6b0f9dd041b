"""The definitions that every compiled kernel must reproduce. Edit one, and its kernel steps aside.

Axes: M members, T time, N environments, K value heads, H hidden units.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class AdamState(NamedTuple):
    weights: Tensor  # [M, P]
    first_moment: Tensor  # [M, P]
    second_moment: Tensor  # [M, P]
    steps: Tensor  # float64 [M], this one included unless it is skipped
    frozen: Tensor  # bool [M]


def dense(inputs: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
    """`inputs [M, B, I] @ weight [M, I, O] + bias [M, 1, O]`."""
    outputs = inputs @ weight + bias
    return outputs.relu() if relu else outputs


def dense_bfloat16(inputs: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
    """The same with a rounded product, which is faster only where the processor has such instructions."""
    outputs = (inputs.bfloat16() @ weight.bfloat16()).float() + bias
    return outputs.relu() if relu else outputs


@torch.no_grad()
def lambda_returns(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: Tensor,
    lambdas: Tensor,
    gae_lambda: Tensor,
) -> tuple[Tensor, Tensor]:
    """Each head's TD(λ) targets and the actor's advantages (Schulman et al., 2016). No gradient flows.

        δ_t = r_t + γ V'_t − V_t       V' counts as 0 where terminated, whatever is stored
        A_t = δ_t + γ λ A_{t+1}        cut on either flag and at the rollout's end

    Head k's target is A + V with λ = lambdas[k]. The advantage is A of head 0 with λ = gae_lambda.

    rewards, terminated, truncated: [M, T, N]. values, next_values: [M, T, N, K].
    gamma, gae_lambda: [M]. lambdas: [M, K]. Returns targets [M, T, N, K] and advantages [M, T, N].
    """
    successors = next_values.masked_fill(terminated[..., None], 0)
    errors = rewards[..., None] + gamma[:, None, None, None] * successors - values
    # The actor's trace rides along as one more head.
    traces = torch.cat([errors, errors[..., :1]], dim=-1)
    decay = (gamma[:, None] * torch.cat([lambdas, gae_lambda[:, None]], dim=1))[:, None]
    ended = (terminated | truncated)[..., None]
    for step in reversed(range(rewards.shape[1] - 1)):
        traces[:, step] += (decay * traces[:, step + 1]).masked_fill(ended[:, step], 0)
    return (traces[..., :-1] + values).contiguous(), traces[..., -1].contiguous()


def gru_scan(inputs: Tensor, first: Tensor, weight: Tensor, bias: Tensor, starts: Tensor) -> Tensor:
    """A GRU (Cho et al., 2014) over time, with memory cleared wherever an episode starts.

        b = h @ weight    r = σ(a_r + b_r)    z = σ(a_z + b_z)
        n = tanh(a_n + r (b_n + bias))        h' = (1 − z) n + z h

    inputs: [M, T, N, 3H], the projections a with their biases, ordered reset, update, candidate.
    first: [M, N, H], the memory before step 0. weight: [M, H, 3H]. bias: [M, H]. starts: [M, T, N] bool.
    Returns the memory after each step, [M, T, N, H]. Differentiable in all but `starts`.
    """
    state, states = first, []
    for projected, start in zip(inputs.unbind(-3), starts.unbind(-2), strict=True):
        state = state.masked_fill(start[..., None], 0)
        input_reset, input_update, input_candidate = projected.chunk(3, dim=-1)
        state_reset, state_update, state_candidate = (state @ weight).chunk(3, dim=-1)
        reset = torch.sigmoid(input_reset + state_reset)
        update = torch.sigmoid(input_update + state_update)
        candidate = torch.tanh(input_candidate + reset * (state_candidate + bias[..., None, :]))
        state = (1 - update) * candidate + update * state
        states.append(state)
    return torch.stack(states, dim=-3)


def adam_step(
    adam: AdamState,
    gradients: Sequence[Tensor],
    rates: Tensor,
    max_norms: Tensor,
    betas: tuple[float, float],
    epsilon: float,
) -> Tensor:
    """Clip each member's gradient to `max_norms [M]`, and take a step of Adam (Kingma and Ba, 2015).

    Returns the norms before clipping. One that is not finite freezes its member for good.
    A member that is frozen, or whose rate is 0, skips the step: its weights and moments stay as they are.
    """
    gradient = torch.cat([part.reshape(len(part), -1) for part in gradients], 1)
    norms = torch.linalg.vector_norm(gradient, dim=1)
    adam.frozen.logical_or_(~norms.isfinite())
    skipped = (adam.frozen | (rates == 0))[:, None]
    gradient *= (max_norms / (norms + 1e-6)).clamp(max=1)[:, None]
    gradient.masked_fill_(skipped, 0)
    taken = (~skipped).to(gradient.dtype)
    adam.first_moment.lerp_(gradient, taken * (1 - betas[0]))
    adam.second_moment.lerp_(gradient.square_(), taken * (1 - betas[1]))
    steps = adam.steps.clamp(min=1)[:, None]  # 0 for a member that has skipped every step so far
    first_share, second_share = ((1 - beta**steps).float() for beta in betas)
    deviation = (adam.second_moment / second_share).sqrt_().add_(epsilon)
    rates = rates[:, None].masked_fill(skipped, 0) / first_share
    adam.weights.addcmul_(adam.first_moment / deviation, rates, value=-1)
    return norms
