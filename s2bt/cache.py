"""A disk cache of arrays that can be made again: windows read from catalogues, and converted networks."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from s2bt import storage

MAX_BYTES = 2 << 30  # Of each kind.


@functools.cache
def _trim(folder: Path) -> None:
    """Once a run, removes the least recently used arrays past the limit."""
    total = 0
    for status, path in sorted(((p.stat(), p) for p in folder.glob("*.npy")), key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)


def cached(kind: str, key: object, read: Callable[[], np.ndarray]) -> np.ndarray:
    path = storage.cache_folder(kind) / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.npy"
    with contextlib.suppress(OSError, ValueError, EOFError):
        array = np.load(path)
        path.touch()
        return array
    array = read()
    with contextlib.suppress(OSError):  # A full or read-only cache only costs time.
        _trim(path.parent)
        with storage.output_file(path, tidy=False) as partial:
            np.save(partial, array)
    return array
