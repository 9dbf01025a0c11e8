"""Pictures in a grid, with a title, captions and a legend. Pillow draws them faster than Matplotlib."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

WIDTH, TALLEST = 1440, 1000  # Of the sheet, and of a panel.
GAP, LINE = 12, 20

Key = tuple[str, Any]  # A legend's label, and its colour or run of colours, as RGB bytes.


def _fitted(panel: np.ndarray, width: int, smooth: bool) -> Image.Image:
    scale = min(width / panel.shape[1], TALLEST / panel.shape[0])
    size = max(1, round(scale * panel.shape[1])), max(1, round(scale * panel.shape[0]))
    how = Image.Resampling.BICUBIC if smooth else Image.Resampling.BOX
    return Image.fromarray(panel).resize(size, how)


def _legend(keys: Sequence[Key], font: Any, width: int) -> list[tuple[int, int, Image.Image, str]]:
    """Each key's offset, swatch and label, in as many lines as they need."""
    placed, x, y = [], 0, 0
    for label, colours in keys:
        run = np.array(colours, np.uint8).reshape(1, -1, 3)
        swatch = Image.fromarray(run).resize((28 if run.shape[1] == 1 else 160, 14))
        length = swatch.width + 3 * GAP + round(font.getlength(label))
        if x and x + length > width:
            x, y = 0, y + LINE + 4
        placed.append((x, y, swatch, label))
        x += length
    return placed


def draw(
    path: Path,
    panels: Sequence[np.ndarray],
    title: str = "",
    keys: Sequence[Key] = (),
    captions: Sequence[str] = (),
    columns: int = 0,
    side: int = WIDTH,
) -> None:
    """A PNG of the panels, by default in one row. With `side` they are thumbnails of at most that width, smoothed."""
    face = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    large, usual, small = (ImageFont.truetype(face, size) for size in (19, 15, 11))
    columns = columns or len(panels)
    images = [_fitted(panel, min(side, (WIDTH - GAP) // columns - GAP), side < WIDTH) for panel in panels]
    above = LINE * max((1 + caption.count("\n") for caption in captions), default=0)
    across, down = (GAP + max((image.size[axis] for image in images), default=1) for axis in (0, 1))
    title, keys = " ".join(title.split()), [(" ".join(label.split()), colours) for label, colours in keys]
    width = max(GAP + columns * across, min(WIDTH, 2 * GAP + round(large.getlength(title))), WIDTH // 2 * bool(keys))
    top, legend = GAP + (LINE + GAP) * bool(title), _legend(keys, usual, width - GAP)
    bottom = top + -(-len(images) // columns) * (above + down)
    sheet = Image.new("RGB", (width, bottom + (legend[-1][1] + LINE + GAP if legend else 0)), "white")
    pen = ImageDraw.Draw(sheet)
    pen.text((GAP, GAP), title, "black", large)
    for number, image in enumerate(images):
        x, y = GAP + number % columns * across, top + number // columns * (above + down) + above
        sheet.paste(image, (x, y))
        if captions:
            pen.text((x, y - 3), captions[number], "black", small if side < WIDTH else usual, "ld")
    for x, y, swatch, label in legend:
        sheet.paste(swatch, (GAP + x, bottom + y + 2))
        pen.text((GAP + x + swatch.width + GAP // 2, bottom + y), label, "black", usual)
    sheet.save(path, "PNG", compress_level=1)
