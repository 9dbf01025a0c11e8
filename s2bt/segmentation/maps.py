"""Class maps as files: their areas, their polygons, and the change between two."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import shapely
from rasterio import features

from s2bt.grid import Grid
from s2bt.imagery.raster import Raster
from s2bt.imagery.write import class_raster, features_of
from s2bt.models.spec import SegmenterSpec
from s2bt.segmentation.images import Image
from s2bt.segmentation.legend import UNLABELLED
from s2bt.segmentation.predict import Predictor
from s2bt.segmentation.scores import tally

PICTURE_SIDE = 1400
STRIP = 256
SAME, LOSS, GAIN, OTHER = range(4)
CHANGES = {"unchanged": "D9D9D9", "loss": "D7301F", "gain": "2B8CBE", "other change": "FDAE61"}


@dataclass(frozen=True)
class ClassMap:
    path: Path
    grid: Grid
    pixels: np.ndarray  # Of each class, and last of what was not seen.
    hectares: np.ndarray | None  # Likewise. None without a CRS.
    picture: np.ndarray  # The image, reduced.
    shown: np.ndarray  # The class positions of the picture's pixels.


def _step(grid: Grid) -> int:
    return -(-max(grid.shape) // PICTURE_SIDE)


def map_image(predictor: Predictor, image: Image, path: Path) -> ClassMap:
    spec, grid, step = predictor.model.spec, image.grid, _step(image.grid)
    pixels, hectares = np.zeros(len(spec.classes) + 1, np.int64), np.zeros(len(spec.classes) + 1)
    pictures, shown = [], []
    with class_raster(path, grid, spec.classes, spec.numbers, spec.colours, {"DATE": image.day}) as write:
        for row, classes, picture in predictor.strips(image, step):
            write(row, classes)
            counts = np.array(
                [(classes == n).sum(axis=0, dtype=np.uint16) for n in (*range(len(spec.classes)), UNLABELLED)]
            )
            pixels += counts.sum(axis=1, dtype=np.int64)
            hectares += counts @ grid.row_hectares(row + (len(classes) - 1) / 2) if grid.crs else 0
            pictures.append(picture)
            shown.append(classes[-row % step :: step, ::step].copy())
    return ClassMap(path, grid, pixels, hectares if grid.crs else None, np.vstack(pictures), np.vstack(shown))


def polygons(found: ClassMap, spec: SegmenterSpec) -> Iterator[str]:
    """Each patch of one class as a GeoJSON feature. Of two classes, only the second's."""
    names = dict(list(zip(spec.numbers, spec.classes, strict=True))[len(spec.classes) == 2 :])
    with rasterio.open(found.path) as dataset:
        shapes = (each for each in features.shapes(rasterio.band(dataset, 1)) if each[1] in names)
        while batch := list(itertools.islice(shapes, 4096)):
            outlines = found.grid.to_pixels(
                np.array([shapely.geometry.shape(shape) for shape, _ in batch]), found.grid.crs
            )
            columns, rows = shapely.get_coordinates(shapely.centroid(outlines)).T
            hectares = shapely.area(outlines) * found.grid.pixel_areas(rows, columns) / 1e4
            named = zip((int(number) for _, number in batch), hectares.round(4).tolist(), strict=True)
            yield from features_of(
                found.grid.to_lonlat(outlines), ({"class": names[n], "number": n, "ha": ha} for n, ha in named)
            )


def same_place(first: Grid, second: Grid) -> bool:
    """Whether half of the smaller lies in the other."""
    if not (first.crs and second.crs and first.touches(second.outline())):
        return False
    own, other = shapely.box(0, 0, first.width, first.height), first.to_pixels(second.outline())
    return own.intersection(other).area >= 0.5 * min(own.area, other.area)


def _positions(raster: Raster, window: Grid, numbers: Sequence[int]) -> np.ndarray:
    table = np.full(1 << 16, UNLABELLED, np.uint8)
    table[list(numbers)] = range(len(numbers))
    found = raster.read([1], window, lambda stored: table[stored].astype(np.float32), "nearest")[0]
    return np.where(~np.isnan(found) & window.mask(raster.grid.outline()), found, UNLABELLED).astype(np.uint8)


def map_change(
    before: ClassMap, after: ClassMap, spec: SegmenterSpec, target: int, path: Path
) -> tuple[list[dict[str, Any]], np.ndarray]:
    """Writes the `target` class's change on the first map's grid. Only what both dates show is compared.

    Returns each class's hectares before and after, with its loss and gain, and the change as `before.shown` has it.
    """
    grid, step, count = before.grid, _step(before.grid), len(spec.classes)
    moved, shown = np.zeros((count + 1, count + 1)), []
    tags = {"TARGET": spec.classes[target]}
    with (
        Raster(str(before.path.absolute())) as first,
        Raster(str(after.path.absolute())) as second,
        class_raster(path, grid, list(CHANGES), range(len(CHANGES)), list(CHANGES.values()), tags) as write,
    ):
        for row in range(0, grid.height, STRIP):
            window = grid.window(row, 0, min(STRIP, grid.height - row), grid.width)
            old, new = (_positions(raster, window, spec.numbers) for raster in (first, second))
            moved += tally(
                old, new, count, np.broadcast_to(grid.row_hectares(row + (window.height - 1) / 2), old.shape)
            )
            cases = [(old == UNLABELLED) | (new == UNLABELLED), old == new, old == target, new == target]
            change = np.select(cases, [UNLABELLED, SAME, LOSS, GAIN], OTHER).astype(np.uint8)
            write(row, change)
            shown.append(change[-row % step :: step, ::step].copy())
    moved = moved[:-1, :-1]
    was, now, kept = moved.sum(axis=1), moved.sum(axis=0), np.diag(moved)
    columns = {"before_ha": was, "after_ha": now, "loss_ha": was - kept, "gain_ha": now - kept, "net_ha": now - was}
    rows = [
        {"class": name} | {key: round(float(values[n]), 2) + 0.0 for key, values in columns.items()}
        for n, name in enumerate(spec.classes)
    ]
    return rows, np.vstack(shown)
