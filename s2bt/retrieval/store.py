"""An index folder: its encoder, and chips in segments that are added and never rewritten.

A segment is `<n>.vectors.npy` (float16), `<n>.rows.npz` (ids, places and where each thumbnail ends) and `<n>.jpegs`.
From format 2 it also has `<n>.cells.npy`, the mean spectrum of each 8x8 cell, and `<n>.infrared`, thumbnails of B08.
Rows are numbered through the segments in order. A replaced input's rows stay, listed in the manifest as `removed`.
"""

import bisect
import datetime as dt
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from s2bt import storage
from s2bt.bands import Bands
from s2bt.errors import S2btError
from s2bt.models.folder import Model, load_model, read_model

ENDS = {"jpegs": "ends", "infrared": "infrared_ends"}  # The column that says where each picture of a part ends.

Columns = dict[str, np.ndarray]


def widened(halves: np.ndarray) -> np.ndarray:
    """Finite float16 as float32, exactly. Moving the bits is several times quicker than NumPy's cast."""
    bits = halves.view(np.int16).astype(np.int32)
    bits <<= 13
    bits &= ~0x70000000  # Copies of the sign, which the shift left in the exponent.
    return np.multiply(bits.view(np.float32), np.float32(2.0**112), out=bits.view(np.float32))


class Store:
    def __init__(self, folder: storage.PathLike, manifest: storage.Manifest | None = None) -> None:
        self.folder = Path(folder)
        self.manifest = manifest or storage.read_manifest(folder, "index")
        try:
            self.segments = self.manifest["segments"]
            self.starts = np.cumsum([0, *(int(segment["count"]) for segment in self.segments)])
            self.bands: Bands = tuple(self.manifest["bands"])
        except (KeyError, TypeError, ValueError):
            raise S2btError(f"{self.folder / storage.MANIFEST} is damaged. Copy or make the index again.") from None
        self._starts: list[int] = self.starts.tolist()
        self._rows: dict[int, Columns] = {}
        self._mapped = functools.lru_cache(200)(self._map)  # Each holds a file open.

    def __len__(self) -> int:
        return self._starts[-1]

    def encoder(self) -> Model:
        model = read_model(self.folder, self.manifest)
        if self.manifest.get("identity", model.identity) != model.identity:
            raise S2btError(
                f"The weights in {self.folder} are not those of the encoder that made it. Copy the index again."
            )
        return model

    def require(self, encoder: storage.PathLike | Model | None) -> None:
        if encoder and load_model(encoder).without_head().identity != self.encoder().identity:
            raise S2btError(f"{self.folder} was made with another encoder. Leave out --encoder, or use a new index.")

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

    def within(self, since: dt.date | None = None, until: dt.date | None = None, area: Any = None) -> np.ndarray | None:
        """Which rows are current, of those dates, and centred in the lon/lat `area`. None if all are."""
        if not (since or until or area is not None or self.manifest["removed"]):
            return None
        allowed = self.alive.copy()
        allowed &= self.dates >= np.datetime64(since) if since else True
        allowed &= self.dates <= np.datetime64(until) if until else True
        if area is not None:
            (west, south, east, north), (lon, lat) = area.bounds, self.places.T
            allowed &= (lon >= west) & (lon <= east) & (lat >= south) & (lat <= north)
            shapely.prepare(area)
            allowed[allowed] = shapely.intersects_xy(area, lon[allowed], lat[allowed])
        return allowed

    def locate(self, row: int) -> tuple[int, int]:
        """The segment of a row, and its position there."""
        segment = bisect.bisect(self._starts, row) - 1
        return segment, int(row) - self._starts[segment]

    def has(self, segment: int, part: str) -> bool:
        return segment_file(segment, part) in self.manifest["files"]

    def _map(self, segment: int, part: str) -> np.ndarray:
        try:
            return np.asarray(np.load(self.path(segment, part), mmap_mode="r"))
        except (ValueError, EOFError) as error:
            raise S2btError(f"{self.path(segment, part)} is damaged ({error}). Make the index again.") from None

    def vectors(self, rows: np.ndarray, part: str = "vectors.npy") -> np.ndarray:
        """float32 vectors, or cells, of ascending `rows`."""
        segments = self.starts.searchsorted(rows, "right") - 1
        positions, ends = rows - self.starts[segments], itertools.pairwise(rows.searchsorted(self.starts).tolist())
        found = np.concatenate(
            [self._mapped(n, part).take(positions[a:b], 0) for n, (a, b) in enumerate(ends) if a < b]
        )
        return widened(found) if part == "vectors.npy" else found.astype(np.float32)

    def blocks(self, rows: np.ndarray, size: int = 1024) -> Iterator[np.ndarray]:
        return (self.vectors(rows[start : start + size]) for start in range(0, len(rows), size))

    def thumbnail(self, row: int, part: str = "jpegs") -> bytes:
        segment, position = self.locate(row)
        ends = self.rows(segment)[ENDS[part]]
        with self.path(segment, part).open("rb") as file:
            file.seek(start := ends[position - 1] if position else 0)
            return file.read(ends[position] - start)


def segment_file(segment: int, part: str) -> str:
    return f"segments/{segment:06}.{part}"
