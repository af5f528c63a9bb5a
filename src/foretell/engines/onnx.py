"""An export's graph as an engine, in ONNX Runtime.

Shapes: S sequences, L tokens in the longest, U rows of logits, C outputs.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foretell.errors import InputError
from foretell.files.stored import intact
from foretell.installs import needs_extra
from foretell.metrics.intervals import Values
from foretell.threads import usable_cores
from foretell.tokens.packed import Packed

_TOKENS_PER_PASS, _TOKENS_WITH_NO_LAYERS = 1024, 4096


class OnnxEngine:
    on_cpu = True

    def __init__(
        self,
        graph: Path,
        threads: int | None,
        *,
        layers: int,
        parameters: int,
        scale: float = 1.0,
        shift: float = 0.0,
        takes_turns: bool = False,
    ) -> None:
        """For other callers, the graph applies this `scale` and `shift` to the head's outputs."""
        self.has_layers = layers > 0
        self.tokens_per_pass = _TOKENS_PER_PASS if layers else _TOKENS_WITH_NO_LAYERS
        self._session = _session(graph, threads or usable_cores(), takes_turns)
        self._takes_segments = any(
            each.name == "token_type_ids" for each in self._session.get_inputs()
        )
        self._scale, self._shift = scale, shift
        self._size = parameters, graph.stat().st_size / 1e6

    def size(self) -> tuple[int, float]:
        return self._size

    def __call__(self, packed: Packed) -> Values:
        (logits,) = self._session.run(None, self._padded(packed))  # [S, C], or [S, L, C] for tags
        if packed.reads is not None:
            sequences = np.arange(len(packed)).repeat(packed.reads.sizes)
            logits = logits[sequences, packed.reads.values[:, 0]]  # [U, C]
        return (logits.astype(np.float64) - self._shift) / self._scale

    def _padded(self, packed: Packed) -> dict[str, NDArray[Any]]:
        sizes, slots = packed.ids.sizes[:, None], np.arange(packed.ids.sizes.max())
        is_filled = slots < sizes  # [S, L]
        ids = np.zeros(is_filled.shape, np.int64)
        ids[is_filled] = packed.ids.values
        inputs: dict[str, NDArray[Any]] = {
            "input_ids": ids,
            "attention_mask": is_filled.astype(np.int64),
        }
        if self._takes_segments:
            is_second = is_filled & (slots >= sizes - packed.second_segments[:, None])
            inputs["token_type_ids"] = is_second.astype(np.int64)
        if packed.features is not None:
            inputs["features"] = packed.features
        return inputs


def _session(graph: Path, threads: int, takes_turns: bool) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # which it reads as it is imported
    try:
        import onnxruntime
    except ImportError:
        raise InputError(needs_extra("An ONNX export", "onnx")) from None
    if not os.path.isfile(graph):
        raise InputError(
            f"{graph.parent} is an ONNX export that lacks {graph.name}. Copy the whole folder."
        )
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if takes_turns:  # or its idle threads spin on the cores that a cascade's next stage needs
        options.add_session_config_entry("session.force_spinning_stop", "1")
    with intact(graph, Exception):  # its errors have no narrower class in common
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
