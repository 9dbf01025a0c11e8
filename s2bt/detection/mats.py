"""Mats as polygons: connected pixels that are at least half covered."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from rasterio import features
from scipy import ndimage

from s2bt.detection.area import ENCLOSED, Area
from s2bt.detection.ledger import Reading
from s2bt.detection.mosaic import SceneFailed
from s2bt.detection.view import FULL, REJECTED, SCUM, View
from s2bt.errors import S2btError
from s2bt.imagery.chips import cut_regions
from s2bt.imagery.scene import Scene
from s2bt.imagery.write import features_of

if TYPE_CHECKING:
    from s2bt.inference.classify import Scorer

_EIGHT = np.ones((3, 3))


@dataclass(frozen=True)
class Mats:
    """Some mats, and their pixels: the mats' own, and the thinly covered ones at their edges."""

    outlines: np.ndarray  # In lon/lat.
    pixels: tuple[np.ndarray, np.ndarray]  # Rows and columns in the area.
    owners: np.ndarray  # The mat of each pixel.

    def sums(self, values: Any = None) -> np.ndarray:
        return np.bincount(self.owners, values, len(self.outlines))


def _outlines(points: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """A valid MultiPolygon of each owner's (2, N) pixels: parts that meet only at a corner stay apart.

    Tracing takes time for every pixel of an array, so the owners' boxes are first packed into rows of a small one.
    """
    low, high = np.full((2, owners.max() + 1), points.max()), np.zeros((2, owners.max() + 1), int)
    for axis in (0, 1):
        np.minimum.at(low[axis], owners, points[axis])
        np.maximum.at(high[axis], owners, points[axis] + 1)
    sizes, moves, (top, left, bottom) = (high - low).T.tolist(), np.zeros_like(low), (0, 0, 0)
    span = high.max(axis=1) - low.min(axis=1)
    for number in np.argsort(low[0] - high[0], kind="stable").tolist():
        height, width = sizes[number]
        top, left = (bottom, 0) if left + width > span[1] else (top, left)
        moves[:, number], left, bottom = (top, left), left + width, max(bottom, top + height)
    moves = moves - low if bottom < span[0] else 0 * moves - low.min(axis=1, keepdims=True)
    packed = np.zeros((min(bottom, span[0]), span[1]), np.int32)
    packed[tuple(points + moves[:, owners])] = owners + 1
    shapes = sorted(features.shapes(packed, packed > 0), key=lambda shape: shape[1])
    rings, parts = (
        [ring for shape, _ in shapes for ring in shape["coordinates"]],
        np.array([int(n) - 1 for _, n in shapes]),
    )
    counts = [len(ring) for ring in rings], [len(shape["coordinates"]) for shape, _ in shapes], np.bincount(parts)
    corners = np.fromiter(itertools.chain.from_iterable(itertools.chain.from_iterable(rings)), float).reshape(-1, 2)
    corners -= moves[::-1, parts.repeat(counts[1]).repeat(counts[0])].T
    return shapely.from_ragged_array(
        shapely.GeometryType.MULTIPOLYGON, corners, [np.cumsum([0, *each]) for each in counts]
    )


def _dense(cover: np.ndarray) -> np.ndarray:
    return cover - np.uint8(FULL // 2) <= FULL // 2  # Thinner cover wraps around, and UNSEEN is above FULL.


def find_mats(area: Area, cover: np.ndarray) -> Iterator[Mats]:
    filled = np.flatnonzero(np.concatenate([_dense(cover[rows]).any(axis=1) for rows, _ in area.strips()]))
    # Runs of rows with mats in them are labelled one at a time, which keeps a whole tile's labels small.
    for run in np.split(filled, np.flatnonzero(np.diff(filled) > 2) + 1) if len(filled) else []:
        band = cover[(top := max(run[0] - 1, 0)) : run[-1] + 2]
        labels, _ = ndimage.label(_dense(band), _EIGHT)
        points = np.array(np.divmod(np.flatnonzero(band - np.uint8(1) < FULL), band.shape[1]))
        owners = labels[tuple(points)]
        thin, last = owners == 0, np.array(band.shape)[:, None] - 1
        edge, beside = points[:, thin], np.zeros(np.count_nonzero(thin), labels.dtype)
        for step in itertools.product((-1, 0, 1), repeat=2):
            np.maximum(beside, labels[tuple((edge + np.array(step)[:, None]).clip(0, last))], out=beside)
        del labels
        owners[thin] = beside
        points[0] += top
        outlines = area.grid.to_lonlat(_outlines(points[:, ~thin], owners[~thin] - 1))
        yield Mats(outlines, (points[0, owners > 0], points[1, owners > 0]), owners[owners > 0] - 1)


def _scores(outlines: np.ndarray, scenes: Sequence[Scene], scorer: "Scorer") -> np.ndarray:
    """From the first scene that has data there; NaN if none has."""
    scores = np.full(len(outlines), np.nan)
    for scene in scenes:
        waiting = np.flatnonzero(np.isnan(scores))
        for batch in (waiting[start : start + 256] for start in range(0, len(waiting), 256)):
            try:
                cuts = cut_regions(scene, list(outlines[batch]), scorer.bands_of(scene))
            except S2btError as error:
                raise SceneFailed(scene, error) from None
            masks = [mask & pixels.valid for pixels, mask in cuts]
            found = scorer.regions([pixels.chip() for pixels, _ in cuts], masks)[:, 0]
            scores[batch] = np.where(np.any(masks, axis=(1, 2)), found, np.nan)
    return scores


def screen(area: Area, view: View, scenes: Sequence[Scene], scorer: "Scorer") -> None:
    """Has a classifier score each mat of a view, and marks those under one half as rejected."""
    view.scores = np.zeros_like(view.cover)
    view.about["model"] += f" classifier-{scorer.identity}"
    for mats in find_mats(area, view.cover):
        scores = _scores(mats.outlines, scenes, scorer)[mats.owners]
        view.scores[mats.pixels] = np.rint(100 * np.nan_to_num(scores))
        view.marks[mats.pixels] |= REJECTED * (scores < 0.5)


def _features(area: Area, view: View, cover: np.ndarray, certain: bool) -> Iterator[str]:
    for mats in find_mats(area, cover):
        hectares, counts = mats.sums(cover[mats.pixels] / FULL * area.pixel_hectares(*mats.pixels)), mats.sums()
        enclosed, scum = (
            mats.sums(each) > counts / 2
            for each in (area.zones[mats.pixels] == ENCLOSED, view.marks[mats.pixels] & SCUM > 0)
        )
        columns = {
            "mat_ha": hectares.round(3),
            "status": np.where(enclosed, "mat or island", "mat") if certain else np.full(len(counts), "uncertain"),
            "kind": np.where(scum, "scum", "plants") if view.about["swir"] else np.full(len(counts), None),
        }
        if view.scores.size:
            columns["score"] = (
                ndimage.median(view.scores[mats.pixels], mats.owners, range(len(counts))) / np.float64(100)
            ).round(2)
        kept = (hectares >= 0.5) | certain | (not area.outlined)  # Less is the bank's fringe.
        rows = zip(*(column[kept].tolist() for column in columns.values()), strict=True)
        place = {"site": area.name, "date": view.about["date"] or None}
        yield from features_of(mats.outlines[kept], (place | dict(zip(columns, row, strict=True)) for row in rows))


def mat_features(area: Area, view: View, reading: Reading) -> Iterator[str]:
    for cover, certain in ((reading.cover, True), (reading.uncertain, False)):
        yield from _features(area, view, cover, certain)
