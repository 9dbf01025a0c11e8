"""Pieces as records: strided crops with their masks."""

from collections.abc import Iterator

import numpy as np

from s2bt.records.store import Example
from s2bt.segmentation.legend import UNLABELLED
from s2bt.segmentation.predict import mirrored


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
