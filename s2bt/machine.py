"""This machine: its cores, its allocator, and the number format that it is fastest in, unless S2BT_PRECISION says."""

import ctypes
import functools
import gc
import os
import platform
from pathlib import Path

from s2bt.errors import S2btError

PRECISIONS = ("auto", "int8", "bfloat16", "float32")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_memory() -> None:
    """Has glibc reuse a block's freed arrays, which it would hand back to the system and then fault in again."""
    if glibc := _glibc():
        for setting, megabytes in ((-1, 200), (-2, 64), (-3, 32)):  # M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD.
            glibc.mallopt(setting, megabytes << 20)


def return_memory() -> None:
    """glibc keeps what threads have freed, until it is asked for it."""
    gc.collect()
    if glibc := _glibc():
        glibc.malloc_trim(0)


def wanted() -> str:
    name = os.environ.get("S2BT_PRECISION", "").strip().lower() or "auto"
    if name not in PRECISIONS:
        raise S2btError(f"S2BT_PRECISION={name} is unknown. Choose from {', '.join(PRECISIONS)}.")
    return name


@functools.cache
def _features() -> set[str]:
    info = Path("/proc/cpuinfo")
    return set(info.read_text().split()) if info.exists() else set()


@functools.cache
def _has_gpu() -> bool:
    if not Path("/dev/nvidiactl").exists() and not Path("/dev/dxg").exists():
        return False
    import tensorflow as tf

    return bool(tf.config.list_physical_devices("GPU"))


def bfloat16() -> bool:
    return wanted() == "bfloat16" or (wanted() != "float32" and "avx512_bf16" in _features())


def lite() -> bool:
    """Whether converted copies of networks may run: on Linux, without a GPU."""
    return wanted() == "int8" or (wanted() == "auto" and bool(_features()) and not _has_gpu())


def int8(converted: bool = False) -> bool:
    """With only AVX2, int8 is a little quicker than float32: enough for a network that is already `converted`."""
    quick = {"avx512_vnni", "avx_vnni", "asimddp", *["avx2"] * converted}
    return wanted() == "int8" or (lite() and bool(_features() & quick))
