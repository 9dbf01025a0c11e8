"""Cutting scenes into 64x64 chips on a 10 m grid, a block at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from s2bt import progress
from s2bt.errors import S2btError
from s2bt.grid import CHIP, Grid
from s2bt.imagery.clouds import Sky
from s2bt.imagery.scene import Pixels, Scene

BLOCK = 1024
MAX_PIXELS = 4e9  # Of the 10 m grid: about 33 tiles.


@dataclass(frozen=True)
class Chips:
    values: np.ndarray  # (N, 64, 64, bands)
    observed: np.ndarray  # (N, 64, 64)
    corners: np.ndarray  # (N, 2): the top row and left column in the scene's chip grid.
    centres: np.ndarray  # (N, 2): longitude and latitude.

    def ids(self, scene: Scene) -> list[str]:
        return [f"{scene.name}:{row}:{column}" for row, column in self.corners]


def chip_grid(scene: Scene) -> Grid:
    grid = scene.grid.metric()
    if grid.height * grid.width > MAX_PIXELS:
        raise S2btError(f"{scene} covers over {MAX_PIXELS / 1e4:,.0f} km². Cut it into smaller files.")
    return grid


def all_small(scenes: Iterable[Scene]) -> bool:
    """Such scenes have too few chips to keep the cores busy, and several fit in memory at once."""
    return all(scene.pixel_count <= BLOCK**2 for scene in scenes)


def _starts(length: int, stride: int, overhang: bool) -> np.ndarray:
    """Chips that cover a side. The last one either hangs over the edge or is moved back inside."""
    if overhang:
        return np.arange(0, length, stride)
    last = max(length - CHIP, 0)
    return np.unique(np.append(np.arange(0, last, stride), last))


class Cutter:
    """Cuts chips that have more than `least` of their pixels with data observed, inside the lon/lat `area` if given."""

    def __init__(
        self,
        scene: Scene,
        bands: Sequence[str],
        stride: int = CHIP,
        least: float = 0.5,
        overhang: bool = False,
        area: Any = None,
    ) -> None:
        if stride < 4:
            raise S2btError(f"--stride={stride} is too small. Give 4 or more.")
        self.scene, self.bands, self.least, self.area, self.grid = scene, bands, least, area, chip_grid(scene)
        self.sky = Sky(scene, self.grid)
        rows, columns = (_starts(length, stride, overhang) for length in self.grid.shape)
        side = max(CHIP, BLOCK * stride // CHIP)  # Keeps a block near 256 chips, however much they overlap.
        self.blocks = [
            (rows[rows // side == i], columns[columns // side == j])
            for i in np.unique(rows // side)
            for j in np.unique(columns // side)
        ]

    def cut(self, block: tuple[np.ndarray, np.ndarray]) -> Chips | None:
        """One of `blocks`."""
        tops, lefts = block
        window = self.grid.window(tops[0], lefts[0], tops[-1] - tops[0] + CHIP, lefts[-1] - lefts[0] + CHIP)
        if self.area is not None and not window.touches(self.area):
            return None
        pixels = self.scene.read(window, self.bands)
        observed = self.sky.observed(pixels)
        inside = observed if self.area is None else observed & window.mask(self.area)
        kept = [
            p
            for p in (np.s_[t : t + CHIP, c : c + CHIP] for t in tops - tops[0] for c in lefts - lefts[0])
            if inside[p].any()
            and np.count_nonzero(observed[p])
            > self.least * max(int(np.count_nonzero(pixels.valid[p])), CHIP * CHIP / 4)
        ]
        if not kept:
            return None
        corners = np.array([(place[0].start + tops[0], place[1].start + lefts[0]) for place in kept])
        centres = shapely.get_coordinates(self.grid.to_lonlat(shapely.points(corners[:, ::-1] + CHIP / 2)))
        # Bands stay apart in memory, where copying them is quick.
        chips = np.moveaxis(np.stack([pixels.values[:, *p] for p in kept]), 1, -1)
        return Chips(chips, np.stack([inside[p] for p in kept]), corners, centres)

    def __iter__(self) -> Iterator[Chips]:
        blocks = progress.bar(self.blocks, self.scene.name[:40], unit="block") if len(self.blocks) > 1 else self.blocks
        return progress.ahead(filter(None, map(self.cut, blocks)))


def cut_regions(scene: Scene, regions: Sequence[Any], bands: Sequence[str]) -> list[tuple[Pixels, np.ndarray]]:
    """For each lon/lat region, the chip around it and its mask. A larger region is seen through its middle."""
    grid = chip_grid(scene)
    windows, masks = [], []
    for region in regions:
        for centre in (region, region.representative_point()):  # The middle of a large ring is not in it.
            window = grid.centred_on(centre)
            mask = window.mask(region)
            if mask.any():
                break
        windows.append(window)
        masks.append(mask if mask.any() else window.mask(region, all_touched=True))
    return list(zip(scene.read_many(windows, bands), masks, strict=True))
