"""The share of each pixel that floating vegetation covers.

A pixel is a mixture of the water around it and of a mat. The water is measured nearby. The mat is unknown, since mats
differ twofold in brightness, so a small network judges it from the pixel's neighbours and the densest mat nearby.
`recipes/cover.py` trains the network. Every step is local, so the result does not depend on how a scene is cut up.
"""

import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from scipy import ndimage, special

from s2bt.bands import GREEN, NIR, RED

BANDS = (GREEN, RED, NIR)  # Blue adds nothing to these, and is a quarter of the decoding.
WEIGHTS = Path(__file__).parents[1] / "bundled" / "cover" / "weights.safetensors"
CELL = 4  # The water is measured on cells. A window must start on a multiple of this.
REACH = 40  # A pixel's cover depends on nothing farther away than this.
FAINTEST = 0.015  # The least rise over the water, in NIR minus red, that may be cover.
CORE = 0.25  # Cover counts only in or beside a pixel with this much, and with the colour of leaves.
_USUAL_WATER = np.array([0.035, 0.025, 0.02], np.float32)
_NEAR, _FAR = 3, 15  # Cells on a side.
_OFFSETS = np.array(sorted(np.ndindex(5, 5), key=lambda at: (at[0] - 2) ** 2 + (at[1] - 2) ** 2)) - 2


@dataclass(frozen=True)
class Network:
    layers: list[tuple[np.ndarray, np.ndarray]]
    spread: float  # Scales `doubt` to a 90% range.
    name: str

    def __call__(self, x: np.ndarray) -> np.ndarray:
        for depth, (kernel, bias) in enumerate(self.layers):
            x = (np.maximum(x, 0, out=x) if depth else x) @ kernel
            x += bias
        return np.clip(1.04 * special.expit(x[:, 0]) - 0.02, 0, 1)  # Stretched, so that it reaches 0 and 1.


@functools.cache
def bundled() -> Network:
    content = WEIGHTS.read_bytes()
    arrays = safetensors.numpy.load(content)
    layers = [(arrays[f"kernel{depth}"], arrays[f"bias{depth}"]) for depth in range(len(arrays) // 2)]
    return Network(layers, float(arrays["spread"][0]), f"cover-{hashlib.sha256(content).hexdigest()[:8]}")


def doubt(covered: float, mixed: float) -> float:
    """The scale of an area's error, in pixels, from the sums of c and of c(1 - c) over its cover c."""
    return mixed + 0.03 * covered + 0.5 * covered**0.5


def spread3(values: np.ndarray, combine: np.ufunc = np.maximum, times: int = 1) -> np.ndarray:
    """Each pixel combined with its eight neighbours, `times` over. Several times faster than SciPy's filters."""
    for _ in range(times):
        rows = values.copy()
        combine(rows[1:], values[:-1], out=rows[1:])
        combine(rows[:-1], values[1:], out=rows[:-1])
        values = rows.copy()
        combine(values[:, 1:], rows[:, :-1], out=values[:, 1:])
        combine(values[:, :-1], rows[:, 1:], out=values[:, :-1])
    return values


def spill_from(bank: np.ndarray, green: np.ndarray, dense: np.ndarray, reach: int) -> np.ndarray:
    """The `green` within `reach` pixels of a `bank`, unless it is the edge of a `dense` mat that reaches farther."""
    spill = bank
    for _ in range(reach):
        spill = spread3(spill) & green
    spill = spread3(spill)
    mat = dense & ~spill
    for _ in range(reach + 1):
        mat = spread3(mat) & green & ~bank
    return spill & ~mat


def _per_cell(values: np.ndarray, combine: np.ufunc) -> np.ndarray:
    values = (
        np.pad(values, [(0, -side % CELL) for side in values.shape]) if any(s % CELL for s in values.shape) else values
    )
    rows = functools.reduce(combine, (values[i::CELL] for i in range(CELL)))
    return functools.reduce(combine, (rows[:, i::CELL] for i in range(CELL)))


def _box_sums(cells: np.ndarray, side: int) -> np.ndarray:
    """Not running sums, whose rounding would depend on where the window starts."""
    for axis in (0, 1):
        cells = ndimage.correlate1d(cells, np.ones(side), axis, mode="constant")
    return cells


class Water:
    """The open water around each pixel of a window."""

    def __init__(self, values: np.ndarray, seen: np.ndarray) -> None:
        _, red, nir = values
        self.greenness = np.where(seen, nir - red, np.float32(0))
        clean = seen & (spread3(self.greenness) < 0.06) & (nir < 0.17)
        self._clean = clean.astype(np.float32)
        counts = _per_cell(self._clean, np.add)
        self._counts = [_box_sums(counts, side) for side in (_FAR, _NEAR)]
        self.cells = np.stack([self.mean_of(band, usual) for band, usual in zip(values, _USUAL_WATER, strict=True)])

    def mean_of(self, band: np.ndarray, usual: float) -> np.ndarray:
        """On cells: the nearest clean water's value, else the farther water's, else `usual`."""
        sums, mean = _per_cell(band * self._clean, np.add), usual
        for side, counts in zip((_FAR, _NEAR), self._counts, strict=True):
            mean = (_box_sums(sums, side) + 2 * mean) / (counts + 2)
        return np.asarray(mean)

    def on_pixels(self, cells: np.ndarray) -> np.ndarray:
        height, width = self.greenness.shape
        return cells.repeat(CELL, 1).repeat(CELL, 0)[:height, :width]

    @functools.cached_property
    def rise(self) -> np.ndarray:
        """NIR minus red, over that of the water."""
        return self.greenness - self.on_pixels(self.cells[2] - self.cells[1])


def features(
    values: np.ndarray, seen: np.ndarray, water: Water, wanted: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of the flat positions of the `wanted` pixels that may hold cover, and the network's input for them."""
    positions = np.flatnonzero(wanted & seen & (water.rise > FAINTEST))
    if not len(positions):
        return
    width = seen.shape[1]
    densest = _per_cell(np.where(wanted & seen, water.rise, np.float32(0)), np.maximum)
    densest = np.stack([spread3(densest, times=side // 2) for side in (_NEAR, _FAR)])
    padded, known = np.pad(values, ((0, 0), (2, 2), (2, 2))).reshape(3, -1), np.pad(seen, 2).ravel()
    for start in range(0, len(positions), 4096):
        batch = positions[start : start + 4096]
        rows, columns = np.divmod(batch, width)
        around = (_OFFSETS @ (width + 4, 1))[:, None] + ((rows + 2) * (width + 4) + columns + 2)
        around = np.where(known[around], around, around[0])  # An unseen neighbour counts as the pixel itself.
        own_water = water.cells[:, rows // CELL, columns // CELL]
        excess = padded.take(around, axis=1) - own_water[:, None]  # (bands, 25, N), nearest first.
        rise = excess[2] - excess[1]
        weights = np.square(np.square(np.maximum(rise, 0.01)))
        densest_colour = np.einsum("bkn,kn->bn", excess, weights) / weights.sum(axis=0)
        peaks = np.vstack([rise[:9].max(axis=0), rise.max(axis=0), densest[:, rows // CELL, columns // CELL]])
        x = np.vstack([
            excess[:, 0], own_water, excess[:, 1:9].mean(axis=1), densest_colour,
            _sorted4(rise[1:5]), _sorted4(rise[5:9]), rise[9:].min(axis=0), rise[9:].mean(axis=0), peaks,
            rise[0] / np.maximum(peaks, 0.02) / 4,
        ])  # fmt: skip
        yield batch, x.T


def _sorted4(rows: np.ndarray) -> np.ndarray:
    """Four rows sorted in each column, so that the network sees no direction."""
    low, high = np.minimum(rows[:2], rows[2:]), np.maximum(rows[:2], rows[2:])
    middle = low.max(axis=0), high.min(axis=0)
    return np.stack([low.min(axis=0), np.minimum(*middle), np.maximum(*middle), high.max(axis=0)])


def estimate(
    values: np.ndarray, seen: np.ndarray, wanted: np.ndarray, water: Water | None = None, network: Network | None = None
) -> np.ndarray:
    """The cover, 0 to 1, of the `wanted` pixels of (green, red, NIR) reflectance. It is 0 elsewhere."""
    cover = np.zeros(seen.shape, np.float32)
    for positions, x in features(values, seen, water or Water(values, seen), wanted):
        cover.ravel()[positions] = (network or bundled())(x)
    _, red, nir = values
    return cover * spread3((cover >= CORE) & (nir > red + 0.05) & (nir > 1.8 * red))
