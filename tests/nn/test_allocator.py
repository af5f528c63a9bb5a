import platform
import subprocess
import sys

import psutil
import pytest
import torch

from foretell.nn.memory import freed_memory_kept

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or platform.libc_ver()[0] != "glibc",
    reason="other allocators are left alone",
)

CPU = torch.device("cpu")
SIZE = 200_000_000  # bytes, far above what glibc keeps by itself


def resident():
    return psutil.Process().memory_info().rss


def use_and_free():
    torch.ones(SIZE, dtype=torch.uint8)


def kept_inside_and_given_back_after():
    before = resident()
    with freed_memory_kept(CPU):
        use_and_free()
        assert resident() - before > 0.9 * SIZE
    assert resident() - before < 0.1 * SIZE
    use_and_free()
    assert resident() - before < 0.1 * SIZE


def left_alone():
    before = resident()
    with freed_memory_kept(CPU):
        use_and_free()
        assert resident() - before < 0.1 * SIZE


def in_a_fresh_process(check):
    """Once an allocation has failed, as in other tests, glibc uses an arena that keeps nothing."""
    subprocess.run([sys.executable, __file__, check.__name__], check=True)


def test_freed_memory_is_kept_inside_and_given_back_after():
    in_a_fresh_process(kept_inside_and_given_back_after)


def test_the_users_own_settings_are_left_alone(monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.perturb=0")
    in_a_fresh_process(left_alone)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
