"""A raster's place on Earth. Arrays are (rows, columns, bands); points are (x, y) or (lon, lat)."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyproj
import shapely
from affine import Affine
from rasterio import features
from rasterio.crs import CRS

CHIP = 64  # Pixels on a chip's side.
CELL = 8  # Pixels on the side of a map's cell: the finest that the bundled encoder's features have.
PIXEL_M = 10.0  # Ground size of a chip's pixel.
WGS84 = CRS.from_epsg(4326)


@functools.lru_cache(maxsize=64)
def _transformer(source: str, target: str) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(source, target, always_xy=True)


def project(geometry: Any, source: CRS, target: CRS) -> Any:
    """A geometry, or an array of them, in another CRS."""
    if source == target:
        return geometry
    return shapely.transform(geometry, _transformer(source.wkt, target.wkt).transform, interleaved=False)


def utm_at(lon: float, lat: float) -> CRS:
    return CRS.from_epsg((32600 if lat >= 0 else 32700) + int((lon + 180) % 360 // 6) + 1)


def on_sphere(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """(N, 3) metres from the Earth's centre, in which short distances are those on the ground."""
    lon, lat = np.radians(lon.astype(float)), np.radians(lat.astype(float))
    return 6_371_000 * np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


@dataclass(frozen=True)
class Grid:
    crs: CRS
    transform: Affine
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    def to_map(self, geometry: Any) -> Any:
        """A geometry in (column, row) pixel coordinates, in the grid's CRS."""
        return _affine(geometry, self.transform)

    def to_lonlat(self, geometry: Any) -> Any:
        """A geometry in pixel coordinates, in longitude and latitude."""
        return project(self.to_map(geometry), self.crs, WGS84)

    def to_pixels(self, geometry: Any, crs: CRS = WGS84) -> Any:
        return _affine(project(geometry, crs, self.crs), ~self.transform)

    def outline(self, crs: CRS = WGS84) -> Any:
        box = shapely.box(0, 0, self.width, self.height).segmentize(max(self.shape) / 8)
        return project(self.to_map(box), self.crs, crs)

    @functools.cached_property
    def centre(self) -> tuple[float, float]:
        point = self.to_lonlat(shapely.Point(self.width / 2, self.height / 2))
        return point.x, point.y

    def touches(self, geometry: Any) -> bool:
        """Whether a lon/lat geometry meets the grid. Compared in pixels, so the antimeridian is no obstacle."""
        pixels = self.to_pixels(geometry)
        return bool(np.isfinite(pixels.bounds).all() and pixels.intersects(shapely.box(0, 0, self.width, self.height)))

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which lon/lat points lie in the grid."""
        pixels = shapely.get_coordinates(self.to_pixels(points))
        return ((pixels >= 0) & (pixels < (self.width, self.height))).all(axis=1)

    def pixel_areas(self, rows: Any, columns: Any) -> np.ndarray:
        """True square metres, on the ellipsoid, of the pixels at these positions."""
        rows, columns = np.asarray(rows, float), np.asarray(columns, float)
        to_lonlat = _transformer(self.crs.wkt, WGS84.wkt).transform
        corner, right, below = (
            to_lonlat(*_apply(self.transform, columns + dx, rows + dy)) for dx, dy in ((0, 0), (1, 0), (0, 1))
        )
        geod = pyproj.Geod(ellps="WGS84")
        (across, _, width), (down, _, height) = geod.inv(*corner, *right), geod.inv(*corner, *below)
        return np.abs(width * height * np.sin(np.radians(across - down)))

    def row_hectares(self, row: float) -> np.ndarray:
        """The ground area of each pixel of a row."""
        knots = np.linspace(0, self.width - 1, 9)
        return np.interp(np.arange(self.width), knots, self.pixel_areas([row] * 9, knots)) / 1e4

    @functools.cached_property
    def pixel_m(self) -> float:
        """The ground size of the central pixel."""
        return math.sqrt(self.pixel_areas([self.height / 2], [self.width / 2])[0])

    def window(self, row: int, column: int, height: int, width: int) -> "Grid":
        """A part of this grid's lattice. It may reach past the edges."""
        t = self.transform
        x, y = _apply(t, column, row)
        return Grid(self.crs, Affine(t.a, t.b, x, t.d, t.e, y), height, width)

    def origin_in(self, other: "Grid") -> tuple[int, int]:
        """The row and column of this window in a grid of the same lattice."""
        column, row = _apply(~other.transform, self.transform.c, self.transform.f)
        return round(row), round(column)

    def padded(self, margin: int) -> "Grid":
        return self.window(-margin, -margin, self.height + 2 * margin, self.width + 2 * margin)

    def around(self, geometry: Any, crs: CRS = WGS84) -> "Grid":
        """The smallest window of this lattice that holds a geometry."""
        left, top, right, bottom = np.round(self.to_pixels(geometry, crs).bounds, 4)
        row, column = math.floor(top), math.floor(left)
        return self.window(row, column, max(math.ceil(bottom) - row, 1), max(math.ceil(right) - column, 1))

    def centred_on(self, geometry: Any, size: int = CHIP) -> "Grid":
        left, top, right, bottom = self.to_pixels(geometry).bounds
        return self.window(round((top + bottom - size) / 2), round((left + right - size) / 2), size, size)

    def blocks(self, size: int) -> Iterator[tuple[int, int, "Grid"]]:
        """(row, column, window) of blocks that cover the grid once."""
        for row in range(0, self.height, size):
            for column in range(0, self.width, size):
                yield (
                    row,
                    column,
                    self.window(row, column, min(size, self.height - row), min(size, self.width - column)),
                )

    def coarsened(self, factor: float) -> "Grid":
        t = self.transform
        transform = Affine(t.a * factor, t.b * factor, t.c, t.d * factor, t.e * factor, t.f)
        height, width = (math.ceil(round(side / factor, 4)) for side in self.shape)
        return Grid(self.crs, transform, height, width)

    def metric(self, pixel_m: float = PIXEL_M) -> "Grid":
        """A north-up grid of `pixel_m` ground metres over the same place, in this CRS if it is true to scale."""
        t = self.transform
        if self.crs.is_projected and t.b == t.d == 0 and math.isclose(t.a, -t.e) and abs(self.pixel_m / t.a - 1) < 0.01:
            return self.coarsened(pixel_m / t.a)
        lattice = Grid(utm_at(*self.centre), Affine(pixel_m, 0, 0, 0, -pixel_m, 0), 1, 1)
        return lattice.around(self.outline(self.crs), self.crs)

    def mask(self, geometry: Any, all_touched: bool = False) -> np.ndarray:
        """The pixels whose centres lie in a lon/lat geometry."""
        shapes = [project(geometry, WGS84, self.crs)]
        burnt = features.rasterize(shapes, self.shape, transform=self.transform, all_touched=all_touched, dtype="uint8")
        return burnt.view(bool)


def _apply(t: Affine, x: Any, y: Any) -> tuple[Any, Any]:
    return t.a * x + t.b * y + t.c, t.d * x + t.e * y + t.f


def _affine(geometry: Any, transform: Affine) -> Any:
    with np.errstate(invalid="ignore"):  # A place that a CRS cannot reach is infinite.
        return shapely.transform(geometry, functools.partial(_apply, transform), interleaved=False)
