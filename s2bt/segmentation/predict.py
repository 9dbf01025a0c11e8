"""A segmenter's classes for an image of any size: overlapping tiles, blended, a row of them at a time."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from s2bt import bands as band_names
from s2bt import progress
from s2bt.inference.forward import pixel_forward
from s2bt.models.folder import Segmenter
from s2bt.models.spec import MULTIPLE, SegmenterSpec
from s2bt.segmentation.images import Image
from s2bt.segmentation.legend import UNLABELLED

TILE, OVERLAP = 384, 32  # Multiples of MULTIPLE, so that every tile pools the same pixels together.

Read = Callable[[int, int, int, int], tuple[np.ndarray, np.ndarray]]  # (row, column, height, width) to values and seen.
Block = tuple[int, int, np.ndarray, np.ndarray, np.ndarray]  # Row, column, logits, values and seen.


def mirrored(array: np.ndarray, height: int, width: int) -> np.ndarray:
    """Extended to at least that size by reflection, since a black border is something that no image shows."""
    lacking = [(0, max(size - side, 0)) for size, side in zip((height, width), array.shape, strict=False)]
    return np.pad(array, lacking + [(0, 0)] * (array.ndim - 2), "symmetric") if np.any(lacking) else array


def tile_starts(length: int, tile: int = TILE, overlap: int = OVERLAP) -> range:
    return range(0, max(length - overlap, 1), tile - overlap)


def blend(
    forward: Callable[[np.ndarray], np.ndarray],
    read: Read,
    shape: tuple[int, int],
    classes: int,
    tile: int = TILE,
    overlap: int = OVERLAP,
) -> Iterator[Block]:
    """Blocks that cover `shape` once, in reading order. Across an overlap one tile's logits fade into the next's."""
    ramp = np.clip(np.linspace(-0.25, 1.25, overlap, dtype=np.float32), 0, 1)  # A tile's rim has no say.
    rows, columns = (tile_starts(length, tile, overlap) for length in shape)

    def run(corner: tuple[int, int]) -> Block:
        values, seen = read(*corner, min(tile, shape[0] - corner[0]), min(tile, shape[1] - corner[1]))
        logits = forward(values) if seen.any() else np.zeros((*seen.shape, classes), np.float32)
        return *corner, logits, values, seen

    above: dict[int, np.ndarray] = {}
    left = np.empty(0)
    for row, column, logits, values, seen in progress.in_order(run, itertools.product(rows, columns)):
        if column:
            logits[:, :overlap] += (left - logits[:, :overlap]) * (1 - ramp[:, None])
        if column != columns[-1]:
            logits, left = logits[:, :-overlap], logits[:, -overlap:]
        if row:
            logits[:overlap] += (above[column] - logits[:overlap]) * (1 - ramp[:, None, None])
        if row != rows[-1]:
            logits, above[column] = logits[:-overlap], logits[-overlap:].copy()
        own = np.s_[: logits.shape[0], : logits.shape[1]]
        yield row, column, logits, values[own], seen[own]


def _best(logits: np.ndarray) -> np.ndarray:
    """`argmax`, which is slow along a short last axis."""
    best, top = np.zeros(logits.shape[:2], np.uint8), logits[..., 0]
    for position in range(1, logits.shape[-1]):
        best = np.maximum(best, (logits[..., position] > top) * np.uint8(position))
        top = np.maximum(top, logits[..., position])
    return best


class Predictor:
    def __init__(self, model: Segmenter, brief: bool = False) -> None:
        """`brief` is for a model that is used once, and so is not worth converting."""
        self.model, self._classes = model, len(model.spec.classes)
        self._run, self._side = pixel_forward(model, 0 if brief else TILE)

    def forward(self, tile: np.ndarray) -> np.ndarray:
        height, width = tile.shape[:2]
        padded = mirrored(tile, *(self._side or -(-side // MULTIPLE) * MULTIPLE for side in (height, width)))
        return self._run(padded[None])[0, :height, :width]

    def logits(self, values: np.ndarray) -> np.ndarray:
        """Of an image in memory."""

        def read(row: int, column: int, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
            return values[row : row + height, column : column + width], np.ones((height, width), bool)

        whole = np.empty((*values.shape[:2], self._classes), np.float32)
        for row, column, logits, *_ in blend(self.forward, read, values.shape[:2], self._classes):
            whole[row : row + logits.shape[0], column : column + logits.shape[1]] = logits
        return whole

    def strips(self, image: Image, step: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """From the top down: a row, the class positions from there on, and a picture of every `step`th pixel."""
        spec, grid = self.model.spec, image.grid
        blocks = blend(
            self.forward, lambda *window: image.read(grid.window(*window), spec.bands), grid.shape, self._classes
        )
        total = len(tile_starts(grid.height)) * len(tile_starts(grid.width))
        classes, shown = [], []
        for row, column, logits, values, seen in progress.bar(blocks, image.name[:40], total, "tile"):
            classes.append(np.where(seen, _best(logits), np.uint8(UNLABELLED)))
            shown.append(picture(values[-row % step :: step, -column % step :: step], spec))
            if column + seen.shape[1] == grid.width:
                yield row, np.hstack(classes), np.hstack(shown)
                classes, shown = [], []


def picture(values: np.ndarray, spec: SegmenterSpec) -> np.ndarray:
    """True colour, or else the last three bands, stretched as the training images call for."""
    visible = set(band_names.RGB) <= set(spec.bands)
    layers = band_names.positions(spec.bands, band_names.RGB) if visible else list(range(len(spec.bands)))
    layers = (layers if visible or spec.raw else layers[::-1])[:3] if len(layers) > 2 else layers[:1] * 3
    mean, std = np.array(spec.mean, "f4")[layers], np.array(spec.std, "f4")[layers]
    low, high = (
        (mean - 2 * std, mean + 3 * std) if spec.raw else (0, (mean + 2.5 * std).max() if visible else mean + 3 * std)
    )
    return (255 * np.clip((values[..., layers] - low) / (high - low), 0, 1)).astype(np.uint8)
