"""Which optimiser updates which weights at what rate, and the state that training builds up."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from foretell.errors import InputError
from foretell.nn.memory import release_cache
from foretell.runs import migrations
from foretell.training.history import History
from foretell.training.muon import Muon
from foretell.training.parameters import height
from foretell.training.plan import Plan
from foretell.training.rows import RowAdam

_BETAS = {"adamw": (0.9, 0.98), "muon": (0.9, 0.99), "openai_adam": (0.9, 0.999)}
_EPSILON = 1e-8
_ADAM_RATE_BESIDE_MUON = 0.7
_TABLE_RATE_BESIDE_MUON, _TABLE_DECAY_MULTIPLE = 6.0, 3.0  # a row is updated seldom


class Optimiser:
    """AdamW on all trainable weights, or with Muon taking over the matrices inside blocks."""

    def __init__(self, model: nn.Module, plan: Plan) -> None:
        self._plan = plan
        named = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.weights: list[Tensor] = list(named.values())
        # An n-gram table's step does not depend on its gradient's size, so it is not clipped.
        self._clipped = [
            weight for name, weight in named.items() if ".ngram_embedding." not in name
        ]
        self._names: dict[Tensor, str] = {weight: name for name, weight in named.items()}
        groups: dict[tuple[float, float], list[Tensor]] = defaultdict(list)  # by rate and decay
        muon_matrices, tables = [], []
        top = max((height(name) for name in named if ".blocks." in name), default=0)
        for name, weight in named.items():
            is_matrix = weight.ndim == 2
            if ".ngram_embedding." in name:
                tables.append(weight)
            elif plan.optimiser != "muon":
                multiple = plan.layer_decay ** (top - min(top, height(name)))
                multiple *= plan.head_lr_multiple if name.startswith("head.") else 1
                groups[plan.lr * multiple, plan.weight_decay if is_matrix else 0.0].append(weight)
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
        for table in tables:
            rate = plan.lr * (_TABLE_RATE_BESIDE_MUON if plan.optimiser == "muon" else 1)
            self._optimisers.append(
                RowAdam(table, lr=rate, weight_decay=plan.weight_decay * _TABLE_DECAY_MULTIPLE)
            )
        self._peaks = [dict(group) for group in self._groups()]

    def clip(self) -> float:
        """Clip the gradients, and return the norm that they had."""
        gradients = [weight.grad for weight in self._clipped if weight.grad is not None]
        vectors = (gradient.reshape(-1) for gradient in gradients)
        norm = float(torch.stack([vector @ vector for vector in vectors]).sum().sqrt())
        if norm > self._plan.clip:
            for gradient in gradients:
                gradient.mul_(self._plan.clip / norm)
        return norm

    def step(self, number: int, rate_factor: float) -> None:
        """Update the weights. Steps are numbered from 1."""
        for group, peak in zip(self._groups(), self._peaks, strict=True):
            group["lr"] = peak["lr"] * rate_factor
            if self._plan.optimiser == "openai_adam" and "betas" in peak:
                # It folds the bias correction into the rate. That is AdamW with these two changes.
                first, second = (1 - beta**number for beta in peak["betas"])
                group["eps"] = peak["eps"] / second**0.5
                group["weight_decay"] = peak["weight_decay"] * second**0.5 / first
        for optimiser in self._optimisers:
            try:
                optimiser.step()
            except RuntimeError as error:
                if "overflow" not in str(error):
                    raise
                raise InputError(
                    f"Training diverged at step {number:,}: the update overflows. "
                    "Start again with a lower --lr or --weight-decay."
                ) from None
            optimiser.zero_grad()
        release_cache(self.weights[0].device)

    def state(self) -> dict[str, Tensor]:
        return {
            f"{self._names[weight]}.{kind}": tensor
            for optimiser in self._optimisers
            for weight, tensors in optimiser.state.items()
            for kind, tensor in tensors.items()
        }

    def names(self) -> list[list[str]]:
        """Return the weights of each optimiser, in its own order."""
        return [
            [self._names[weight] for group in optimiser.param_groups for weight in group["params"]]
            for optimiser in self._optimisers
        ]

    def restore(self, state: dict[str, Tensor]) -> None:
        weights = {name: weight for weight, name in self._names.items()}
        places = {
            name: (which, index, weights[name])
            for which, names in enumerate(self.names())
            for index, name in enumerate(names)
        }
        nested: list[dict[int, dict[str, Tensor]]] = [defaultdict(dict) for _ in self._optimisers]
        for key, tensor in state.items():
            name, _, kind = key.rpartition(".")
            which, index, weight = places[name]
            if kind == "row_moments":
                _check_shape(key, tensor, weight[:, :2])
            elif kind != "step":  # Muon stacks the velocities of matrices that are alike
                _check_shape(key, tensor[0] if kind == "velocity" else tensor, weight)
            nested[which][index][kind] = tensor.clone()  # so that it no longer refers to the file
        for optimiser, own in zip(self._optimisers, nested, strict=True):
            optimiser.load_state_dict(optimiser.state_dict() | {"state": own})

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimiser in self._optimisers for group in optimiser.param_groups]


class State:
    """Everything that a stage of training changes, apart from the weights themselves.

    There is no random state: batch order and dropout follow from the seed and the position.
    """

    def __init__(self, model: nn.Module, plan: Plan, kept: dict[str, Tensor] | None = None) -> None:
        self.optimiser, self.history = Optimiser(model, plan), History()
        trained = {
            name: weight for name, weight in model.named_parameters() if weight.requires_grad
        }
        self.changing: dict[str, Tensor] = {**trained, **dict(model.named_buffers())}
        self._best: dict[str, Tensor] = {}  # empty if the last weights are the best
        self._kept = {} if kept is None else kept  # the stage's own, which `restore` fills

    def mark_best(self, *, last: bool) -> None:
        changing = {} if last else self.changing
        self._best = {name: tensor.detach().clone() for name, tensor in changing.items()}

    def return_to_best(self) -> None:
        for name, best in self._best.items():
            self.changing[name].data.copy_(best)

    def swap_with_best(self) -> None:
        for name, best in self._best.items():
            present = self.changing[name].detach().clone()
            self.changing[name].data.copy_(best)
            best.copy_(present)

    def tensors(self) -> dict[str, Tensor]:
        groups = {"best": self._best, "kept": self._kept, "optimiser": self.optimiser.state()}
        return {f"{kind}.{name}": own[name] for kind, own in groups.items() for name in own}

    def restore(self, history: History, tensors: dict[str, Tensor]) -> None:
        groups: dict[str, dict[str, Tensor]] = {"best": {}, "kept": {}, "optimiser": {}}
        named = migrations.named_state(tensors, list(self.changing), self.optimiser.names())
        for key, tensor in named.items():
            kind, _, name = key.partition(".")
            groups[kind][name] = tensor
        self._best = {name: tensor.clone() for name, tensor in groups["best"].items()}
        self._kept.update({name: tensor.clone() for name, tensor in groups["kept"].items()})
        for name, stored in [*self._best.items(), *self._kept.items()]:
            _check_shape(name, stored, self.changing[name])
        self.history = history
        self.optimiser.restore(groups["optimiser"])


def _check_shape(name: str, stored: Tensor, wanted: Tensor) -> None:
    """The fused optimiser does not check, and would write past the end of another run's state."""
    if stored.shape != wanted.shape:
        raise ValueError(f"{name} has the shape {list(stored.shape)}")
