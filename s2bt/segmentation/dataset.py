"""A folder of images and masks, as pieces of bounded size."""

import collections
import functools
import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from s2bt import progress
from s2bt.bands import Bands
from s2bt.errors import S2btError, listing
from s2bt.grid import Grid
from s2bt.imagery.discover import PICTURES, RASTERS
from s2bt.imagery.source import Source
from s2bt.labels.hints import RegionHints
from s2bt.segmentation.images import Image, source_of
from s2bt.segmentation.legend import UNLABELLED, Legend
from s2bt.segmentation.masks import Mask, PolygonMask, RadarMask, RasterMask
from s2bt.segmentation.options import Layout
from s2bt.segmentation.pairs import find_pairs, same_name, split_of
from s2bt.storage import PathLike

PIECE = 2048  # The longest side of a piece.


@dataclass(frozen=True)
class Piece:
    """An image, or a part of a large one."""

    key: str  # The image's path below the data folder, with the part's corner if it has several.
    image: Image
    window: Grid
    mask: Mask | None
    radar: RadarMask | None
    split: str = ""

    def pixels(self, bands: Bands) -> tuple[np.ndarray, np.ndarray]:
        with self.image:
            return self.image.read(self.window, bands)

    def codes(self, weak: bool = False) -> np.ndarray:
        mask = (weak and self.radar) or self.mask
        assert mask
        return mask.read(self.image, self.window)

    def labels(self, legend: Legend, seen: np.ndarray, weak: bool = False) -> np.ndarray:
        return np.where(seen, legend.positions(self.codes(weak)), np.uint8(UNLABELLED))


def stamp(values: np.ndarray) -> str:
    """A mark of a piece's pixels, by which `evaluate` knows those that a model was trained on."""
    return hashlib.sha256(np.ascontiguousarray(values[::7, ::7]).data).hexdigest()[:12]


def _windows(grid: Grid, side: int) -> list[Grid]:
    rows, columns = (np.linspace(0, length, -(-length // side) + 1).astype(int).tolist() for length in grid.shape)
    return [
        grid.window(top, left, bottom - top, right - left)
        for top, bottom in itertools.pairwise(rows)
        for left, right in itertools.pairwise(columns)
    ]


def _check_masks(images: Sequence[Piece]) -> None:
    sharing, problems = collections.Counter(piece.mask for piece in images), []
    for piece in images:
        causes = [each.mismatch(piece.image) for each in (piece.mask, piece.radar) if each] or [
            f"{piece.image} has no mask"
        ]
        # Polygons that serve many images need not reach every one.
        spared = isinstance(piece.mask, PolygonMask) and piece.image.grid.crs and sharing[piece.mask] > 1
        problems.append((causes[0] or causes[-1], spared))
    if faults := [cause for cause, spared in problems if cause and (not spared or all(c for c, _ in problems))]:
        raise S2btError("Each image needs a mask of its name that fits it:\n  " + listing(faults, 10, "\n  "))


def find_pieces(
    data: PathLike, layout: Layout, tables: RegionHints, open_image: Callable[[Source], Image], side: int = 0
) -> tuple[list[Piece], int]:
    """The pieces, in the splits that their folders name, and their longest side. One place is cut in at least four."""
    data, pairs = Path(data), find_pairs(Path(data), layout)

    @functools.cache
    def open_mask(path: Path) -> Mask:
        return RasterMask(path) if path.suffix.lower() in RASTERS + PICTURES else PolygonMask(path, tables)

    whole = []
    sharing = collections.Counter(mask for _, mask, _ in pairs)
    for path, mask_path, radar_path in progress.bar(pairs, "Opening", unit="image"):
        with open_image(source_of(data / path)) as image:
            mask, radar = mask_path and open_mask(mask_path), radar_path and RadarMask(radar_path)
        borrowed = mask_path and (sharing[mask_path] > 1 or not same_name(mask_path, path))
        if borrowed and isinstance(mask, RasterMask) and not (mask.raster.grid.crs and image.grid.crs):
            mask = None
        whole.append(Piece(path.as_posix(), image, image.grid, mask, radar, split_of(path)))
    _check_masks(whole)
    polygons = [piece.mask for piece in whole if isinstance(piece.mask, PolygonMask)]
    one_class = len({code for mask in polygons for code in mask.codes}) == 1
    for mask in polygons if layout.outside == "background" or (layout.outside == "auto" and one_class) else ():
        mask.outside = 0
    first = whole[0].window
    one_place = (
        not any(p.split for p in whole) and layout.holdout != ("none",) and all(p.window == first for p in whole)
    )
    side = side or (min(PIECE, -(-max(first.shape) // 2)) if one_place and (first.crs or len(whole) == 1) else PIECE)
    pieces = []
    for piece in whole:
        windows = _windows(piece.window, side)
        for window in windows:
            corner = ":{}:{}".format(*window.origin_in(piece.window)) * (len(windows) > 1)
            pieces.append(replace(piece, key=piece.key + corner, window=window))
    return pieces, side
