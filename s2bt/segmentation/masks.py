"""Masks in any form, read on an image's grid as codes: a number, a colour or a polygon's label."""

import functools
import zlib
from pathlib import Path

import numpy as np
import shapely
from rasterio import features

from s2bt.errors import S2btError
from s2bt.grid import WGS84, Grid, project
from s2bt.imagery.raster import Raster
from s2bt.labels.cells import folded, number_in
from s2bt.labels.hints import RegionHints
from s2bt.labels.regions import label_column
from s2bt.labels.table import read_table, swap_hint
from s2bt.segmentation.images import Image

NONE = -1
COLOUR, LABEL = 1 << 24, 1 << 25  # A code is a class number, COLOUR + 0xRRGGBB, or LABEL + a label's checksum.


def label_code(text: str) -> int:
    number = number_in(text)
    if number is not None and number.is_integer() and 0 <= number < 65535:
        return int(number)
    return LABEL + zlib.crc32(" ".join(text.casefold().split()).encode()) % (1 << 30)


class RasterMask:
    """Class numbers, a palette or colours. With a CRS it may lie on any grid."""

    def __init__(self, path: Path) -> None:
        with Raster(str(path.absolute())) as raster:
            self.path, self.raster = path, raster
        self.lossy = path.suffix.lower() in (".jpg", ".jpeg")
        self.palette = np.array([COLOUR + (r << 16 | g << 8 | b) for r, g, b, _ in raster.palette.values()], np.int32)
        if raster.count > 4 or (raster.count > 2 and raster.dtype != np.uint8):
            raise S2btError(f"{path} has {raster.count} layers of {raster.dtype}. Give one of class numbers, or RGB.")

    def mismatch(self, image: Image) -> str:
        own, grid = self.raster.grid, image.grid
        if own.crs and grid.crs:
            overlap = (
                shapely.area(grid.to_pixels(own.outline()).intersection(shapely.box(0, 0, *grid.shape[::-1])))
                if grid.touches(own.outline())
                else 0
            )
            return "" if overlap >= 1 else f"{self.path} lies outside {image}"
        sizes = f"{self.path} is {own.width} x {own.height}, and {image} is {grid.width} x {grid.height}"
        return "" if own.shape == grid.shape else f"{sizes}, with no CRS to match them by"

    def _layers(self, image: Image, window: Grid) -> np.ndarray:
        """float32, with NaN outside the mask."""
        raster = self.raster
        placed = raster.grid.crs and image.grid.crs and raster.grid != image.grid
        window = window if placed else raster.grid.window(*window.origin_in(image.grid), *window.shape)
        with raster:
            layers = raster.read(range(1, raster.count + 1), window, lambda v: v.astype(np.float32), "nearest")
        return np.where(window.mask(raster.grid.outline()), layers, np.nan) if placed else layers

    def read(self, image: Image, window: Grid) -> np.ndarray:
        layers = self._layers(image, window)
        # Many binary masks call their background, 0, nodata.
        missing = np.isnan(layers[0]) | (layers == (self.raster.nodata or np.nan)).all(axis=0) | (layers[0] < 0)
        layers[:, missing] = 0
        if (layers != np.rint(layers)).any() or layers.max() >= 65535:
            raise S2btError(f"{self.path} holds values that are not class numbers. Give whole numbers below 65,535.")
        codes = layers.astype(np.int32)
        if len(codes) > 2:
            return np.where(missing, NONE, COLOUR + (codes[0] << 16 | codes[1] << 8 | codes[2]))
        return np.where(missing, NONE, self.palette.take(codes[0], mode="clip") if len(self.palette) else codes[0])


class RadarMask(RasterMask):
    """A weak label of water: what is darker than Otsu's threshold in a radar image."""

    def read(self, image: Image, window: Grid) -> np.ndarray:
        values = self._layers(image, window)[0]
        known = self.raster.has_value(values)
        if not known.any():
            return np.full(window.shape, NONE, np.int32)
        return np.where(known, values <= otsu(values[known]), NONE).astype(np.int32)


def otsu(values: np.ndarray) -> float:
    """The top of the darker of the two groups that differ most."""
    counts, edges = np.histogram(values, 256)
    below, sums = np.cumsum(counts, dtype=float), np.cumsum(counts * (edges[:-1] + edges[1:]) / 2)
    between = (sums[-1] * below - sums * below[-1]) ** 2 / np.maximum(below * (below[-1] - below), 1)
    return float(edges[1 + between[:-1].argmax()]) if values.min() < values.max() else -np.inf


class PolygonMask:
    """Polygons in any CRS. Without a column of labels they are all class 1. A smaller one lies over a larger."""

    lossy = False

    def __init__(self, path: Path, hints: RegionHints) -> None:
        table = read_table(path, hints)
        column = label_column(table, hints, required=bool(hints.label_column))
        rows = sorted(table.rows, key=lambda row: -row.geometry.area if row.geometry else 0)
        texts = ["1" if column is None else row.cells[column] for row in rows]
        table.refuse({
            row.number: row.problem or ("it has no label" if row.geometry.area else "it is a point; draw a polygon")
            for row, text in zip(rows, texts, strict=True) if row.problem or not row.geometry.area or not folded(text)
        })  # fmt: skip
        self.path, self.shapes = path, np.array([row.geometry for row in rows])
        self.codes = [label_code(text) for text in texts]
        self.names = {code: text for code, text in zip(self.codes, texts, strict=True) if code >= LABEL}
        self.outside = NONE

    @functools.cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    def mismatch(self, image: Image) -> str:
        if not image.grid.crs:
            return f"{image} has no CRS, so the polygons of {self.path} cannot be placed on it"
        outline = image.grid.outline()
        if len(self._tree.query(outline, "intersects")):
            return ""
        return f"{self.path} lies outside {image}{swap_hint(self.shapes[0], [outline])}"

    def read(self, image: Image, window: Grid) -> np.ndarray:
        near = np.sort(self._tree.query(window.outline()))
        burnt = np.full(window.shape, self.outside, np.int32)
        if len(near):
            shapes = zip(project(self.shapes[near], WGS84, window.crs), (self.codes[i] for i in near), strict=True)
            features.rasterize(shapes, out=burnt, transform=window.transform)
        return burnt


Mask = RasterMask | PolygonMask
