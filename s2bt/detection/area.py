"""A site as pixels: its grid, the part of it that is water, and true ground hectares."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2bt.errors import S2btError
from s2bt.grid import Grid
from s2bt.labels.sites import Site

MAX_PIXELS = 150e6  # A little over a tile.
STRIP = 256
# Zones. Without an outline, green that lies in the water may be an island, and green in a bay may be the bank.
LAND, WATER, ENCLOSED, UNCERTAIN = range(4)


@dataclass(frozen=True)
class Area:
    name: str
    grid: Grid
    zones: np.ndarray
    outlined: bool = True  # The user drew it.

    @classmethod
    def of_site(cls, site: Site, lattice: Grid) -> "Area":
        grid = lattice.around(site.outline)
        if grid.height * grid.width > MAX_PIXELS:
            raise S2btError(f"The site '{site.name}' spans over {MAX_PIXELS / 1e6:.0f} million pixels. Split it, "
                            "or give its far-apart polygons different names.")  # fmt: skip
        inside = grid.mask(site.outline)
        return cls(
            site.name, grid, (inside if inside.any() else grid.mask(site.outline, all_touched=True)).view(np.uint8)
        )

    @functools.cached_property
    def _hectares(self) -> np.ndarray:
        """A pixel's ground area in each column of each strip of rows."""
        tops = range(0, self.grid.height, STRIP)
        return np.array([self.grid.row_hectares((top + min(top + STRIP, self.grid.height) - 1) / 2) for top in tops])

    def strips(self) -> Iterator[tuple[Any, np.ndarray]]:
        """Slices of rows, which keep temporary arrays small, each with its pixels' hectares by column."""
        return (
            (np.s_[number * STRIP : (number + 1) * STRIP], hectares) for number, hectares in enumerate(self._hectares)
        )

    def pixel_hectares(self, rows: Any, columns: Any) -> Any:
        return self._hectares[rows // STRIP, columns]


def window_of(array: np.ndarray, row: int, column: int, height: int, width: int) -> np.ndarray:
    """A copy of a part of an array, 0 where it reaches past the edges."""
    part = array[max(row, 0) : row + height, max(column, 0) : column + width]
    top, left = max(-row, 0), max(-column, 0)
    return np.pad(part, ((top, height - top - part.shape[0]), (left, width - left - part.shape[1])))
