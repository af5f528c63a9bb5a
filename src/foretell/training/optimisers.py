"""Which optimiser updates which weights, and at what rate."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from foretell.training.muon import Muon
from foretell.training.plan import Plan

_BETAS = {"adamw": (0.9, 0.98), "muon": (0.9, 0.99), "openai_adam": (0.9, 0.999)}
_EPSILON = 1e-8
_ADAM_RATE_BESIDE_MUON = 0.7


class Optimiser:
    """AdamW on all trainable weights, or with Muon taking over the matrices inside blocks."""

    def __init__(self, model: nn.Module, plan: Plan) -> None:
        self._plan, self._steps = plan, 0
        named = {name: each for name, each in model.named_parameters() if each.requires_grad}
        self.weights: list[Tensor] = list(named.values())
        groups: dict[tuple[float, float], list[Tensor]] = defaultdict(list)  # by rate and decay
        muon_matrices = []
        for name, weight in named.items():
            is_matrix = weight.ndim == 2
            if plan.optimiser != "muon":
                multiple = plan.head_lr_multiple if name.startswith("head.") else 1
                groups[plan.lr * multiple, plan.weight_decay * is_matrix].append(weight)
            elif is_matrix and ".blocks." in name:
                muon_matrices.append(weight)
            else:
                groups[plan.lr * _ADAM_RATE_BESIDE_MUON, 0].append(weight)

        adam_groups = [
            {"params": weights, "lr": rate, "weight_decay": decay}
            for (rate, decay), weights in groups.items()
        ]
        self._optimisers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(adam_groups, betas=_BETAS[plan.optimiser], eps=_EPSILON, fused=True)
        ]
        if muon_matrices:
            self._optimisers.append(Muon(muon_matrices, lr=plan.lr, weight_decay=plan.weight_decay))
        self._groups = [
            (group, dict(group)) for each in self._optimisers for group in each.param_groups
        ]

    def step(self, rate_factor: float) -> float:
        """Clip the gradients, update the weights, and return the gradients' norm."""
        norm = self._clip()
        self._steps += 1
        for group, peak in self._groups:
            group["lr"] = peak["lr"] * rate_factor
            if self._plan.optimiser == "openai_adam":
                # It folds the bias correction into the rate. That is AdamW with these two changes.
                first, second = (1 - beta**self._steps for beta in peak["betas"])
                group["eps"] = peak["eps"] / second**0.5
                group["weight_decay"] = peak["weight_decay"] * second**0.5 / first
        for optimiser in self._optimisers:
            optimiser.step()
            optimiser.zero_grad()
        return norm

    def _clip(self) -> float:
        gradients = [each.grad for each in self.weights if each.grad is not None]
        # Dot products: on a CPU they are several times quicker than `vector_norm`.
        flat = (gradient.reshape(-1) for gradient in gradients)
        norm = float(torch.stack([each @ each for each in flat]).sum().sqrt())
        if norm > self._plan.clip:
            for gradient in gradients:
                gradient.mul_(self._plan.clip / norm)
        return norm
