"""The two gradients that memory optimisation follows, for N seeds at once.

Autograd through `Values(with_memory(...))` gives the same, about three times more slowly, since it goes
through the product's whole transition table. Einsum letters: n is a seed, s and t a state and the next,
m and k a memory state and the next, o and p an observation and the next, a an action.
"""

from collections.abc import Callable

import torch
from torch import Tensor, einsum

from .problem import Problem
from .values import MIN_SHARE


class _System:
    """I − γP, factored once from γP [N, X, M, X, M]. Vectors are [N, X, M]."""

    def __init__(self, chain: Tensor) -> None:
        matrix = -chain.detach().flatten(1, 2).flatten(2)
        matrix.diagonal(0, 1, 2).add_(1)
        self._factors = torch.linalg.lu_factor(matrix)

    def solve(self, right: Tensor, adjoint: bool = False) -> Tensor:
        columns = right.flatten(1)[..., None]
        return torch.linalg.lu_solve(*self._factors, columns, adjoint=adjoint).reshape(right.shape)

    def fixed_point(self, step: Callable[[Tensor], Tensor], right: Tensor, adjoint: bool = False) -> Tensor:
        """The x = step(x) = right + γPx. A Newton step from it stays put, and has the implicit gradient."""
        solution = self.solve(right.detach(), adjoint)
        return solution + self.solve(step(solution) - solution, adjoint)


class Product:
    """The paper's product of `problem` with `memory` [N, A, O, M, M], under `policy` [N, O·M, A]."""

    def __init__(self, problem: Problem, memory: Tensor, policy: Tensor) -> None:
        self.problem, self.policy = problem, policy.unflatten(1, memory.shape[2:4])
        self.update = einsum("so,naomk->nsmak", problem.discount * problem.phi, memory)
        self.acting = einsum("so,noma->nsma", problem.phi, self.policy)
        self.flow = self.acting[..., None] * self.update
        self.system = _System(einsum("nsmak,ast->nsmtk", self.flow.detach(), problem.transition))
        self.reward = (self.acting * problem.reward[:, None]).sum(-1)
        self.start = torch.zeros_like(self.reward)
        self.start[..., 0] = problem.start

    def policy_gradient(self) -> Tensor:
        """∂(start value)/∂π(a|o,m) = Σ_s Φ(o|s) c(s,m) Q(s,m,a), as [N, O·M, A]."""
        occupancy = self.system.solve(self.start, adjoint=True)
        q = self._backup(self.system.solve(self.reward))
        return einsum("so,nsma->noma", self.problem.phi, occupancy[..., None] * q).flatten(1, 2)

    def discrepancy_sq(self) -> Tensor:
        """Λ² [N], differentiable once."""
        problem, policy, phi = self.problem, self.policy, self.problem.phi
        occupancy = self.system.fixed_point(self._advance, self.start, adjoint=True)
        joint = phi[..., None] * occupancy[:, :, None]
        total = joint.sum(1, keepdim=True)
        weights = joint / torch.where(total > 0, total, 1)

        def q(values: Tensor) -> Tensor:
            return einsum("nsom,nsma->noma", weights, self._backup(values))

        with torch.no_grad():
            onward = einsum("nsmak,asp->nsmapk", self.update, problem.transition @ phi)
            td_system = _System(einsum("nsom,noma,nsmapk->nompk", weights, policy, onward))
            td_reward = einsum("nsom,sa,noma->nom", weights, problem.reward, policy)
            shown = joint[:, ~problem.terminal].sum(1)
            counted = shown > MIN_SHARE * shown.sum((1, 2), keepdim=True)
        td = td_system.fixed_point(lambda v: (policy * q(phi @ v)).sum(-1), td_reward)
        monte_carlo = self.system.fixed_point(lambda v: (self.acting * self._backup(v)).sum(-1), self.reward)
        gaps = (policy * (q(phi @ td) - q(monte_carlo)).square()).sum(-1)
        return (gaps * counted).sum((1, 2)) / counted.sum((1, 2)).clamp(min=1)

    def _backup(self, values: Tensor) -> Tensor:
        """r + γTV [N, S, M, A], from V [N, S, M]."""
        ahead = einsum("ast,ntk->nsak", self.problem.transition, values)
        return self.problem.reward[:, None] + (self.update * ahead[:, :, None]).sum(-1)

    def _advance(self, occupancy: Tensor) -> Tensor:
        """p₀ + γPᵀc."""
        leaving = (occupancy[..., None, None] * self.flow).sum(2)
        return self.start + einsum("nsak,ast->ntk", leaving, self.problem.transition)
