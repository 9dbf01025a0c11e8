"""Spectral indices that a model has to beat. Each takes a mapping from band to reflectance."""

from typing import Any

import numpy as np

from s2bt.bands import NIR, RED, SWIR1, Bands


def ndvi(bands: Any) -> np.ndarray:
    return (bands[NIR] - bands[RED]) / np.maximum(bands[NIR] + bands[RED], 1e-4)


def fai(bands: Any) -> np.ndarray:
    """The floating algae index: near infrared above the line from red to SWIR."""
    return bands[NIR] - bands[RED] - 0.177 * (bands[SWIR1] - bands[RED])


def region_indices(chips: np.ndarray, masks: np.ndarray, bands: Bands) -> dict[str, np.ndarray]:
    """The mean under each mask of each index that the bands allow."""
    named = dict(zip(bands, np.moveaxis(chips, -1, 0), strict=True))
    indices = {"NDVI": (ndvi, {NIR, RED}), "FAI": (fai, {NIR, RED, SWIR1})}
    weights = masks[..., 0] / np.maximum(masks.sum(axis=(1, 2)), 1)[:, None]
    return {
        name: (index(named) * weights).sum(axis=(1, 2)) for name, (index, need) in indices.items() if need <= set(bands)
    }
