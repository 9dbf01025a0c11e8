"""Mats and look-alikes planted in real water, with sub-pixel edges, so that the true cover is known."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from s2bt.detection.cover import spread3

FINE = 4  # Shapes are drawn this many times finer than the pixels.


@dataclass(frozen=True)
class Spectra:
    """Real (green, red, NIR) pixels, a row each."""

    plants: np.ndarray
    others: np.ndarray  # Soil, sand, roads, roofs and cloud.


def spectra_in(images: list[np.ndarray]) -> Spectra:
    """From (3, rows, columns) reflectance: dense leaves, and what is bright but not green."""
    plants, others = [], []
    for green, red, nir in images:
        ndvi = (nir - red) / np.maximum(nir + red, 1e-3)
        pixels = np.stack([green, red, nir], axis=-1)
        plants.append(pixels[(ndvi > 0.6) & (nir > 0.24) & (nir < 0.6)])
        others.append(pixels[(ndvi < 0.33) & (nir > 0.1) & (nir > 0.9 * green)])
    return Spectra(np.concatenate(plants), np.concatenate(others))


def open_water(image: np.ndarray) -> np.ndarray:
    """Water at least two pixels from any shore."""
    green, red, nir = image
    return spread3((nir < np.maximum(green, red)) & (nir < 0.16) & (green > 0), np.minimum, 2)


def _noise(random: np.random.Generator, shape: tuple[int, ...], size: float) -> np.ndarray:
    spectrum = np.fft.rfft2(random.standard_normal(shape))
    field = np.fft.irfft2(ndimage.fourier_gaussian(spectrum, size * random.uniform(0.6, 1.4, 2), shape[1]), shape)
    return (field - field.mean()) / (field.std() + 1e-9)


def shapes(random: np.random.Generator, shape: tuple[int, ...], size: float, share: float) -> np.ndarray:
    """The covered share of each pixel, for random patches about `size` pixels across."""
    fine = (shape[0] * FINE, shape[1] * FINE)
    field = _noise(random, fine, size * FINE / 2) + random.uniform(0, 0.3) * _noise(random, fine, size * FINE / 6)
    inside = field >= np.quantile(field, 1 - share)
    cover = inside.reshape(shape[0], FINE, shape[1], FINE).mean(axis=(1, 3))
    return ndimage.gaussian_filter(cover, random.choice([0, random.uniform(0.3, 0.8)]))  # The sensor's blur.


def _leaves(random: np.random.Generator, plants: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """One stand's spectra, which vary by patch, by pixel, smoothly, or all three."""
    typical = plants[random.integers(len(plants))] * random.uniform([0.85, 0.8, 0.9], [1.35, 1.4, 1.15])
    pool = plants[random.integers(len(plants), size=256)]
    pool = typical + (pool - pool.mean(axis=0))
    patches, count = ndimage.label(cover > 0.05)
    by_patch, by_pixel = random.uniform(0.2, 1, 2) * (random.random(2) < 0.5)
    leaves = typical + by_patch * (pool[random.integers(256, size=count + 1)][patches] - typical)
    leaves += by_pixel * (pool[random.integers(256, size=cover.shape)] - typical)
    leaves *= 1 + random.uniform(0, 0.12) * _noise(random, cover.shape, random.uniform(1, 6))[..., None]
    if random.random() < 0.5:  # Low, wet plants such as Salvinia are darker than a crop, wholly or in places.
        wetness = random.uniform(0.4, 0.9) + random.uniform(0, 0.25) * _noise(
            random, cover.shape, random.uniform(3, 12)
        )
        leaves *= np.clip(wetness, 0.3, 1)[..., None] ** np.array([0.7, 0.7, 1])
    return np.moveaxis(np.maximum(leaves, [0.02, 0.012, 0.11]), -1, 0)


def plant(
    random: np.random.Generator, image: np.ndarray, water: np.ndarray, spectra: Spectra, small: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """An image with mats in its `water`, and their cover. `small` plants many small dense patches and nothing else."""
    size = random.uniform(2.5, 7) if small else float(np.exp(random.uniform(np.log(1.5), np.log(25))))
    share = random.uniform(0.05, 0.2) if small else min(1.0, random.beta(0.9, 2) * 1.15 + 0.02)
    cover = shapes(random, water.shape, size, share) * water
    if not small:
        if random.random() < 0.06:  # A loose stand, with water between its plants.
            cover *= np.clip(
                random.uniform(0.4, 0.9) + 0.25 * _noise(random, water.shape, random.uniform(1, 8)), 0.1, 1
            )
        if random.random() < 0.4:  # Boats, bridges, sandbars and small clouds.
            thing = (
                shapes(random, water.shape, random.uniform(1.5, 8), random.uniform(0.02, 0.15))
                * water
                * ~spread3(cover > 0.02)
            )
            image = image + thing * (spectra.others[random.integers(len(spectra.others))][:, None, None] - image)
        if (
            random.random() < 0.3
        ):  # Shadows of bridges, cliffs and clouds, which dim the infrared less where leaves light them.
            shade = (
                shapes(random, water.shape, random.uniform(1.2, 8), random.uniform(0.03, 0.2))
                * water
                * ~spread3(cover > 0.02)
            )
            image = image * (
                1 - random.uniform(0.3, 0.8) * shade * np.array([1, 1, random.uniform(0.3, 1)])[:, None, None]
            )
    return (image + cover * (_leaves(random, spectra.plants, cover) - image)).astype(np.float32), cover


def muddied(random: np.random.Generator, image: np.ndarray, water: np.ndarray) -> np.ndarray:
    """The water with, by chance, sediment, a bright bottom, a bloom, glint, the glow of banks or a veil of cloud."""
    for chance, most, colour in (
        (0.35, 0.13, (0.8, 1, random.uniform(0.3, 0.9))),
        (0.1, 0.2, (1, 0.6, 0.05)),
        (0.1, 0.05, (1, 0.4, 0.5)),
        (0.15, 0.07, (1, 1, 1)),
        (0.25, 0.06, (0.1, 0, 1)),
        (0.1, 0.06, (1, 1, 1.8)),
    ):
        if random.random() < chance:
            amount = random.uniform(0, most) * np.clip(
                1 + random.uniform(0, 0.3) * _noise(random, water.shape, random.uniform(0.7, 20)), 0, 2
            )
            image = image + np.array(colour)[:, None, None] * amount * water
    return image
