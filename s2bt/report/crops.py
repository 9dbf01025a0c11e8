"""Before and after pictures of a site, with its mats outlined."""

import base64
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from scipy import ndimage

from s2bt.detection.cover import spread3
from s2bt.imagery.pictures import jpeg

WHOLE_UP_TO = 800  # A larger picture is cropped to where the most changed.
CROP = 480
SHOWN = 620
OUTLINE = (255, 70, 200)


def _cover(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    with rasterio.open(path) as dataset:
        return np.nan_to_num(dataset.read(1, out_shape=shape))


def _focus(covers: Sequence[np.ndarray]) -> tuple[int, int, int, int]:
    height, width = covers[0].shape
    if max(height, width) <= WHOLE_UP_TO:
        return 0, 0, width, height
    interest = covers[-1] + 3 * np.abs(covers[-1] - covers[0])
    smooth = ndimage.uniform_filter(ndimage.uniform_filter(interest, CROP // 2), CROP // 8)
    row, column = np.unravel_index(smooth.argmax(), smooth.shape) if smooth.any() else (height // 2, width // 2)
    left, top = (int(np.clip(at - CROP // 2, 0, max(side - CROP, 0))) for at, side in ((column, width), (row, height)))
    return left, top, min(left + CROP, width), min(top + CROP, height)


def outlined(views: Sequence[tuple[Path, Path]]) -> tuple[list[str], bool]:
    """For each (picture, cover map), the same crop as a data URL; and whether the crop is only part of the site."""
    pictures = [Image.open(picture).convert("RGB") for picture, _ in views]
    covers = [_cover(cover, pictures[0].size[::-1]) for _, cover in views]
    box = _focus(covers)
    zoom = SHOWN / max(box[2] - box[0], box[3] - box[1])
    size = (max(round((box[2] - box[0]) * zoom), 1), max(round((box[3] - box[1]) * zoom), 1))
    urls = []
    for picture, cover in zip(pictures, covers, strict=True):
        shown = np.array(picture.resize(size, Image.Resampling.BICUBIC, box))
        mat = np.asarray(Image.fromarray(cover).resize(size, Image.Resampling.BILINEAR, box)) >= 0.5
        shown[spread3(mat) & ~mat] = OUTLINE
        urls.append("data:image/jpeg;base64," + base64.b64encode(jpeg(shown, 82)).decode())
    return urls, box[2:] != pictures[0].size or box[:2] != (0, 0)
