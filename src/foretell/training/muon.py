"""Muon (Jordan et al., 2024): momentum whose update to each matrix is made nearly orthogonal."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    """Unlike PyTorch's, it iterates in fp32, which CPUs are quick at, on stacks of matrices."""

    def __init__(
        self, matrices: Iterable[Tensor], *, lr: float, weight_decay: float, momentum: float = 0.9
    ) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": alike} for alike in by_shape.values()]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices, rate, momentum = group["params"], group["lr"], group["momentum"]
            gradients = torch.stack([matrix.grad for matrix in matrices])  # [count, out, in]
            state = self.state[matrices[0]]
            if not state:
                state["velocity"] = torch.zeros_like(gradients)
            velocity = state["velocity"].lerp_(gradients, 1 - momentum)
            updates = orthogonalise(gradients.lerp_(velocity, momentum))  # Nesterov's look-ahead
            tallness = max(1, updates.size(1) / updates.size(2))
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - rate * group["weight_decay"])
                matrix.sub_(update, alpha=rate * tallness**0.5)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of each matrix [count, rows, columns] towards 1 (Newton-Schulz)."""
    if matrices.size(1) > matrices.size(2):
        return orthogonalise(matrices.mT).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT  # [count, rows, rows]
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices
