"""Where the water is when the user gives no outline: wherever any date shows it."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import shapely

from s2bt import progress
from s2bt.cluster import Cluster
from s2bt.detection.area import ENCLOSED, MAX_PIXELS, UNCERTAIN, WATER, Area, window_of
from s2bt.detection.cover import spread3
from s2bt.detection.mosaic import Mosaic, Patch, SceneFailed
from s2bt.detection.runs import Runs
from s2bt.errors import S2btError
from s2bt.grid import Grid
from s2bt.imagery.scene import Scene
from s2bt.imagery.write import file_names

SMALLEST_M = 150  # Water shorter than this is taken for a shadow or a puddle.
LARGEST_M = 1200  # Green in the water that is longer than this is taken for an island.
BAY_M = 80  # Green within about this of water on both sides may be a mat or the bank.
_SEEN, _WET = 1, 2

Fail = Callable[[str, str], None]  # Is told of a scene that failed, and why.


def _wet(patch: Patch) -> np.ndarray:
    """Darker in the infrared than in the visible. Shaded leaves are not, and roofs are brighter."""
    green, red, nir = patch.values
    return patch.seen & (nir < np.maximum(green, red) + 0.012) & (nir < 0.17) & (nir < 1.6 * green + 0.01)


def _shorter_than(mask: np.ndarray, length: int, apart_from: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The pixels of the connected parts that fit in a square of `length`, and hold no pixel of `apart_from`."""
    runs = Runs.of(mask)
    short = runs.sides(parts := runs.parts()) < length
    if apart_from is not None:
        first, after = Runs.of(apart_from).meeting(runs.starts, runs.stops)
        short[parts[first < after]] = False
    return runs.pixels(short[parts])


def _zones(marks: np.ndarray, pixel_m: float, several: bool) -> np.ndarray:
    wet = marks & _WET > 0
    wet[_shorter_than(wet, round(SMALLEST_M / pixel_m))] = False
    zones = np.zeros(marks.shape, np.uint8)
    if wet.any():
        reach = max(1, round(BAY_M / pixel_m))
        zones = spread3(spread3(wet, times=reach), np.minimum, reach) * np.uint8(UNCERTAIN)
        # What stays out of the water on several dates is an island, for all that can be told.
        zones[_shorter_than(~wet, round(LARGEST_M / pixel_m), marks & _SEEN == 0)] = UNCERTAIN if several else ENCLOSED
        np.putmask(zones, wet, WATER)
    return zones


def _marks_of(grid: Grid, block: int, close: bool, scenes: Sequence[Scene]) -> tuple[np.ndarray, dict[str, str]]:
    """What one day's scenes show, and the error of one that failed."""
    here = [scene for scene in scenes if scene.grid.touches(grid.outline())]
    marks, mosaic, errors = np.zeros(grid.shape, np.uint8), Mosaic(here, grid, swir=False), {}

    def work(job: tuple[int, int, Grid]) -> None:
        row, column, patch = *job[:2], mosaic.read(job[2])
        marks[row : row + block, column : column + block] = patch.seen * np.uint8(_SEEN) | _wet(patch) * np.uint8(_WET)

    try:
        progress.every(work, list(grid.blocks(block)) if here else [])
    except SceneFailed as error:
        errors[error.scene.name] = str(error)
    for scene in here if close else ():
        scene.close()
    return marks, errors


def _water_of(
    name: str, grid: Grid, days: Sequence[Sequence[Scene]], taken: object, block: int, fail: Fail, cluster: Cluster
) -> Area:
    marks, clear_days = np.zeros(grid.shape, np.uint8), 0
    for found, errors in cluster.map(
        functools.partial(_marks_of, grid, block, len(days) > 1),
        progress.bar(days, f"Finding the water of {name}", unit="date"),
    ):
        marks |= found
        clear_days += bool(np.count_nonzero(found) > 0.5 * np.count_nonzero(marks))
        for scene, error in errors.items():
            fail(scene, error)
    zones, margin = np.zeros_like(marks), round((LARGEST_M + SMALLEST_M) / grid.pixel_m) + 2

    def work(job: tuple[int, int, Grid]) -> None:
        row, column, window = job
        core = np.s_[row : row + window.height, column : column + window.width]
        around = window_of(marks, row - margin, column - margin, window.height + 2 * margin, window.width + 2 * margin)
        zones[core] = _zones(around, grid.pixel_m, clear_days > 1)[margin:-margin, margin:-margin] * (marks[core] > 0)
        if taken:
            zones[core] *= ~window.mask(taken)

    progress.every(work, list(grid.blocks(2 * block)))
    return Area(name, grid, zones, outlined=False)


def find_water(days: Sequence[Sequence[Scene]], block: int, fail: Fail, cluster: Cluster) -> Iterator[Area]:
    """An area for each place that the scenes cover. Where places overlap, the first has the water."""
    places: list[Scene] = []
    taken = shapely.Polygon()
    for scene in sorted(
        (scene for scenes in days for scene in scenes), key=lambda scene: -round(scene.grid.outline().area, 7)
    ):
        outline = scene.grid.outline()
        if outline.difference(taken).area > 0.02 * outline.area:
            if scene.grid.height * scene.grid.width > MAX_PIXELS:
                raise S2btError(f"{scene} has over {MAX_PIXELS / 1e6:.0f} million pixels. Give --sites, or cut it up.")
            places.append(scene)
            taken = taken.union(outline)
    taken = shapely.Polygon()
    for name, scene in zip(file_names(scene.facts.tile or "water" for scene in places), places, strict=True):
        yield _water_of(name, scene.grid, days, taken, block, fail, cluster)
        taken = taken.union(scene.grid.outline())
