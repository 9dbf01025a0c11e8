"""Classes or scores drawn over an image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from s2bt.report import panels

OPACITY = 190  # Of 255.


def rgb(colours: Sequence[str]) -> np.ndarray:
    return np.array([list(bytes.fromhex(colour)) for colour in colours], np.uint8)


def tinted(picture: np.ndarray, layer: np.ndarray, colours: np.ndarray, clear_first: bool = False) -> np.ndarray:
    """The colour of each byte of `layer`, stretched over the picture in grey. A byte without a colour stays grey."""
    table = np.zeros((256, 4), np.uint8)
    table[: len(colours), :3], table[clear_first : len(colours), 3] = colours, OPACITY
    grey = Image.fromarray(picture).convert("L").convert("RGBA")
    above = Image.fromarray(table.take(layer, axis=0)).resize(grey.size, Image.Resampling.NEAREST)
    return np.asarray(Image.alpha_composite(grey, above).convert("RGB"))


def draw_map(
    path: Path,
    title: str,
    pictures: Sequence[np.ndarray],
    classes: np.ndarray,
    labels: Sequence[str],
    colours: Sequence[str],
    clear_first: bool,
) -> None:
    """The pictures side by side, then the classes over the first."""
    keys = list(zip(labels, rgb(colours), strict=True))[clear_first:]
    panels.draw(path, [*pictures, tinted(pictures[0], classes, rgb(colours), clear_first)], title, keys)
