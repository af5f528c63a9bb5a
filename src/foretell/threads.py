"""How many threads a model computes on. Each library has a pool, and a limit, of its own."""

import math
import os
from contextlib import suppress
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
# The microseconds of CPU that are allowed, and in how many. Version 1 has a file for each.
_QUOTA_FILES = ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]


def allowed_cores() -> int:
    """Return the cores that this process may run on, or a container's quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _quota() or cores or 1)


def usable_cores() -> int:
    """Return the default limit. Ray and Spark tell a worker its share in OMP_NUM_THREADS."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return min(int(asked), allowed_cores())
    return allowed_cores()


def limit_threads(threads: int | None) -> None:
    """Limit the tokenizer and NumPy, for the whole process. An engine sets its own limit."""
    if (limit := threads or usable_cores()) == 1 or limit < allowed_cores():
        # The tokenizer's pool has a thread for each allowed core and cannot shrink, so do without.
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
    if threads:
        from threadpoolctl import threadpool_limits

        threadpool_limits(threads, user_api="blas")


def _quota() -> int | None:
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # no quota is written "max", or -1
            words = " ".join((_CGROUP / name).read_text(encoding="ascii") for name in names).split()
            allowed, period = map(int, words)
            if allowed > 0:
                return math.ceil(allowed / period)
    return None
