"""Mats as polygons: connected pixels that are at least half covered."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from affine import Affine
from rasterio import features
from scipy import ndimage

from s2bt.detection.area import ENCLOSED, Area
from s2bt.detection.cover import spread3
from s2bt.detection.ledger import UNSEEN, Reading
from s2bt.detection.mosaic import SceneFailed
from s2bt.detection.view import FULL, REJECTED, SCUM, View
from s2bt.errors import S2btError
from s2bt.imagery.chips import cut_regions
from s2bt.imagery.scene import Scene
from s2bt.imagery.write import feature

if TYPE_CHECKING:
    from s2bt.inference.classify import Scorer

_EIGHT = np.ones((3, 3))


@dataclass(frozen=True)
class Mat:
    outline: Any  # In lon/lat.
    place: Any  # The slices of the area that hold it.
    pixels: np.ndarray  # Within them: the mat, and the thinly covered pixels at its edge.
    hectares: float


def _outlines(labels: np.ndarray, transform: Affine) -> np.ndarray:
    """A valid MultiPolygon for each label: parts that meet only at a corner stay apart."""
    shapes = sorted(features.shapes(labels, labels > 0, transform=transform), key=lambda shape: shape[1])
    rings = [ring for shape, _ in shapes for ring in shape["coordinates"]]
    counts = (
        [len(ring) for ring in rings],
        [len(shape["coordinates"]) for shape, _ in shapes],
        np.bincount([int(label) for _, label in shapes])[1:],
    )
    points = np.array([point for ring in rings for point in ring])
    return shapely.from_ragged_array(
        shapely.GeometryType.MULTIPOLYGON, points, [np.cumsum([0, *each]) for each in counts]
    )


def find_mats(area: Area, cover: np.ndarray) -> Iterator[Mat]:
    dense = (cover >= FULL // 2) & (cover != UNSEEN)
    filled = np.flatnonzero(dense.any(axis=1))
    # Runs of rows with mats in them are labelled one at a time, which keeps a whole tile's labels small.
    for run in np.split(filled, np.flatnonzero(np.diff(filled) > 2) + 1) if len(filled) else []:
        used = np.flatnonzero(dense[run[0] : run[-1] + 1].any(axis=0))
        top, left = max(run[0] - 1, 0), max(used[0] - 1, 0)
        band = np.s_[top : run[-1] + 2, left : used[-1] + 2]
        labels, _ = ndimage.label(dense[band], _EIGHT)
        outlines = _outlines(labels, Affine.translation(left, top))
        for label, (box, outline) in enumerate(
            zip(ndimage.find_objects(labels), area.grid.to_lonlat(outlines), strict=True), start=1
        ):
            rows, columns = (slice(max(side.start - 1, 0), side.stop + 1) for side in box)
            near, shares = labels[rows, columns], cover[band][rows, columns]
            pixels = (np.where(near > 0, near, spread3(near)) == label) & (shares != UNSEEN) & (shares > 0)
            row, column = top + rows.start, left + columns.start
            place = np.s_[row : row + near.shape[0], column : column + near.shape[1]]
            yield Mat(outline, place, pixels, float(shares[pixels].sum()) / FULL * area.pixel_hectares(row, column))


def screen(area: Area, view: View, scenes: Sequence[Scene], scorer: "Scorer") -> None:
    """Has a classifier score each mat of a view, and marks those under one half as rejected."""
    view.scores = np.zeros_like(view.cover)
    view.about["model"] += f" classifier-{scorer.identity}"
    waiting = list(find_mats(area, view.cover))
    for scene in scenes:
        bands, unseen = scorer.bands_of(scene), []
        for start in range(0, len(waiting), 256):
            batch = waiting[start : start + 256]
            try:
                cuts = cut_regions(scene, [mat.outline for mat in batch], bands)
            except S2btError as error:
                raise SceneFailed(scene, error) from None
            scores = scorer.regions(
                [pixels.chip() for pixels, _ in cuts], [mask & pixels.valid for pixels, mask in cuts]
            )
            for mat, (pixels, mask), (score,) in zip(batch, cuts, scores, strict=True):
                if not pixels.valid[mask].any():
                    unseen.append(mat)
                    continue
                view.scores[mat.place][mat.pixels] = round(100 * score)
                view.marks[mat.place][mat.pixels] |= REJECTED * (score < 0.5)
        waiting = unseen


def mat_features(area: Area, view: View, reading: Reading) -> Iterator[str]:
    for cover, certain in ((reading.cover, True), (reading.uncertain, False)):
        for mat in find_mats(area, cover):
            if not certain and area.outlined and mat.hectares < 0.5:
                continue  # The bank's fringe.
            enclosed = (area.zones[mat.place][mat.pixels] == ENCLOSED).mean() > 0.5
            scum = (view.marks[mat.place][mat.pixels] & SCUM > 0).mean() > 0.5
            properties = {
                "site": area.name,
                "date": view.about["date"] or None,
                "mat_ha": round(mat.hectares, 3),
                "status": "uncertain" if not certain else "mat or island" if enclosed else "mat",
                "kind": ("scum" if scum else "plants") if view.about["swir"] else None,
            }
            if view.scores.size:
                properties["score"] = round(float(np.median(view.scores[mat.place][mat.pixels])) / 100, 2)
            yield feature(mat.outline, properties)
