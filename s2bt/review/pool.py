"""An index in memory, as regions that can be compared and scored without any imagery or network.

A region's features are its chip's vector, and the mean spectrum of the cells that it covers.
"""

import functools
import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from affine import Affine
from rasterio.crs import CRS

from s2bt import bands as band_names
from s2bt.errors import S2btError
from s2bt.evaluation.fitting import FittedHead
from s2bt.grid import CELL, CHIP, PIXEL_M, WGS84, Grid, on_sphere, project, utm_at
from s2bt.retrieval.search import Index

MAX_CHIPS = 150_000


@dataclass(frozen=True)
class Sheet:
    """The chips of one scene."""

    name: str
    date: str
    grid: Grid
    chips: np.ndarray  # Their positions in the pool.
    corners: np.ndarray  # (N, 2): top row and left column in the grid.


@dataclass(frozen=True)
class Spot:
    """A region on a date, or a whole image."""

    chip: int
    cells: np.ndarray  # The share of each of the chip's cells that it covers.
    about: dict[str, Any]  # `scene`, `date` and `wkt`; or `image`.

    @property
    def item(self) -> str:
        return hashlib.sha256(repr(sorted(self.about.items())).encode()).hexdigest()[:20]


def _grid(about: dict[str, Any], corners: np.ndarray, centres: np.ndarray) -> Grid:
    shape = (corners.max(axis=0) + CHIP).tolist()
    if "crs" in about:
        return Grid(CRS.from_string(about["crs"]), Affine(*about["transform"]), *shape)
    # Format 1 has only the chips' centres.
    crs, middle = utm_at(*centres[len(centres) // 2]), len(centres) // 2
    point, (row, column) = project(shapely.Point(centres[middle]), WGS84, crs), (corners[middle] + CHIP / 2) * PIXEL_M
    return Grid(crs, Affine(PIXEL_M, 0, point.x - column, 0, -PIXEL_M, point.y + row), *shape)


class Pool:
    def __init__(self, index: Index, allowed: np.ndarray | None = None) -> None:
        store = self.store = index.store
        self.rows = np.arange(len(store)) if allowed is None else np.flatnonzero(allowed)
        if not 0 < len(self.rows) <= MAX_CHIPS:
            raise S2btError(
                f"{len(self.rows):,} chips are chosen, and a review takes 1 to {MAX_CHIPS:,}. "
                "Choose others with --since, --until, --bbox or --sites."
            )
        self.segments = store.starts.searchsorted(self.rows, "right") - 1
        self.places = on_sphere(*store.places[self.rows].T)
        self.days = store.dates[self.rows].astype(np.int64)
        self._spread = index.nearest.space["spread"]
        self._mean = index.nearest.space["mean"]
        self.vectors = np.empty((len(self.rows), len(self._mean)), np.float32)
        for start in range(0, len(self.rows), 1024):
            self.vectors[start : start + 1024] = (
                store.vectors(self.rows[start : start + 1024]) - self._mean
            ) / self._spread
        self.lengths = np.sqrt(np.einsum("ij,ij->i", self.vectors, self.vectors)) + 1e-9
        self.sheets, self.images = dict[int, Sheet](), dict[str, int]()
        self.corners = np.zeros((len(self.rows), 2), int)
        used = np.unique(self.segments).tolist()
        for number in used:
            chips, about, columns = np.flatnonzero(self.segments == number), store.segments[number], store.rows(number)
            own = self.rows[chips] - store.starts[number]
            if "stamp" in about:
                self.corners[chips] = [[int(part) for part in name.split(":")[-2:]] for name in columns["ids"][own]]
                grid = _grid(about, self.corners[chips], columns["centres"][own])
                self.sheets[number] = Sheet(about["name"], about["date"], grid, chips, self.corners[chips])
            else:
                self.images |= dict(zip(columns["keys"][own].tolist(), chips.tolist(), strict=True))
        # Regions are whole chips where there are only images, or where an older index has no cells.
        self.fine = bool(self.sheets) and all(store.has(number, "cells.npy") for number in used)
        cells = store.vectors(self.rows, "cells.npy") if self.fine else np.zeros((len(self.rows), 1, 1, 0), np.float32)
        self.across = cells.shape[1]
        self.seen = ~np.isnan(cells).any(axis=-1).reshape(len(cells), -1)
        self.spectra = self._described(np.nan_to_num(cells, copy=False).reshape(*self.seen.shape, -1))

    def _described(self, means: np.ndarray) -> np.ndarray:
        return band_names.with_differences(means, self.store.bands) if self.fine else means

    @functools.cached_property
    def _keys(self) -> dict[int, str]:
        return {chip: key for key, chip in self.images.items()}

    def sheet(self, chip: int) -> Sheet | None:
        return self.sheets.get(int(self.segments[chip]))

    def cell(self, chip: int, cell: int) -> Spot:
        """One cell of a scene's chip, or the whole of an image."""
        if (sheet := self.sheet(chip)) is None:
            return Spot(chip, self.seen[chip].astype(np.float32), {"image": self._keys[chip]})
        side = CHIP // self.across
        top, left = self.corners[chip] + np.multiply(divmod(cell, self.across), side)
        outline = sheet.grid.to_lonlat(shapely.box(left, top, left + side, top + side))
        about = {"scene": sheet.name, "date": sheet.date, "wkt": shapely.to_wkt(outline, 7)}
        return Spot(chip, np.eye(self.across**2, dtype=np.float32)[cell], about)

    def find(self, geometry: Any, date: str, scene: str = "") -> Spot | None:
        """A lon/lat polygon, or the cell at a point, in the chip most nearly centred on it, if any shows it."""
        sheets = [sheet for sheet in self.sheets.values() if sheet.date == date]
        for sheet in sorted(sheets, key=lambda sheet: sheet.name != scene):
            if not sheet.grid.touches(geometry):
                continue
            shape = sheet.grid.to_pixels(geometry)
            middle = shape.centroid if shape.intersects(shape.centroid) else shape.representative_point()
            distances = np.abs(sheet.corners + CHIP / 2 - (middle.y, middle.x)).max(axis=1)
            if distances.min() > CHIP / 2 + CELL * bool(shape.area):
                continue
            chip, side = int(sheet.chips[distances.argmin()]), CHIP // self.across
            top, left = self.corners[chip][:, None] + side * np.array(divmod(np.arange(self.across**2), self.across))
            boxes = shapely.box(left, top, left + side, top + side)
            near = shapely.clip_by_rect(shape, left[0], top[0], left[0] + CHIP, top[0] + CHIP) if shape.area else shape
            shares = (
                shapely.area(shapely.intersection(boxes, shapely.make_valid(near))) / side**2
                if shape.area
                else shapely.intersects(boxes, shape)
            )
            shares = (shares * self.seen[chip]).astype(np.float32)
            if shares.any():
                about = {"scene": sheet.name, "date": date, "wkt": shapely.to_wkt(geometry, 7)}
                return Spot(chip, shares, about) if shape.area else self.cell(chip, int(shares.argmax()))
        return None

    def recall(self, about: dict[str, Any]) -> Spot | None:
        """The spot that an answer was given on, if it is in the pool."""
        if "image" in about:
            return self.cell(self.images[about["image"]], 0) if about["image"] in self.images else None
        found = self.find(shapely.from_wkt(about["wkt"]), about["date"], about["scene"])
        return found and Spot(found.chip, found.cells, about)

    def spectrum(self, spot: Spot) -> np.ndarray:
        return self._described(spot.cells @ self.spectra[spot.chip, :, : len(self.store.bands)] / spot.cells.sum())

    def features(self, spot: Spot) -> np.ndarray:
        """As a classifier with `context` computes them."""
        return np.append(self.vectors[spot.chip] * self._spread + self._mean, self.spectrum(spot))

    def logits(self, head: FittedHead) -> np.ndarray:
        """(chips, cells) under a linear head."""
        kernel, bias = head.layers[0]
        weights, width = (kernel[:, 0] / head.spread).astype(np.float32), len(self._mean)
        constant = np.float32(bias[0] - head.mean @ weights + self._mean @ weights[:width])
        chips = self.vectors @ (weights[:width] * self._spread) + constant
        return chips[:, None] + (self.spectra.reshape(self.seen.size, -1) @ weights[width:]).reshape(self.seen.shape)
