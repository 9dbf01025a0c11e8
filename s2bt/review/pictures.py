"""Map tiles and close-ups, put together from an index's own thumbnails and cells."""

import functools
import io
import math
from collections.abc import Callable

import numpy as np
import shapely
from affine import Affine
from PIL import Image
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.warp import reproject
from scipy import special

from s2bt.bands import NIR
from s2bt.grid import CELL, CHIP, Grid
from s2bt.imagery.pictures import NO_DATA, brightness, render
from s2bt.review.pool import Pool, Sheet, Spot

TILE = 256
CLOSE_UP = 48  # The least side of a close-up, in pixels.
SCORE_COLOUR = (0, 229, 255)
_MERCATOR, _WORLD = CRS.from_epsg(3857), 2 * math.pi * 6_378_137


def _false(true: np.ndarray, infrared: np.ndarray) -> np.ndarray:
    return np.stack([infrared, true[..., 0], true[..., 1]], axis=-1)


def encoded(picture: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


class Painter:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.infrared = all(pool.store.has(int(number), "infrared") for number in np.unique(pool.segments))
        self._chip = functools.lru_cache(4000)(self._decoded)

    def _decoded(self, chip: int, false: bool) -> np.ndarray:
        true, *infrared = (
            np.asarray(Image.open(io.BytesIO(self.pool.store.thumbnail(self.pool.rows[chip], part)), formats=["JPEG"]))
            for part in ("jpegs", "infrared")[: 1 + (false and self.infrared)]
        )
        return np.dstack([_false(true, *infrared) if infrared else true, np.full(true.shape[:2], 255, np.uint8)])

    def _cells(self, chips: np.ndarray, false: bool) -> np.ndarray:
        bands = self.pool.store.bands
        means = self.pool.spectra[chips, :, : len(bands)]
        picture = render(means, bands)
        if false and self.infrared:
            picture = _false(picture, brightness(means[..., bands.index(NIR)], infrared=True))
        return np.dstack([picture, self.pool.seen[chips] * np.uint8(255)])

    def _scores(self, chips: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Clear under one half, and stronger the surer."""
        scores = special.expit(logits[chips]) * self.pool.seen[chips]
        picture = np.empty((*scores.shape, 4), np.uint8)
        picture[..., :3], picture[..., 3] = SCORE_COLOUR, np.where(scores >= 0.5, 140 * scores**2, 0)
        return picture

    @staticmethod
    def _mosaic(sheet: Sheet, window: Grid, step: int, draw: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """RGBA of every `step`th pixel. `draw` gives the chips at that step. Where they overlap, their middles show."""
        side, origin = CHIP // step, np.array(window.origin_in(sheet.grid))
        corners = (sheet.corners - origin + CHIP + step // 2) // step
        canvas = np.zeros((window.height // step + 2 * side, window.width // step + 2 * side, 4), np.uint8)
        canvas[..., :3] = NO_DATA  # What an edge is blended with.
        near = ((corners > 0) & (corners < np.subtract(canvas.shape[:2], side))).all(axis=1)
        if near.any():
            steps, flat = np.arange(side), canvas.view(np.uint32)[..., 0]
            drawn = np.ascontiguousarray(draw(sheet.chips[near])).view(np.uint32).reshape(-1, side, side)
            rows, columns = corners[near, 0, None, None] + steps[:, None], corners[near, 1, None, None] + steps
            flat[rows, columns] = drawn
            inner = slice(side // 4, side - side // 4)
            flat[rows[:, inner], columns[:, :, inner]] = drawn[:, inner, inner]
        return canvas[side:-side, side:-side]

    def _thumbnails(self, false: bool, step: int) -> Callable[[np.ndarray], np.ndarray]:
        return lambda chips: np.array(
            [self._chip(int(chip), false)[step // 2 :: step, step // 2 :: step] for chip in chips]
        )

    def tile(
        self, date: str, zoom: int, x: int, y: int, false: bool = False, logits: np.ndarray | None = None
    ) -> np.ndarray:
        """A Web Mercator tile of the imagery of a date or, given `logits`, of their scores."""
        size = _WORLD / TILE / 2**zoom
        tile = Grid(
            _MERCATOR, Affine(size, 0, x * TILE * size - _WORLD / 2, 0, -size, _WORLD / 2 - y * TILE * size), TILE, TILE
        )
        picture = np.zeros((4, TILE, TILE), np.uint8)
        for sheet in (each for each in self.pool.sheets.values() if each.date == date):
            if not tile.touches(outline := sheet.grid.outline()):
                continue
            shared = outline.intersection(tile.outline())
            if shared.is_empty:
                continue
            shrink = tile.pixel_m / sheet.grid.pixel_m
            if logits is not None:
                step, draw = CHIP // self.pool.across, functools.partial(self._scores, logits=logits)
            elif shrink > 5 and self.pool.fine:
                step, draw = CELL, functools.partial(self._cells, false=false)
            else:
                step = 2 ** int(np.clip(np.log2(shrink), 0, 3))
                draw = self._thumbnails(false, step)  # type: ignore[assignment]
            around = sheet.grid.around(shared)
            top, left = (start // step * step - step for start in around.origin_in(sheet.grid))
            window = sheet.grid.window(top, left, *((length // step + 4) * step for length in around.shape))
            found, source = np.zeros_like(picture), np.moveaxis(self._mosaic(sheet, window, step, draw), -1, 0)
            reproject(
                np.ascontiguousarray(source), found, src_transform=window.coarsened(step).transform, src_crs=window.crs,
                dst_transform=tile.transform, dst_crs=tile.crs,
                resampling=Resampling.bilinear if logits is None else Resampling.nearest,
            )  # fmt: skip
            np.copyto(picture, found, where=found[3] > picture[3])
        return np.ascontiguousarray(np.moveaxis(picture, 0, -1))

    def frame(self, spot: Spot) -> tuple[Grid, list[list[list[float]]]] | None:
        """The window of a region's close-up, and the region's rings as shares of that. None for an image."""
        if (sheet := self.pool.sheet(spot.chip)) is None:
            return None
        outline = shapely.from_wkt(spot.about["wkt"])
        side = int(np.clip(1.2 * max(sheet.grid.around(outline).shape), CLOSE_UP, 512))
        window = sheet.grid.centred_on(outline, side)
        rings = shapely.get_exterior_ring(shapely.get_parts(window.to_pixels(outline).simplify(side / 200)))
        return window, [(shapely.get_coordinates(ring) / side).round(4).tolist() for ring in rings]

    def close_up(self, spot: Spot, false: bool) -> np.ndarray:
        sheet, frame = self.pool.sheet(spot.chip), self.frame(spot)
        return (
            self._mosaic(sheet, frame[0], 1, self._thumbnails(false, 1))
            if sheet and frame
            else self._chip(spot.chip, false)
        )
