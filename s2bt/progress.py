"""Long loops: progress bars on a terminal's standard error, and work overlapped on threads."""

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from s2bt import machine

T = TypeVar("T")
R = TypeVar("R")

_quiet = threading.Lock()


def bar(items: Iterable[T] | None, label: str, total: int | None = None, unit: str = "it") -> Any:
    return tqdm(items, desc=label, total=total, unit=unit, disable=None, leave=False, dynamic_ncols=True)


@contextlib.contextmanager
def without_native_logs() -> Iterator[None]:
    """The C++ code of ScaNN and LiteRT reports its progress on standard error, and has no setting for that."""
    with _quiet, Path(os.devnull).open("w") as nowhere, os.fdopen(os.dup(2), "w") as saved:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved.fileno(), 2)


@functools.cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(16, machine.cores()))


def _job_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(4, 1 + machine.cores()), "each")


def in_order(work: Callable[[T], R], items: Iterable[T], pool: ThreadPoolExecutor | None = None) -> Iterator[R]:
    """`map` on every core, only a few items ahead of the caller. `work` must not use the same `pool` in turn."""
    pending: collections.deque[Any] = collections.deque()
    try:
        for item in items:
            pending.append((pool or _workers()).submit(work, item))
            if len(pending) > min(16, machine.cores()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait(pending)  # The caller may be about to close what they read.


def _one_blas_thread() -> Any:
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def every(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Parts of one large array, on every core. `each` already has the cores busy."""
    if len(items) < 3 or threading.current_thread().name.startswith("each"):
        return list(map(work, items))
    with _one_blas_thread():
        return list(in_order(work, items))


def each(work: Callable[[T], R], items: Sequence[T], label: str, unit: str) -> list[R]:
    """Does independent jobs on a few threads, so that one's reading overlaps another's computing."""
    if len(items) == 1:
        return [work(items[0])]
    with _job_threads() as pool, _one_blas_thread():
        return list(bar(pool.map(work, items), label, len(items), unit))


def overlapped(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`in_order` for whole jobs, which may call it for their parts."""
    with _job_threads() as pool:
        yield from in_order(work, items, pool)


def ahead(items: Iterable[T]) -> Iterator[T]:
    """Produces the next item in a thread while the caller works on this one."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next, iterator, None)
        while (item := pending.result()) is not None:
            pending = pool.submit(next, iterator, None)
            yield item
