"""A simulated valley with three reservoirs: banks, an island, clouds, and mats that drift, grow and appear."""

import datetime as dt
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio.crs import CRS
from scipy import ndimage

from s2bt.bands import SCL, SWIR1, TEN_METRE
from s2bt.grid import Grid
from s2bt.imagery.write import feature, write_csv, write_geojson

GRID = Grid(CRS.from_epsg(32629), Affine(10, 0, 620_000, 0, -10, 4_395_000), 400, 560)
DATES = [dt.date(2024, 5, 6) + dt.timedelta(10 * step) for step in range(8)]
BANDS = (*TEN_METRE, SWIR1)
# Typical reflectance in BANDS.
WATER, MUD, HYACINTH = (
    (0.03, 0.045, 0.03, 0.018, 0.008),
    (0.09, 0.13, 0.17, 0.22, 0.29),
    (0.035, 0.075, 0.04, 0.42, 0.14),
)
WOOD, FIELD, CLOUD = (0.025, 0.05, 0.03, 0.3, 0.15), (0.07, 0.1, 0.11, 0.27, 0.3), (0.55, 0.55, 0.56, 0.6, 0.5)
_COURSES = {  # (column, row, half-width) along each reservoir.
    "Long Water": [(30, 50, 8), (90, 70, 24), (150, 120, 42), (215, 130, 34), (270, 80, 16), (300, 40, 6)],
    "Mill Lake": [(380, 60, 7), (430, 110, 26), (480, 170, 48), (470, 240, 24), (510, 290, 7)],
    "South Pond": [(70, 330, 8), (130, 295, 28), (210, 310, 38), (280, 345, 18), (330, 350, 6)],
}
_ROWS, _COLUMNS = np.indices(GRID.shape)


@dataclass(frozen=True)
class Simulation:
    scenes: Path
    sites: Path
    labels: Path
    hectares: dict[tuple[str, str], float]  # The truth, by site and date.


def _noise(random: np.random.Generator, size: float) -> np.ndarray:
    field = np.fft.irfft2(ndimage.fourier_gaussian(np.fft.rfft2(random.standard_normal(GRID.shape)), size, GRID.width))
    return (field - field.mean()) / field.std()


def _blob(column: float, row: float, radius: float, rough: np.ndarray) -> np.ndarray:
    distance = np.hypot((_COLUMNS - column) / 1.3, (_ROWS - row) * 1.3)
    return np.clip(radius * (1 + 0.22 * rough) - distance + 0.5, 0, 1) * (radius > 0)


def _depth(course: list[tuple[int, int, int]], rough: np.ndarray) -> np.ndarray:
    """Pixels from the shore: positive in the water."""
    along = np.linspace(0, len(course) - 1, 40)
    points = zip(*(np.interp(along, range(len(course)), values) for values in zip(*course, strict=True)), strict=True)
    return (
        np.max([width - np.hypot(_COLUMNS - column, _ROWS - row) for column, row, width in points], axis=0) + 3 * rough
    )


def _mix(
    image: np.ndarray, spectrum: tuple[float, ...], share: np.ndarray, brightness: np.ndarray | float = 1
) -> np.ndarray:
    return image + share * (np.array(spectrum)[:, None, None] * brightness - image)


def _mats(step: int, rough: np.ndarray) -> np.ndarray:
    growing = np.maximum(
        _blob(110 + 7 * step, 92 + 4 * step, 5 + 2.4 * step, rough), _blob(228, 118, 1.7 * step - 3, rough)
    )
    drifting = _blob(140 + 12 * step, 298 + 3 * step, 10, 0 * rough)
    arriving = np.maximum(_blob(488, 180, 11, rough), _blob(440, 122, 6, rough)) * (step == len(DATES) - 1)
    return np.maximum(np.maximum(growing, drifting), arriving)


def _write_scene(path: Path, image: np.ndarray, scl: np.ndarray) -> None:
    profile = {"height": GRID.height, "width": GRID.width, "crs": GRID.crs, "transform": GRID.transform}
    with rasterio.open(
        path, "w", "GTiff", count=len(BANDS) + 1, dtype="uint16", compress="deflate", **profile
    ) as dataset:
        dataset.write(
            np.concatenate([np.rint(image * 10000) + 1000, scl[None]]).astype(np.uint16)
        )  # With ESA's offset.
        dataset.descriptions = (*BANDS, SCL)


def _label_rows(random: np.random.Generator, name: str, kinds: list[tuple[np.ndarray, int, int]]) -> list[list[object]]:
    """Boxes of 80 m on mats, water and land."""
    rows = []
    for where, label, count in kinds:
        for row, column in random.permutation(np.argwhere(ndimage.uniform_filter(where * 1.0, 8) > 0.8))[:count]:
            rows.append([GRID.to_lonlat(shapely.box(column - 4, row - 4, column + 4, row + 4)).wkt, label, name])
    return rows


def simulate(folder: Path, seed: int = 0) -> Simulation:
    """Writes `scenes/`, `sites.geojson`, and `labels.csv` for every date but the last."""
    random = np.random.default_rng(seed)
    (folder / "scenes").mkdir(parents=True, exist_ok=True)
    shore = _noise(random, 6)
    depths = {name: _depth(course, shore) for name, course in _COURSES.items()}
    depths["Mill Lake"] = np.minimum(
        depths["Mill Lake"], np.hypot(_COLUMNS - 470, _ROWS - 205) - 7 + shore
    )  # An island.
    depth = np.max(list(depths.values()), axis=0)
    land = _mix(np.zeros((len(BANDS), *GRID.shape)), WOOD, np.ones(GRID.shape), 1 + 0.12 * _noise(random, 1.2))
    land = _mix(
        land, FIELD, np.clip(2 * _noise(random, 9) + 0.5 * _noise(random, 2), 0, 1), 1 + 0.08 * _noise(random, 3)
    )
    hectares: dict[tuple[str, str], float] = {}
    labels = []
    for step, date in enumerate(DATES):
        # South Pond is drawn down; its bare bank then grows grass, which is not a mat.
        level = np.where(depths["South Pond"] > -5, 4.0 * (step >= 2), 0.0)
        wet = np.clip(depth - level + 0.5, 0, 1)
        image = _mix(land, MUD if step < 5 else HYACINTH, np.clip(depth + 0.5, 0, 1) * (level > 0))
        image = _mix(image, WATER, wet, 1 + 0.12 * _noise(random, 25))
        cover = _mats(step, _noise(random, 3)) * (wet == 1)
        image = _mix(image, HYACINTH, cover, 1 + 0.06 * _noise(random, 2))
        cloud = np.clip(_blob(*{3: (170, 110, 135), 5: (505, 120, 38)}.get(step, (0, 0, 0)), _noise(random, 9)), 0, 1)
        shadow = ndimage.shift(cloud, (-14, -18), order=0)
        image = _mix(
            image * (1 - 0.6 * shadow),
            CLOUD,
            ndimage.gaussian_filter(cloud, 2) * (cloud > 0),
            1 + 0.1 * _noise(random, 5),
        )
        scl = np.select([cloud > 0, shadow > 0, (wet == 1) & (cover < 0.3)], [9, 3, 6], 4)
        name = f"simulated_{date}.tif"
        _write_scene(folder / "scenes" / name, image + random.normal(0, 0.0015, image.shape), scl)
        hectares |= {(site, str(date)): float(cover[own > 0].sum()) / 100 for site, own in depths.items()}
        if date != DATES[-1]:
            clear = (cloud + shadow) == 0
            labels += _label_rows(
                random,
                name,
                [((cover > 0.9) & clear, 1, 7), ((wet == 1) & (cover == 0) & clear, 0, 4), ((wet == 0) & clear, 0, 9)],
            )
    outlines = {
        name: max(
            (shapely.geometry.shape(shape) for shape, _ in rasterio.features.shapes(np.uint8(own > 0), own > 0)),
            key=shapely.area,
        )
        for name, own in depths.items()
    }
    write_geojson(
        folder / "sites.geojson",
        (feature(GRID.to_lonlat(shape), {"name": f"{name} (simulated)"}) for name, shape in outlines.items()),
    )
    write_csv(folder / "labels.csv", ["geometry", "label", "scene"], labels)
    return Simulation(
        folder / "scenes",
        folder / "sites.geojson",
        folder / "labels.csv",
        {(f"{site} (simulated)", day): value for (site, day), value in hectares.items()},
    )
