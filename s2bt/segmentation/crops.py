"""Pieces as records: strided crops with their masks."""

from collections.abc import Iterator

import numpy as np

from s2bt.records.store import Example
from s2bt.segmentation.legend import UNLABELLED


def mirrored(array: np.ndarray, height: int, width: int) -> np.ndarray:
    """Extended to at least that size by reflection, since a black border is something that no image shows."""
    lacking = [(0, max(size - side, 0)) for size, side in zip((height, width), array.shape, strict=False)]
    return np.pad(array, lacking + [(0, 0)] * (array.ndim - 2), "symmetric") if np.any(lacking) else array


def starts(length: int, side: int, stride: int) -> list[int]:
    """About `length / stride` crops, evenly spread from edge to edge, and enough to leave no gap."""
    count = max(round(length / stride), -(-length // side)) if length > side else 1
    return np.linspace(0, max(length - side, 0), count).astype(int).tolist()


def crops(key: str, values: np.ndarray, labels: np.ndarray, split: str, side: int, stride: int) -> Iterator[Example]:
    values, labels = mirrored(values, side, side), mirrored(labels, side, side)
    for top in starts(labels.shape[0], side, stride):
        for left in starts(labels.shape[1], side, stride):
            place = np.s_[top : top + side, left : left + side]
            if (labels[place] != UNLABELLED).any():
                yield Example(values[place], f"{key}:{top}:{left}", mask=labels[place], split=split)
