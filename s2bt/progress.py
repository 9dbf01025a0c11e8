"""Progress bars on standard error, drawn only on a terminal."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")


def bar(items: Iterable[T] | None, label: str, total: int | None = None, unit: str = "it") -> Any:
    return tqdm(items, desc=label, total=total, unit=unit, disable=None, leave=False, dynamic_ncols=True)


def ahead(items: Iterable[T]) -> Iterator[T]:
    """Produces the next item in a thread while the caller works on this one."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next, iterator, None)
        while (item := pending.result()) is not None:
            pending = pool.submit(next, iterator, None)
            yield item
