"""An optimiser for a large table, of which a step reads a few rows."""

import torch
from torch import Tensor

_DECAY, _EPSILON = 0.99, 1e-8


class RowAdam(torch.optim.Optimizer):
    """Adam with no momentum and one variance for each row. It touches only rows with a gradient."""

    def __init__(self, table: Tensor, *, lr: float, weight_decay: float) -> None:
        super().__init__([table], {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        (table,), rate = group["params"], group["lr"]
        if table.grad is None:
            return
        sparse = table.grad.coalesce() if table.grad.is_sparse else table.grad.to_sparse(1)
        rows, gradients = sparse.indices()[0], sparse.values()  # [n], [n, width]
        state = self.state[table]
        if not state:  # each row's mean square, and its correction for starting at zero
            state["row_moments"] = table.new_zeros(len(table), 2)
        squares = gradients.square().mean(dim=1)
        moments = state["row_moments"][rows].lerp_(
            torch.stack([squares, squares.sign()], 1), 1 - _DECAY
        )
        state["row_moments"][rows] = moments
        steps = rate / ((moments[:, :1] / moments[:, 1:].clamp(min=_EPSILON)).sqrt() + _EPSILON)
        updated = table.index_select(0, rows)
        updated.mul_(1 - rate * group["weight_decay"] * squares.sign()[:, None])
        table.index_copy_(0, rows, updated.addcmul_(gradients, steps, value=-1))
