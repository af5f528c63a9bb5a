"""How many threads a model computes on."""

import os


def usable_cores() -> int:
    """ONNX Runtime would take every core of the machine, whatever this process may use."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
