"""Reflectance as 8-bit pictures."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from s2bt import bands as band_names
from s2bt.bands import GREEN, NIR, RED, Bands
from s2bt.grid import Grid
from s2bt.imagery.scene import Scene

NO_DATA = 232


def _shown(have: Sequence[str]) -> Bands:
    return band_names.RGB if set(band_names.RGB) <= set(have) else (have[0],) * 3


def render(values: np.ndarray, have: Sequence[str]) -> np.ndarray:
    """(..., bands) reflectance as (..., 3) bytes. The stretch is fixed, so that dates can be compared."""
    picked = values[..., band_names.positions(have, _shown(have))]
    picture = (255 * np.clip(picked / np.float32(band_names.WHITE_8BIT), 0, 1) ** 0.6).astype(np.uint8)
    picture[~picked.any(axis=-1)] = NO_DATA
    return picture


def vivid(green: np.ndarray, red: np.ndarray, nir: np.ndarray) -> np.ndarray:
    """Natural-looking colour without the blue band, in which infrared makes leaves stand out."""
    return render(np.stack([red, 0.8 * green + 0.17 * nir, 0.9 * green], axis=-1), band_names.RGB)


def overview(scene: Scene, grid: Grid, side: int = 1400) -> np.ndarray:
    """A picture of `grid`, at most `side` pixels across."""
    grid = grid.coarsened(-(-max(grid.shape) // side))
    if {GREEN, RED, NIR} <= set(scene.bands):
        return vivid(*scene.read(grid, (GREEN, RED, NIR), rough=True).values)
    bands = band_names.ordered(_shown(scene.bands))
    return render(scene.read(grid, bands, rough=True).chip(), bands)


def jpeg(picture: np.ndarray | Image.Image, quality: int = 88) -> bytes:
    buffer = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(
        buffer, "JPEG", quality=quality, subsampling=0
    )
    return buffer.getvalue()
