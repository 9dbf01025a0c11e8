"""An index folder: its encoder, and chips in segments that are added and never rewritten.

A segment is `<n>.vectors.npy` (float16), `<n>.rows.npz` (ids, places and where each thumbnail ends) and `<n>.jpegs`.
Rows are numbered through the segments in order. A replaced input's rows stay, listed in the manifest as `removed`.
"""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from s2bt import storage
from s2bt.bands import Bands
from s2bt.errors import S2btError

Columns = dict[str, np.ndarray]


class Store:
    def __init__(self, folder: storage.PathLike, manifest: storage.Manifest | None = None) -> None:
        self.folder = Path(folder)
        self.manifest = manifest or storage.read_manifest(folder, "index")
        self.segments = self.manifest["segments"]
        self.starts = np.cumsum([0, *(segment["count"] for segment in self.segments)])
        self.bands: Bands = tuple(self.manifest["bands"])
        self._rows: dict[int, Columns] = {}

    def __len__(self) -> int:
        return int(self.starts[-1])

    def path(self, segment: int, part: str) -> Path:
        return self.folder / segment_file(segment, part)

    def rows(self, segment: int) -> Columns:
        if segment not in self._rows:
            self._rows[segment] = storage.load_arrays(self.path(segment, "rows.npz"))
        return self._rows[segment]

    @functools.cached_property
    def alive(self) -> np.ndarray:
        alive = np.ones(len(self), bool)
        for start, stop in self.manifest["removed"]:
            alive[start:stop] = False
        return alive

    @functools.cached_property
    def places(self) -> np.ndarray:
        """(rows, 2) longitude and latitude, NaN where unknown."""
        return np.concatenate([self.rows(number)["centres"] for number in range(len(self.segments))])

    @functools.cached_property
    def dates(self) -> np.ndarray:
        return np.array([segment["date"] or "NaT" for segment in self.segments], "M8[D]").repeat(np.diff(self.starts))

    def locate(self, row: int) -> tuple[int, int]:
        """The segment of a row, and its position there."""
        segment = int(np.searchsorted(self.starts, row, "right")) - 1
        return segment, int(row - self.starts[segment])

    def _vectors(self, segment: int) -> np.ndarray:
        try:
            return np.load(self.path(segment, "vectors.npy"), mmap_mode="r")
        except ValueError as error:
            raise S2btError(
                f"{self.path(segment, 'vectors.npy')} is damaged ({error}). Make the index again."
            ) from None

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """float32 vectors of ascending `rows`."""
        parts = np.split(rows, np.searchsorted(rows, self.starts[1:-1]))
        found = [self._vectors(n)[part - self.starts[n]] for n, part in enumerate(parts) if len(part)]
        return np.concatenate(found, dtype=np.float32)

    def blocks(self, rows: np.ndarray, size: int = 4096) -> Iterator[np.ndarray]:
        return (self.vectors(rows[start : start + size]) for start in range(0, len(rows), size))

    def thumbnail(self, row: int) -> bytes:
        segment, position = self.locate(row)
        start, stop = np.append(0, self.rows(segment)["ends"])[position : position + 2]
        with self.path(segment, "jpegs").open("rb") as file:
            file.seek(start)
            return file.read(stop - start)


def segment_file(segment: int, part: str) -> str:
    return f"segments/{segment:06}.{part}"
