"""Which pixels show the ground: from SCL where there is one, and from the pixels where not."""

import datetime as dt
import math

import numpy as np
from scipy import ndimage

from s2bt.bands import BLUE, GREEN, NIR, RED, TEN_METRE
from s2bt.grid import Grid
from s2bt.imagery.scene import Pixels, Scene

# Nodata, defective, cloud shadow, cloud, cirrus and snow. Never the land classes: SCL calls a mat vegetation.
_HIDDEN = sum(1 << kind for kind in (0, 1, 3, 8, 9, 10, 11))
CELL_M = 40  # Clouds are found on cells of about this size.
REACH_M = 3000  # The longest shadow looked for.


def _cloudy(pixels: Pixels, least_blue: float = 0.18) -> np.ndarray:
    """Bright and grey from the blue to the near infrared. Sand is redder, and shallows are dark in the infrared."""
    blue, red, nir = pixels[BLUE], pixels[RED], pixels[NIR]
    return (blue > least_blue) & (blue > 0.8 * red) & (nir > 0.8 * blue)


def observed_here(pixels: Pixels, scene: Scene) -> np.ndarray:
    """What a window shows, judged from that window alone: without SCL, shadows are missed."""
    if not scene.hints.clouds:
        return pixels.valid
    if pixels.scl is not None:
        return pixels.valid & (np.uint16(_HIDDEN) >> pixels.scl & 1 == 0)
    return pixels.valid & ~_cloudy(pixels) if set(TEN_METRE) <= set(pixels.bands) else pixels.valid


def _shadow_step(date: dt.date | None, latitude: float) -> tuple[float, float]:
    """The (down, right) direction of shadows at Sentinel-2's overpass, about 10:30 solar time."""
    day = date.timetuple().tm_yday if date else 80
    declination, lat, hour = (
        math.radians(-23.44 * math.cos(2 * math.pi * (day + 10) / 365)),
        math.radians(latitude),
        -0.39,
    )
    east = -math.cos(declination) * math.sin(hour)
    north = math.cos(lat) * math.sin(declination) - math.sin(lat) * math.cos(declination) * math.cos(hour)
    return north / math.hypot(east, north), -east / math.hypot(east, north)


def _darker_than_its_kind(pixels: Pixels, clear: np.ndarray, size: int) -> np.ndarray:
    """Much darker than the clear plants, or the clear water, around it."""
    green, total = pixels[GREEN], pixels[GREEN] + pixels[RED] + pixels[NIR]
    plants = pixels[NIR] > 1.8 * pixels[RED]
    dark = np.zeros_like(clear)
    for kind in (plants, ~plants & (pixels[NIR] < 1.2 * green + 0.01)):
        weight = (kind & clear).astype(np.float32)
        count, greens, totals = (ndimage.uniform_filter(weight * values, size) for values in (1, green, total))
        dark |= kind & (total * count < 0.62 * totals) & (green * count < 0.85 * greens)
    return dark


def _hidden_cells(pixels: Pixels, date: dt.date | None) -> np.ndarray:
    cell = pixels.grid.pixel_m
    bright = _cloudy(pixels)
    # Roofs and boats are as white as cloud, and smaller.
    side = max(1, round(120 / cell))
    cores = ndimage.maximum_filter(ndimage.minimum_filter(bright | ~pixels.valid, side) & bright, side) & bright
    if not cores.any():
        return cores
    cloud = ndimage.binary_dilation(cores, np.ones((3, 3)), max(1, round(120 / cell)), mask=_cloudy(pixels, 0.13))
    cloud = ndimage.maximum_filter(cloud, 3) if cell < 100 else cloud
    down, right = _shadow_step(date, pixels.grid.centre[1])
    swept, length = cloud, 1
    while length * cell < REACH_M:
        step = min(length, math.ceil(REACH_M / cell) - length + 1)
        swept = swept | ndimage.shift(swept, (round(down * step), round(right * step)), order=0)
        length += step
    swept = ndimage.maximum_filter(swept, max(1, round(600 / cell)))
    shadow = swept & pixels.valid & _darker_than_its_kind(pixels, pixels.valid & ~cloud, max(3, round(2000 / cell)))
    shadow = ndimage.minimum_filter(shadow, 2, origin=-1) if cell < 100 else shadow
    return cloud | ndimage.maximum_filter(shadow, 4 if cell < 100 else 1)


class Sky:
    """The clouds and shadows over one area of a scene. Found once, so they do not depend on how it is read."""

    def __init__(self, scene: Scene, grid: Grid) -> None:
        self.scene, self.hidden = scene, None
        if scene.hints.clouds and not scene.has_scl and set(TEN_METRE) <= set(scene.bands):
            self.factor = max(1, round(CELL_M / grid.pixel_m))
            # Cells lie on the scene's own lattice, so every area of it sees the same clouds.
            row, column = grid.origin_in(scene.grid) if grid.crs == scene.grid.crs else (0, 0)
            margin = math.ceil(REACH_M / grid.pixel_m / self.factor) * self.factor
            top, left = margin + row % self.factor, margin + column % self.factor
            self.area = grid.window(-top, -left, grid.height + top + margin, grid.width + left + margin)
            self.hidden = _hidden_cells(scene.read(self.area.coarsened(self.factor), TEN_METRE, rough=True), scene.date)

    def observed(self, pixels: Pixels) -> np.ndarray:
        """For a window on the lattice of the area."""
        if self.hidden is None:
            return observed_here(pixels, self.scene)
        rows, columns = (
            np.clip((start + np.arange(length)) // self.factor, 0, cells - 1)
            for start, length, cells in zip(
                pixels.grid.origin_in(self.area), pixels.grid.shape, self.hidden.shape, strict=True
            )
        )
        return pixels.valid & ~self.hidden[rows][:, columns]
