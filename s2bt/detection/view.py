"""What one day's imagery shows of an area, before anything is known of other days."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from s2bt import progress
from s2bt.detection import cover
from s2bt.detection.area import Area, window_of
from s2bt.detection.cover import spread3
from s2bt.detection.mosaic import Mosaic, Patch
from s2bt.imagery.pictures import NO_DATA, vivid
from s2bt.imagery.scene import Scene
from s2bt.storage import load_arrays, save_arrays

FULL = 200  # Cover is stored in halves of a percent.
# Bits of a view's `marks`.
SEEN, OPEN, BARE, FRINGE, SCUM, REJECTED, DIM = (np.uint8(1 << bit) for bit in range(7))
PICTURE_SIDE = 2400
FRINGE_M = 25  # A bank's green spills about this far into the water: blur, misregistration and overhang.
SCUM_RATIO = 0.17  # Leaves reflect a third as much SWIR as NIR, and scum, being wet, a tenth.
DIM_RISE = 0.22  # A mat whose NIR minus red rises less than this is either dark or evenly thin.
MARGIN = cover.REACH + 24  # Pixels read past a block, so that its seams do not show.
BANK = 8  # Pixels read past the site.


@dataclass
class View:
    cover: np.ndarray
    marks: np.ndarray
    about: dict[str, Any]  # `date`, `scenes`, `offsets`, `model`, and whether there was `swir`.
    scores: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.uint8))  # A classifier's, in percent.

    def save(self, path: Path | IO[bytes]) -> None:
        save_arrays(
            path, cover=self.cover, marks=self.marks, scores=self.scores, about=np.array(json.dumps(self.about))
        )

    @classmethod
    def load(cls, path: Path) -> "View":
        arrays = load_arrays(path)
        return cls(arrays["cover"], arrays["marks"], json.loads(arrays["about"].item()), arrays["scores"])


def _bare(patch: Patch) -> np.ndarray:
    """Soil, sand and mud: redder than green, no darker in the infrared than water would be, and without leaves."""
    green, red, nir = patch.values
    bare = patch.seen & (red > 1.15 * green) & (nir > 0.9 * red) & (nir < 1.8 * red) & (nir > 0.08)
    return bare if patch.swir is None else bare & (patch.swir > 0.3 * nir)


def _fringe(patch: Patch, found: np.ndarray, inside: np.ndarray, water: cover.Water, pixel_m: float) -> np.ndarray:
    """Cover along a green bank that reaches no farther into the water than the bank's own green would."""
    reach = int(np.clip(round(FRINGE_M / pixel_m), 2, 8))
    green = patch.seen & (water.rise > 0.04)
    bank = green & ~inside
    return (
        cover.spill_from(bank, green, found >= 0.5, reach) if (spread3(bank) & inside).any() else np.zeros_like(inside)
    )


def _scum(nir: np.ndarray, swir: np.ndarray, found: np.ndarray, water: cover.Water) -> np.ndarray:
    """Judged over 5x5 pixels, since SWIR's are twice as wide."""
    swir = swir - water.on_pixels(water.mean_of(swir, 0.01))
    nir = nir - water.on_pixels(water.cells[2])
    return spread3((swir - np.float32(SCUM_RATIO) * nir) * (found > 0), np.add, 2) < 0


def _measure(patch: Patch, inside: np.ndarray, pixel_m: float) -> tuple[np.ndarray, np.ndarray]:
    water = cover.Water(patch.values, patch.seen)
    found = cover.estimate(patch.values, patch.seen, inside, water)
    bare = _bare(patch) & (found < 0.05)  # The edge of a mat in muddy water has the colour of mud.
    clear = patch.seen & ~bare & (found < 0.2) & (water.rise < 0.08) & (patch.values[2] < 0.2)
    marks = patch.seen * SEEN | bare * BARE | clear * OPEN
    if found.any():
        marks |= _fringe(patch, found, inside, water, pixel_m) * FRINGE
        marks |= (water.rise < DIM_RISE * found) * DIM
        marks |= 0 if patch.swir is None else _scum(patch.values[2], patch.swir, found, water) * SCUM
    return np.rint(found * FULL).astype(np.uint8), marks * inside


def _blocks(area: Area, size: int) -> list[tuple[tuple[slice, slice], tuple[int, int, int, int]]]:
    """Each block that holds water, and the (row, column, height, width) to read for it."""
    found = []
    for row, column, window in area.grid.blocks(size):
        place = np.s_[row : row + window.height, column : column + window.width]
        if area.zones[place].any():
            top, left = (max(side.start - MARGIN, -BANK) for side in place)
            bottom, right = (
                min(side.stop + MARGIN, end + BANK) for side, end in zip(place, area.grid.shape, strict=True)
            )
            found.append((place, (top, left, bottom - top, right - left)))
    return found


def look(area: Area, day: str, scenes: Sequence[Scene], block: int) -> tuple[View, np.ndarray]:
    """The view of an area in one day's scenes, and a picture of it. Only blocks that hold water are read."""
    mosaic, grid = Mosaic(scenes, area.grid), area.grid
    about = {
        "date": day,
        "scenes": [scene.name for scene in mosaic.scenes],
        "offsets": [scene.radiometry.offset for scene in mosaic.scenes],
        "model": cover.bundled().name,
        "swir": mosaic.swir,
    }
    view = View(np.zeros(grid.shape, np.uint8), np.zeros(grid.shape, np.uint8), about)
    step = -(-max(grid.shape) // PICTURE_SIDE)
    picture = np.full((*view.cover[::step, ::step].shape, 3), NO_DATA, np.uint8)

    def work(job: tuple[Any, tuple[int, int, int, int]]) -> None:
        place, around = job
        patch = mosaic.read(grid.window(*around))
        core = tuple(slice(side.start - start, side.stop - start) for side, start in zip(place, around, strict=False))
        found, marks = _measure(patch, window_of(area.zones, *around) > 0, grid.pixel_m)
        view.cover[place], view.marks[place] = found[core], marks[core]
        rows, columns = (-(-side.start // step) for side in place)
        shown = patch.values[:, *core][:, -place[0].start % step :: step, -place[1].start % step :: step]
        picture[rows : rows + shown.shape[1], columns : columns + shown.shape[2]] = vivid(*shown)

    progress.every(work, _blocks(area, block) if scenes else [])
    return view, picture
