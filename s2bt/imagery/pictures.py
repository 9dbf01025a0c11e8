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
WHITE_INFRARED = 0.55
_CURVE = (255 * np.linspace(0, 1, 4096) ** 0.6).astype(np.uint8)


def _shown(have: Sequence[str]) -> Bands:
    return band_names.RGB if set(band_names.RGB) <= set(have) else (have[0],) * 3


def brightness(values: np.ndarray, infrared: bool = False) -> np.ndarray:
    """Reflectance as bytes. The stretch is fixed, so that dates can be compared."""
    steps = values * np.float32((len(_CURVE) - 1) / (WHITE_INFRARED if infrared else band_names.WHITE_8BIT))
    return _CURVE.take(steps.clip(0, len(_CURVE) - 1, out=steps).astype(np.uint16))


def render(values: np.ndarray, have: Sequence[str]) -> np.ndarray:
    """(..., bands) reflectance as (..., 3) bytes."""
    layers = [values[..., position] for position in band_names.positions(have, _shown(have))]
    picture = np.stack([brightness(layer) for layer in layers], axis=-1)
    if not picture[..., 1].all():
        picture[(layers[0] == 0) & (layers[1] == 0) & (layers[2] == 0)] = NO_DATA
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
