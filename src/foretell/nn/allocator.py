"""Keeping freed memory for the next step.

glibc hands a large tensor's memory back to the system as soon as it is freed. The next step then
asks for it again and takes a fault on every page, which on a CPU can be a fifth of the step.
"""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # as malloc.h numbers them
_KEEPING = {_TRIM_THRESHOLD: -1, _MMAP_MAX: 0}
# Settings cannot be read back. These are what glibc itself comes to in a program of large arrays.
_USUAL = {_TRIM_THRESHOLD: 64 << 20, _MMAP_THRESHOLD: 32 << 20, _MMAP_MAX: 65_536}


@contextmanager
def freed_memory_kept(device: torch.device) -> Iterator[None]:
    """Hold on to the process's freed memory, and give it all back at the end."""
    if device.type != "cpu" or not _is_ours_to_tune():
        yield
        return
    libc = ctypes.CDLL(None)
    for setting in _KEEPING.items():
        libc.mallopt(*setting)
    try:
        yield
    finally:
        for setting in _USUAL.items():
            libc.mallopt(*setting)
        libc.malloc_trim(0)


def _is_ours_to_tune() -> bool:
    by_user = {"MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_MMAP_MAX_"}
    if by_user & os.environ.keys() or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", ""):
        return False
    return sys.platform == "linux" and platform.libc_ver()[0] == "glibc"
