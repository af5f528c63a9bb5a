"""Memory: refusing work that cannot fit, naming the remedy, and keeping what a step has freed."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from foretell.errors import InputError

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # as malloc.h numbers them
_KEEPING = {_TRIM_THRESHOLD: -1, _MMAP_MAX: 0}
# Settings cannot be read back. These are what glibc itself comes to in a program of large arrays.
_DEFAULTS = {_TRIM_THRESHOLD: 64 << 20, _MMAP_THRESHOLD: 32 << 20, _MMAP_MAX: 65_536}
_MY_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_CGROUP_NAMES = {  # by controller, for v2 and v1: the limit, the usage, and the statistics' prefix
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def require_memory(size: int, what: str, remedy: str, device: torch.device | None = None) -> None:
    if device is not None and device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + cached
    else:
        free = min([psutil.virtual_memory().available + _free_swap(), *_free_in_cgroups()])
    if size > free:
        raise InputError(
            f"{what} needs {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. "
            f"{remedy}."
        )


def _free_swap() -> int:
    try:
        return int(psutil.swap_memory().free)
    except (RuntimeError, OSError, psutil.Error):  # Windows, with its performance counters off
        return 0


def _free_in_cgroups() -> Iterator[int]:
    """Yield the room under each limit on this process. The kernel can reclaim cached files."""
    for line in _MY_CGROUPS.read_text("utf-8").splitlines() if _MY_CGROUPS.exists() else ():
        _, controller, own = line.split(":", 2)
        group = Path(own.lstrip("/"))  # a container may see its own group as the root
        for folder in (_CGROUPS / controller / path for path in (group, *group.parents)):
            with suppress(KeyError, OSError, ValueError):  # no limit here, or "max"
                *files, prefix = _CGROUP_NAMES[controller]
                limit, usage = (int((folder / name).read_bytes()) for name in files)
                lines = (folder / "memory.stat").read_text("utf-8").splitlines()
                stat = dict(map(str.split, lines))
                cache = int(stat.get(f"{prefix}active_file", 0))
                cache += int(stat.get(f"{prefix}inactive_file", 0))
                yield max(0, limit - usage + cache)


def release_cache(device: torch.device) -> None:
    """MPS keeps memory for every shape that it meets, and packed batches seldom repeat one."""
    if device.type == "mps":
        cached = torch.mps.driver_allocated_memory() - torch.mps.current_allocated_memory()
        if cached > torch.mps.recommended_max_memory() / 4:
            getattr(torch.mps, "clear_graph_cache", lambda: None)()  # not in every version
            torch.mps.empty_cache()


@contextmanager
def freed_memory_kept(device: torch.device) -> Iterator[None]:
    """Hold on to the process's freed memory, and give it all back at the end.

    glibc hands a large tensor's memory back to the system as soon as it is freed. The next step
    then takes a fault on every page, which on a CPU can be a fifth of the step.
    """
    if device.type != "cpu" or not _is_ours_to_tune():
        yield
        return
    libc = ctypes.CDLL(None)
    for setting in _KEEPING.items():
        libc.mallopt(*setting)
    try:
        yield
    finally:
        for setting in _DEFAULTS.items():
            libc.mallopt(*setting)
        libc.malloc_trim(0)


def _is_ours_to_tune() -> bool:
    by_user = {"MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_MMAP_MAX_"}
    if by_user & os.environ.keys() or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", ""):
        return False
    return sys.platform == "linux" and platform.libc_ver()[0] == "glibc"
