"""Work on scenes, in this process or on a Dask cluster.

Workers read the scenes and send results back. Only this process writes, in order, so the output is the same either way.
"""

import collections
import contextlib
import functools
import logging
import pickle
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from s2bt import __version__, progress
from s2bt.errors import S2btError

T = TypeVar("T")
R = TypeVar("R")

CONNECT_S = 10
WORKERS_S = 120  # How long a cluster may be without workers.


@functools.lru_cache(maxsize=2)
def _opened(work: bytes) -> Callable[[Any], Any]:
    """Once a worker, so that a network in it is built once."""
    return pickle.loads(work)


def _run(work: bytes, item: bytes, version: str) -> Any:
    if version != __version__:
        raise S2btError(f"A worker has s2bt {__version__}, and this machine has {version}. Install the same on all.")
    return _opened(work)(pickle.loads(item))


class Cluster:
    def __init__(self, client: Any = None, address: str = "") -> None:
        self._client, self._address, self.remote = client, address, client is not None

    def map(self, work: Callable[[T], R], items: Iterable[T], overlap: bool = False) -> Iterator[R]:
        """`map`. On a cluster, or with `overlap`, it runs a few items ahead. A dead worker's items are done again."""
        if self._client is None:
            yield from (progress.overlapped if overlap else map)(work, items)
            return
        pending: collections.deque[Any] = collections.deque()
        shared = self._submit(bytes, pickle.dumps(work))
        for item in items:
            pending.append(self._submit(_run, shared, pickle.dumps(item), __version__))
            while len(pending) > 2 * sum(self._client.nthreads().values()):
                yield self._result(pending.popleft())
        while pending:
            yield self._result(pending.popleft())

    def _submit(self, *call: Any) -> Any:
        with warnings.catch_warnings(action="ignore"):  # Of large arguments.
            return self._client.submit(*call, key=f"s2bt-{uuid.uuid4().hex}")

    def _result(self, future: Any) -> Any:
        while True:
            try:
                return future.result(timeout=WORKERS_S)
            except TimeoutError:
                if future.done():
                    return future.result()
                if not self._client.nthreads():
                    raise S2btError(
                        f"{self._address} has no workers. Start some: dask worker {self._address}"
                    ) from None


@contextlib.contextmanager
def connect(scheduler: str = "") -> Iterator[Cluster]:
    """The cluster of the Dask scheduler at an address, or without one this process."""
    if not scheduler:
        yield Cluster()
        return
    import distributed

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError):
        raise S2btError(f"No Dask scheduler answers at {scheduler}. Check it, or leave out --scheduler.") from None
    try:
        yield Cluster(client, scheduler)
    except distributed.KilledWorker:
        raise S2btError("One scene made several workers die. Give them more memory, and run this again.") from None
    except (distributed.CancelledError, distributed.comm.CommClosedError, distributed.client.ClosedClientError):
        raise S2btError(f"The scheduler at {scheduler} was lost. Start it, and run this again.") from None
    finally:
        client.close()
