"""One raster file: its header, and its stored values on any grid."""

import contextlib
import logging
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import rasterio
from numpy.lib.stride_tricks import sliding_window_view
from rasterio.enums import Resampling
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.warp import reproject
from rasterio.windows import Window

from s2bt import machine
from s2bt.cache import cached
from s2bt.errors import S2btError
from s2bt.grid import Grid
from s2bt.imagery.access import Access, gdal_options, is_remote, redacted, shown

T = TypeVar("T")

MAX_SIDE = 100_000
SAMPLE_SIDE = 400
_DRIVERS = ["GTiff", "JP2OpenJPEG", "PNG", "JPEG"]  # None of these can point at other files.

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
logging.getLogger("rasterio").setLevel(logging.CRITICAL)  # GDAL's warnings quote signed URLs.


@contextlib.contextmanager
def block_cache(megabytes: int) -> Iterator[None]:
    """At least this much of GDAL's cache of decoded blocks, for a while."""
    before = get_gdal_config("GDAL_CACHEMAX")
    set_gdal_config("GDAL_CACHEMAX", max(before, megabytes << 20))
    try:
        yield
    finally:
        set_gdal_config("GDAL_CACHEMAX", before)
        machine.return_memory()


class Raster:
    """The file stays open until `close`, so GDAL's cache spares decoding a block twice. Safe across threads."""

    def __init__(self, href: str, access: Access = Access()) -> None:
        self.href, self.access = href, access
        self._dataset: Any = None
        self._lock = threading.Lock()
        self._with_dataset(self._read_header)
        if max(self.grid.shape) > MAX_SIDE:
            raise S2btError(f"{self} is over {MAX_SIDE:,} pixels on a side. Cut it into smaller files.")

    def __str__(self) -> str:
        return shown(self.href)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_dataset": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_lock": threading.Lock()}

    def __enter__(self) -> "Raster":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read_header(self, dataset: Any) -> None:
        self.grid = Grid(dataset.crs, dataset.transform, dataset.height, dataset.width)
        self.count, self.dtype, self.nodata = dataset.count, np.dtype(dataset.dtypes[0]), dataset.nodata
        self.tags, self.scale, self.offset = dataset.tags() | dataset.tags(1), dataset.scales[0], dataset.offsets[0]
        self.names = [name or dataset.tags(i + 1).get("BANDNAME", "") for i, name in enumerate(dataset.descriptions)]
        self.colours = [colour.name for colour in dataset.colorinterp]
        self.palette = dataset.colormap(1) if self.colours[0] == "palette" else {}
        self._has_overviews = bool(dataset.overviews(1))

    def _with_dataset(self, work: Callable[[Any], T]) -> T:
        with self._lock, rasterio.Env(**gdal_options(self.href)):
            for renew in (False, True)[: 1 + bool(self.access.tokens)]:
                try:
                    if self._dataset is None:
                        drivers = ["VRT"] if self.href.endswith(".vrt") and not is_remote(self.href) else _DRIVERS
                        self._dataset = rasterio.io.DatasetReader(self.access.gdal_path(self.href, renew), drivers)
                    return work(self._dataset)
                except (RasterioError, rasterio._err.CPLE_BaseError) as error:
                    cause = redacted(error.__cause__ or error).strip().rstrip(".")
                    self.close()
        remedy = "Check the address and the network" if is_remote(self.href) else "It is damaged: get it again"
        raise S2btError(f"Cannot read {self} ({cause}). {remedy}.")

    def close(self) -> None:
        if self._dataset is not None:
            with contextlib.suppress(RasterioError):
                self._dataset.close()
            self._dataset = None

    def _read(self, indexes: Sequence[int], window: Window, shape: tuple[int, int] | None = None) -> np.ndarray:
        """Stored values inside the file, decimated to `shape` if given."""
        size = shape and (len(indexes), *shape)

        def read() -> np.ndarray:
            return self._with_dataset(lambda dataset: dataset.read(list(indexes), window=window, out_shape=size))

        if self.access.version and is_remote(self.href):
            key = self.href, self.access.version, self.grid.transform, list(indexes), window, shape
            return cached("windows", key, read)
        return read()

    def has_value(self, stored: np.ndarray, zero: bool = False) -> np.ndarray:
        """Where stored values are finite and not the file's nodata. `zero` says that a stored 0 is nodata too."""
        found = np.isfinite(stored)
        for code in {self.nodata, 0 if zero else None} - {None}:
            found &= stored != code
        return found

    def sample(self, indexes: Sequence[int]) -> np.ndarray:
        """(bands, pixels) from all over the raster, at small cost."""
        height, width = self.grid.shape
        if not self._has_overviews and min(height, width) > 2500:
            side = SAMPLE_SIDE // 5
            corners = [(int((i + 0.5) * width / 5), int((j + 0.5) * height / 5)) for j in range(5) for i in range(5)]
            values = np.concatenate([self._read(indexes, Window(*corner, side, side)) for corner in corners], axis=1)
            if self.has_value(values, zero=True).mean() > 0.05:
                return values.reshape(len(indexes), -1)
        if height * width <= 1 << 20:
            return self._read(indexes, Window(0, 0, width, height)).reshape(len(indexes), -1)
        values = self._read(indexes, Window(0, 0, width, height), (min(height, SAMPLE_SIDE), min(width, SAMPLE_SIDE)))
        if self._has_overviews:
            values = np.stack([self._without_ringing(index, band) for index, band in zip(indexes, values, strict=True)])
        return values.reshape(len(indexes), -1)

    def _without_ringing(self, index: int, overview: np.ndarray) -> np.ndarray:
        """Wavelet and cubic overviews undershoot at shores, which would pass for dark water.

        So nothing in them counts as darker than the real pixels at their darkest place.
        """
        filled = self.has_value(overview, zero=True)
        around = sliding_window_view(np.pad(np.where(filled, overview, np.inf), 1, "edge"), (3, 3)).sum(axis=(2, 3))
        row, column = (
            np.add(np.unravel_index(around.argmin(), around.shape), 0.5) * self.grid.shape / overview.shape
        ).astype(int)
        real = self._padded([index], row - 16, column - 16, 32, 32, 1)
        real = real[self.has_value(real, zero=True)]
        return np.where(filled, np.maximum(overview, real.min()), overview) if real.size else overview

    def _padded(self, indexes: Sequence[int], row: int, column: int, height: int, width: int, step: int) -> np.ndarray:
        """Every `step`th pixel of a window that may reach outside the file, where it is 0."""
        top, left = max(0, -(row // step)), max(0, -(column // step))
        bottom, right = min(height, (self.grid.height - row) // step), min(width, (self.grid.width - column) // step)
        if bottom <= top or right <= left:
            return np.zeros((len(indexes), height, width), self.dtype)
        window = Window(column + left * step, row + top * step, (right - left) * step, (bottom - top) * step)
        values = self._read(indexes, window, (bottom - top, right - left) if step > 1 else None)
        if values.shape[1:] == (height, width):
            return values
        return np.pad(values, ((0, 0), (top, height - bottom), (left, width - right)))

    def read(
        self,
        indexes: Sequence[int],
        grid: Grid,
        decode: Callable[[np.ndarray], np.ndarray],
        how: str,
        rough: bool = False,
    ) -> np.ndarray:
        """`decode`d values on `grid`. Decoding comes first, and marks nodata as NaN, so none is averaged in.

        `how` is "nearest" for classes. Otherwise larger pixels are averages of the file's, and smaller ones
        "repeat" them or are "smooth". `rough` takes larger pixels from overviews or by decimation instead.
        """
        own, t, u = self.grid, self.grid.transform, grid.transform
        if own.crs == grid.crs and t.b == t.d == u.b == u.d == 0 and math.isclose(t.a / u.a, t.e / u.e):
            times = t.a / u.a
            fine = t if times < 1 else u
            row, column = (u.f - t.f) / fine.e, (u.c - t.c) / fine.a
            if times > 0 and np.allclose(place := [row, column, max(times, 1 / times)], np.rint(place), 0, 1e-3):
                row, column, factor = (round(value) for value in place)
                if factor == 1 or (times < 1 and rough):
                    return decode(self._padded(indexes, row, column, *grid.shape, factor))
                if times > 1 and how != "smooth":
                    (top, dy), (left, dx) = divmod(row, factor), divmod(column, factor)
                    shape = (-(-(dy + grid.height) // factor), -(-(dx + grid.width) // factor))
                    values = decode(self._padded(indexes, top, left, *shape, 1)).repeat(factor, 2).repeat(factor, 1)
                    return values[:, dy : dy + grid.height, dx : dx + grid.width]
        return self._warped(indexes, grid, decode, how, rough)

    def _warped(
        self, indexes: Sequence[int], grid: Grid, decode: Callable[[np.ndarray], np.ndarray], how: str, rough: bool
    ) -> np.ndarray:
        values = np.full((len(indexes), *grid.shape), np.nan, np.float32)
        if not self.grid.touches(grid.outline()):
            return values
        shrink = grid.pixel_m / self.grid.pixel_m
        step = max(1, int(shrink)) if rough else 1
        part = self.grid.around(grid.outline(self.grid.crs), self.grid.crs).padded(2 * step)
        row, column = part.origin_in(self.grid)
        part = part.coarsened(step)
        stored = decode(self._padded(indexes, row, column, *part.shape, step))
        place = {
            "src_transform": part.transform,
            "src_crs": part.crs,
            "dst_transform": grid.transform,
            "dst_crs": grid.crs,
        }
        reproject(stored, values, dst_nodata=np.nan, **place)
        if how == "nearest" or (how == "repeat" and shrink <= 1.3):
            return values
        # An untagged 0 is usually nodata too. It keeps its place, and stays out of its neighbours' averages.
        stored[stored == 0] = np.nan
        blended = np.full_like(values, np.nan)
        method = Resampling.average if shrink > 1.3 else Resampling.bilinear
        options = {"XSCALE": 1, "YSCALE": 1, "UNIFIED_SRC_NODATA": "NO"}
        reproject(stored, blended, src_nodata=np.nan, dst_nodata=np.nan, resampling=method, **place, **options)
        return np.where(np.isnan(values) | (values == 0), values, blended)
