"""An encoder and its head as an ONNX graph, traced from the one Transformer.

The graph takes padded rows, as every runtime's tokenizer gives them, and packs them itself. So its
matrix products see no padding either.
Shapes: B rows, L slots in a row, T tokens, W width, H heads, F features, C outputs.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from numpy.typing import NDArray
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, RemoveUnusedNodesPass
from torch import Tensor, nn
from torch.nn import functional

from foretell.models.backbone import Backbone
from foretell.nn.batch import Batch, RowLayout
from foretell.nn.precision import prepared_for_int8
from foretell.options import ExportPrecision
from foretell.tasks.spec import Export

_OPSET = 21
_RUNTIME = "com.microsoft"  # the domain of ONNX Runtime's own operators
# Without VNNI, x86 adds pairs of signed products in 16 bits. In a short row many weights lie near
# the largest, and would overflow that. Unsigned weights are slower, but cannot.
_NARROW = 256
_BLOCK = 32  # of the embedding's weights, that share a scale
_TABLES = "transformer.embedding", "transformer.ngram_embedding.table"
_HALVES = ir.DataType.FLOAT16, ir.DataType.BFLOAT16


class Padded(nn.Module):
    """Padded rows in, and logits out: [B, C] for texts, or [B, L, C] for tokens."""

    def __init__(self, backbone: Backbone, model: Export) -> None:
        super().__init__()
        assert model.weight is not None and model.bias is not None
        self.backbone, self.transformer = replace(backbone, frozen=None), backbone.transformer
        self.pools = model.head == "sequence"
        self.weight, self.bias = nn.Buffer(model.weight), nn.Buffer(model.bias)

    def forward(
        self,
        ids: Tensor,
        mask: Tensor,
        segments: Tensor | None = None,
        features: Tensor | None = None,
    ) -> Tensor:
        filled, (count, length) = mask != 0, ids.shape
        scatter = filled.flatten().nonzero()[:, 0]  # [T]
        torch._check(scatter.size(0) > 1)  # or the tracer cannot rule out the path for one row
        gather = (mask.flatten().cumsum(0) - 1).clamp(min=0)  # [B * L]
        positions = (mask.cumsum(1) - 1).clamp(min=0)  # [B, L]
        segments = torch.zeros_like(ids) if segments is None else segments
        flat = [padded.flatten().index_select(0, scatter) for padded in (ids, positions, segments)]
        rows = RowLayout(count, length, False, gather, scatter, filled[:, None, None])
        previous = gather.index_select(0, scatter) - flat[1].clamp(max=1)  # n-grams read it
        batch = Batch(flat[0], flat[1], flat[2], previous, offsets=[], rows=rows)

        hidden = self.backbone.hidden_states([], batch)  # [T, W]
        hidden = hidden.index_select(0, gather).unflatten(0, (count, length))  # [B, L, W]
        if self.pools:
            hidden = self._mean(hidden, filled, positions)
        config = self.transformer.config
        if self.pools or config.norm_place == "pre":
            epsilon = config.norm_epsilon if config.norm_place == "pre" else 1e-12
            hidden = functional.layer_norm(hidden, [config.width], eps=epsilon)
        if features is not None:
            hidden = torch.cat([hidden, features], dim=1)  # [B, W + F]
        return functional.linear(hidden, self.weight, self.bias)

    def _mean(self, hidden: Tensor, filled: Tensor, positions: Tensor) -> Tensor:
        """`Backbone.mean` over padded rows, which needs no scattered sum."""
        weights = filled[:, :, None].float()  # [B, L, 1 or H]
        if self.backbone.pooling == "cls":
            weights = weights * (positions == 0)[:, :, None]
        elif self.transformer.distance_bias is not None:
            weights = weights * self.transformer.bias_at(positions).movedim(0, -1).exp()
        normalised = weights / weights.sum(dim=1, keepdim=True)
        by_head = hidden.unflatten(2, (normalised.size(2), -1))  # [B, L, H, W / H]
        return (by_head * normalised[..., None]).sum(dim=1).flatten(1)


def write_graph(path: Path, model: Padded, inputs: list[str], precision: ExportPrecision) -> None:
    transformer, device = model.transformer, model.transformer.device
    shape = 2, transformer.config.local_reach + 3  # past any local window, so its mask is traced
    tokens = ["ids", "mask", "segments"] if "token_type_ids" in inputs else ["ids", "mask"]
    example = {name: torch.ones(shape, dtype=torch.long, device=device) for name in tokens}
    axes = {name: {0: "batch", 1: "sequence"} for name in tokens}
    if "features" in inputs:
        width = model.weight.size(1) - transformer.config.width
        example["features"], axes["features"] = torch.ones(2, width, device=device), {0: "batch"}
    with torch.no_grad(), _quietly():
        program = torch.onnx.export(
            model.eval(),
            kwargs=example,
            input_names=inputs,
            output_names=["logits"],
            dynamic_shapes=axes,
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    if precision == "int8":
        _to_int8(program.model)
    _to_half_where_exact(program.model)
    ClearMetadataAndDocStringPass()(program.model)  # its stack traces name the user's folders
    program.save(path, external_data=False)  # but past 1.5 GB, the weights go beside it anyway


def _to_int8(model: ir.Model) -> None:
    """Store the blocks' matrices and the tables in 8 bits, for ONNX Runtime's own operators."""
    graph = model.graph
    for name, weight in list(graph.initializers.items()):
        is_matrix = name.startswith("transformer.") and name.endswith("weight")
        for node in weight.consumers():
            tape = _Tape(graph, weight)
            if node.op_type == "Gemm" and is_matrix:
                new = _int8_product(tape, node.inputs[0], *node.inputs[2:])
            elif node.op_type == "Gather" and name in _TABLES:
                new = _int8_lookup(tape, node.inputs[1])
            else:
                continue
            ir.convenience.replace_nodes_and_values(
                graph, node, [node], tape.nodes, node.outputs, [new]
            )
    graph.opset_imports[_RUNTIME] = 1
    RemoveUnusedNodesPass()(model)


def _to_half_where_exact(model: ir.Model) -> None:
    """Store in 16 bits each matrix that loses nothing by it, as its run does. It computes in 32."""
    graph = model.graph
    for weight in list(graph.initializers.values()):
        if (half := _exact_half(weight)) is None:
            continue
        for node, position in list(weight.uses()):
            # Only the rows that are read of a table are widened. A matrix is, once, as it loads.
            is_lookup = node.op_type == "Gather" and position == 0
            tape = _Tape(graph, weight)
            source = tape("Gather", half, node.inputs[1]) if is_lookup else half
            widened = tape("Cast", source, to=int(ir.DataType.FLOAT))
            if is_lookup:
                tape.nodes[0].attributes.update(node.attributes)
                ir.convenience.replace_nodes_and_values(
                    graph, node, [node], tape.nodes, node.outputs, [widened]
                )
            else:
                graph.insert_before(node, tape.nodes)
                node.replace_input_with(position, widened)
    RemoveUnusedNodesPass()(model)


def _exact_half(weight: ir.Value) -> NDArray[Any] | None:
    assert weight.const_value is not None
    matrix = weight.const_value.numpy()
    if matrix.dtype != np.float32 or matrix.ndim != 2:
        return None
    halves = (matrix.astype(kind.numpy()) for kind in _HALVES)
    with np.errstate(over="ignore"):
        return next((half for half in halves if np.array_equal(half, matrix)), None)


class _Tape:
    """Collects the nodes that replace one use of a weight. An array becomes an initializer."""

    def __init__(self, graph: ir.Graph, weight: ir.Value) -> None:
        assert weight.const_value is not None
        self._graph, self.matrix = graph, weight.const_value.numpy()
        self.nodes: list[ir.Node] = []

    def __call__(self, operator: str, *operands: Any, domain: str = "", **given: int) -> ir.Value:
        inputs = [
            operand if isinstance(operand, ir.Value) else self._constant(operand)
            for operand in operands
        ]
        self.nodes.append(ir.node(operator, inputs, given, domain=domain))
        return self.nodes[-1].outputs[0]

    def _constant(self, values: Any) -> ir.Value:
        array = np.array(values, order="C")
        name = f"{array.dtype}{list(array.shape)}.{sha256(array.tobytes()).hexdigest()[:16]}"
        if name not in self._graph.initializers:  # equal arrays are stored once
            self._graph.register_initializer(ir.val(name, const_value=ir.tensor(array)))
        return self._graph.initializers[name]


def _int8_product(add: _Tape, inputs: Any, *bias: Any) -> ir.Value:
    """As `Int8Product`: rotate, scale each token, and multiply whole numbers."""
    prepared = prepared_for_int8(torch.tensor(add.matrix))
    weight, rotation, scales = (tensor.numpy() for tensor in prepared)
    step, zero = np.float32(1 / 127), np.uint8(128)
    levels, zeros = np.rint(weight.T / scales).astype(np.int8), []  # [I, O]
    if len(levels) < _NARROW:
        scales = np.abs(weight).max(axis=1).clip(min=1e-20) * step
        levels, zeros = np.rint(weight.T / scales + zero).astype(np.uint8), [zero]
    groups = add("MatMul", add("Reshape", inputs, [-1, len(rotation)]), rotation)
    rotated = add("Reshape", groups, [-1, len(levels)])  # [T, I]
    largest = add("Max", add("ReduceMax", add("Abs", rotated), [1]), np.float32(1e-20))  # [T, 1]
    rounded = add("QuantizeLinear", add("Div", rotated, largest), step, zero)
    operands = rounded, levels, step, scales, zero, *zeros
    outputs = add("Mul", add("MatMulIntegerToFloat", *operands, domain=_RUNTIME), largest)
    return add("Add", outputs, *bias) if bias else outputs


def _int8_lookup(add: _Tape, tokens: Any) -> ir.Value:
    """Each block of a row has a scale, and 128 stands for zero."""
    rows, columns = add.matrix.shape
    blocks = np.pad(add.matrix, [(0, 0), (0, -columns % _BLOCK)]).reshape(rows, -1, _BLOCK)
    scales = np.abs(blocks).max(axis=2).clip(min=1e-30) / 127
    levels = (np.rint(blocks / scales[..., None]) + 128).astype(np.uint8).reshape(rows, -1)
    operands = levels[:, :columns], tokens, scales
    return add("GatherBlockQuantized", *operands, domain=_RUNTIME, bits=8, block_size=_BLOCK)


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
