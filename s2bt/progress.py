"""Long loops: progress bars on a terminal's standard error, and work overlapped on threads."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")


def bar(items: Iterable[T] | None, label: str, total: int | None = None, unit: str = "it") -> Any:
    return tqdm(items, desc=label, total=total, unit=unit, disable=None, leave=False, dynamic_ncols=True)


def each(work: Callable[[T], object], items: Sequence[T], label: str, unit: str) -> None:
    """Does independent jobs on a few threads, so that one's reading overlaps another's computing."""
    from threadpoolctl import threadpool_limits

    with ThreadPoolExecutor(min(4, 1 + (os.cpu_count() or 1))) as pool, threadpool_limits(1, "blas"):
        for _ in bar(pool.map(work, items), label, len(items), unit):
            pass


def ahead(items: Iterable[T]) -> Iterator[T]:
    """Produces the next item in a thread while the caller works on this one."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next, iterator, None)
        while (item := pending.result()) is not None:
            pending = pool.submit(next, iterator, None)
            yield item
