"""Mats as polygons: connected pixels that are at least half covered."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import ndimage

from s2bt.detection.area import ENCLOSED, STRIP, Area
from s2bt.detection.ledger import Reading
from s2bt.detection.mosaic import SceneFailed
from s2bt.detection.runs import Runs
from s2bt.detection.view import FULL, REJECTED, SCUM, View
from s2bt.errors import S2btError
from s2bt.imagery.chips import cut_regions
from s2bt.imagery.scene import Scene
from s2bt.imagery.write import features_of

if TYPE_CHECKING:
    from s2bt.inference.classify import Scorer


@dataclass(frozen=True)
class Mats:
    """Some mats, and their pixels: the mats' own, and the thinly covered ones at their edges."""

    outlines: np.ndarray  # In lon/lat.
    pixels: tuple[np.ndarray, np.ndarray]  # Rows and columns in the area.
    owners: np.ndarray  # The mat of each pixel.

    def sums(self, values: Any = None) -> np.ndarray:
        return np.bincount(self.owners, values, len(self.outlines))


def _dense(cover: np.ndarray) -> np.ndarray:
    return cover - np.uint8(FULL // 2) <= FULL // 2  # Thinner cover wraps around, and UNSEEN is above FULL.


def find_mats(area: Area, cover: np.ndarray) -> Iterator[Mats]:
    """In groups, parted by rows without mats, which keeps a whole tile's arrays small."""
    filled = np.flatnonzero(np.concatenate([_dense(cover[rows]).any(axis=1) for rows, _ in area.strips()]))
    gaps = np.flatnonzero(np.diff(filled) > 2) + 1
    gaps = gaps[np.diff(filled[gaps] // STRIP, prepend=0) > 0]
    for rows in np.split(filled, gaps) if len(filled) else []:
        band = cover[(top := max(rows[0] - 1, 0)) : rows[-1] + 2]
        runs, thin = Runs.of(_dense(band)), Runs.of(band - np.uint8(1) < FULL // 2 - 1).pixels()
        owners, beside = runs.parts(diagonal=True), np.full(len(thin[0]), -1)
        for places in ((thin[0] + step) * runs.stride + thin[1] for step in (-1, 0, 1)):
            first, after = runs.meeting(places - 1, places + 2)
            near = np.flatnonzero(first < after)
            beside[near] = np.max([beside[near], owners[first[near]], owners[after[near] - 1]], axis=0)
        down, across = (np.append(own, edge[beside >= 0]) for own, edge in zip(runs.pixels(), thin, strict=True))
        yield Mats(
            area.grid.window(top, 0, *band.shape).to_lonlat(runs.outlines(owners)),
            (down + top, across),
            np.append(owners.repeat(runs.stops - runs.starts), beside[beside >= 0]),
        )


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
