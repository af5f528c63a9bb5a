"""An encoder and its head as an ONNX graph, traced from the one Transformer.

The graph takes padded rows, as every runtime's tokenizer gives them, and packs them itself. So its
matrix products see no padding either.
Shapes: B rows, L slots in a row, T tokens, W width, H heads, C outputs.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch
from numpy.typing import NDArray
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, RemoveUnusedNodesPass
from torch import Tensor, nn
from torch.nn import functional

from foretell.models.backbone import Backbone
from foretell.nn.batch import Batch, Rows
from foretell.options import ExportPrecision
from foretell.tasks.spec import Export

_OPSET = 21
_RUNTIME = "com.microsoft"  # the domain of ONNX Runtime's own operators
_INT8_ACTIVATIONS = 4  # as MatMulNBits numbers its levels of accuracy
_BLOCK = 32  # weights or activations that share a scale


class Padded(nn.Module):
    """Padded rows in, and logits out: [B, C] for texts, or [B, L, C] for tokens."""

    def __init__(self, backbone: Backbone, model: Export) -> None:
        super().__init__()
        assert model.weight is not None and model.bias is not None
        self.backbone, self.transformer = replace(backbone, frozen=None), backbone.transformer
        self.pools = model.head == "sequence"
        self.weight, self.bias = nn.Buffer(model.weight), nn.Buffer(model.bias)

    def forward(self, ids: Tensor, mask: Tensor, segments: Tensor | None = None) -> Tensor:
        filled, (count, length) = mask != 0, ids.shape
        scatter = filled.flatten().nonzero()[:, 0]  # [T]
        torch._check(scatter.size(0) > 1)  # or the tracer cannot rule out the path for one row
        gather = (mask.flatten().cumsum(0) - 1).clamp(min=0)  # [B * L]
        positions = (mask.cumsum(1) - 1).clamp(min=0)  # [B, L]
        segments = torch.zeros_like(ids) if segments is None else segments
        flat = [it.flatten().index_select(0, scatter) for it in (ids, positions, segments)]
        rows = Rows(count, length, False, gather, scatter, filled[:, None, None])
        # No encoder reads `previous` or `offsets`.
        batch = Batch(flat[0], flat[1], flat[2], previous=scatter, offsets=[], rows=rows)

        hidden = self.backbone.hidden_states([], batch)  # [T, W]
        hidden = hidden.index_select(0, gather).unflatten(0, (count, length))  # [B, L, W]
        if self.pools:
            hidden = self._mean(hidden, filled, positions)
        config = self.transformer.config
        if self.pools or config.norm_place == "pre":
            epsilon = config.norm_epsilon if config.norm_place == "pre" else 1e-12
            hidden = functional.layer_norm(hidden, [config.width], eps=epsilon)
        return functional.linear(hidden, self.weight, self.bias)

    def _mean(self, hidden: Tensor, filled: Tensor, positions: Tensor) -> Tensor:
        """`Backbone.mean` over padded rows, which needs no scattered sum."""
        weights = filled[:, :, None].float()  # [B, L, 1 or H]
        if self.backbone.pooling == "cls":
            weights = weights * (positions == 0)[:, :, None]
        elif self.transformer.distance_bias is not None:
            weights = weights * self.transformer.bias_at(positions).movedim(0, -1).exp()
        shares = weights / weights.sum(dim=1, keepdim=True)
        return (hidden.unflatten(2, (shares.size(2), -1)) * shares[..., None]).sum(dim=1).flatten(1)


def write_graph(path: Path, model: Padded, inputs: list[str], precision: ExportPrecision) -> None:
    transformer = model.transformer
    shape = 2, transformer.config.local_reach + 3  # past any local window, so its mask is traced
    with torch.no_grad(), _quietly():
        program = torch.onnx.export(
            model.eval(),
            tuple(torch.ones(shape, dtype=torch.long, device=transformer.device) for _ in inputs),
            input_names=inputs,
            output_names=["logits"],
            dynamic_shapes=[{0: "batch", 1: "sequence"}] * len(inputs),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    if precision == "int8":
        _to_int8(program.model)
    ClearMetadataAndDocStringPass()(program.model)  # its stack traces name the user's folders
    program.save(path, external_data=False)  # but past 1.5 GB, the weights go beside it anyway


def _to_int8(model: ir.Model) -> None:
    """Store the blocks' matrices and the embedding in 8 bits, for ONNX Runtime's own operators.

    Activations get a scale for each block too. With one scale for all, as in `quantize_dynamic`,
    MPNet's few huge channels would leave no levels for the rest.
    """
    graph = model.graph
    for name, weight in list(graph.initializers.items()):
        is_matrix = name.startswith("transformer.") and name.endswith("weight")
        for node in weight.consumers():
            settings = {"bits": 8, "block_size": _BLOCK}
            if node.op_type == "Gemm" and is_matrix:
                inputs, _, *bias = node.inputs
                outs, ins = _array(weight).shape
                levels, scales = _quantised(graph, weight, in_blocks=True)
                operator, operands = "MatMulNBits", [inputs, levels, scales, None, None, *bias]
                settings |= {"K": ins, "N": outs, "accuracy_level": _INT8_ACTIVATIONS}
            elif node.op_type == "Gather" and name == "transformer.embedding":
                levels, scales = _quantised(graph, weight, in_blocks=False)
                operator, operands = "GatherBlockQuantized", [levels, node.inputs[1], scales]
            else:
                continue
            new = ir.node(operator, operands, settings, domain=_RUNTIME)
            ir.convenience.replace_nodes_and_values(
                graph, node, [node], [new], node.outputs, new.outputs
            )
    graph.opset_imports[_RUNTIME] = 1
    RemoveUnusedNodesPass()(model)


def _array(weight: ir.Value) -> NDArray[np.float32]:
    assert weight.const_value is not None
    return weight.const_value.numpy()


def _quantised(graph: ir.Graph, weight: ir.Value, *, in_blocks: bool) -> list[ir.Value]:
    """Add a matrix's levels, with 128 for zero, and a scale for each block of each row."""
    matrix = _array(weight)
    rows, columns = matrix.shape
    blocks = np.pad(matrix, [(0, 0), (0, -columns % _BLOCK)]).reshape(rows, -1, _BLOCK)
    scales = np.abs(blocks).max(axis=2).clip(min=1e-30) / 127
    levels = (np.rint(blocks / scales[..., None]) + 128).astype(np.uint8)
    if not in_blocks:
        levels = levels.reshape(rows, -1)[:, :columns]
    added = [
        ir.val(f"{weight.name}.{name}", const_value=ir.tensor(array))
        for name, array in (("levels", levels), ("scales", scales))
    ]
    for value in added:
        graph.register_initializer(value)
    return added


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter remarks on its own insides, and on torchvision's absence."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
