"""Random views of a batch of chips. Flip, rotation, affine change and resized crop are one resampling."""

import math
from typing import Any

import tensorflow as tf

from s2bt import bands as band_names
from s2bt.bands import Bands
from s2bt.records.options import Augmentation

_BAND_SETS = (band_names.RGB, band_names.TEN_METRE, band_names.LAND, band_names.L2A)


class _Draws:
    """Stateless random numbers, a row a chip, so that a seed gives the same views after a restart."""

    def __init__(self, seed: tf.Tensor, rows: tf.Tensor) -> None:
        self.seed, self.rows, self.calls = seed, rows, 0

    def uniform(self, low: Any, high: Any, width: int = 1) -> tf.Tensor:
        self.calls += 1
        unit = tf.random.stateless_uniform((self.rows, 1, 1, width), tf.random.fold_in(self.seed, self.calls))
        return low + (high - low) * unit

    def around(self, reach: Any, width: int = 1) -> tf.Tensor:
        return self.uniform(-reach, reach, width)

    def chance(self, probability: float) -> tf.Tensor:
        return tf.cast(self.uniform(0.0, 1.0) < probability, tf.float32)


def _source_positions(draw: _Draws, how: Augmentation, size: int) -> tuple[tf.Tensor, tf.Tensor]:
    """For each pixel of the view, the column and row of the chip that it shows."""
    side = tf.sqrt(draw.uniform(how.min_area, how.max_area))
    aspect = tf.exp(draw.around(math.log(how.aspect)) / 2)
    width, height = tf.minimum(side * aspect, 1.0), tf.minimum(side / aspect, 1.0)
    steps = (tf.range(how.view_size, dtype=tf.float32) + 0.5) / how.view_size - 0.5
    u = steps[None, None, :, None] * width * (1 - 2 * draw.chance(how.flip))
    v = steps[None, :, None, None] * height * (1 - 2 * draw.chance(how.flip))
    u += v * tf.tan(draw.around(math.radians(how.shear)))
    angle = draw.around(math.radians(how.rotation)) + draw.chance(how.flip) * (math.pi / 2 if how.quarter_turns else 0)
    # Shifts are whole pixels, so a view that is neither resized nor freely rotated is as sharp as its chip.
    dx, dy = (
        tf.round(draw.around(((1 - extent) / 2 + how.shift) * size)) + (size - 1) / 2 for extent in (width, height)
    )
    return (u * tf.cos(angle) - v * tf.sin(angle)) * size + dx, (u * tf.sin(angle) + v * tf.cos(angle)) * size + dy


def resample(images: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Bilinear samples of square (N, size, size, C) images at (N, H, W, 1) positions, mirrored at the edges."""
    size = images.shape[1]
    last = size - 1.0
    x, y = (last - tf.abs(last - tf.math.floormod(position, 2 * last)) for position in (x, y))
    left, top = tf.minimum(tf.floor(x), last - 1), tf.minimum(tf.floor(y), last - 1)
    first = tf.range(tf.shape(images)[0])[:, None, None] * size * size + tf.cast(top * size + left, tf.int32)[..., 0]
    pixels = tf.reshape(images, (-1, images.shape[-1]))
    dx, dy = x - left, y - top
    corners = {0: (1 - dx) * (1 - dy), 1: dx * (1 - dy), size: (1 - dx) * dy, size + 1: dx * dy}
    return tf.add_n([tf.gather(pixels, first + step) * weight for step, weight in corners.items()])


def _recolour(chips: tf.Tensor, draw: _Draws, how: Augmentation, bands: Bands) -> tf.Tensor:
    mean = tf.reduce_mean(chips, axis=(1, 2), keepdims=True)
    jittered = draw.chance(how.jitter_chance)
    gain = (1 + jittered * draw.around(how.brightness)) * (1 + jittered * draw.around(how.band_jitter, len(bands)))
    contrast = 1 + jittered * draw.around(how.contrast)
    # Haze scatters most in the blue: adding or removing it is roughly the step between L2A and L1C.
    wavelengths = band_names.WAVELENGTH_NM
    scattering = tf.constant([(wavelengths[band_names.BLUE] / wavelengths.get(b, math.inf)) ** 3 for b in bands])
    haze = jittered * draw.around(how.haze) * scattering
    sets = tf.constant([[float(band in kept) for band in bands] for kept in _BAND_SETS])
    choice = tf.gather(sets, tf.cast(draw.uniform(0.0, len(_BAND_SETS) - 1e-3)[..., 0], tf.int32))
    kept = tf.maximum(choice, 1 - draw.chance(how.band_dropout))
    changed = chips * (contrast * gain * kept) + (mean * (1 - contrast) * gain + haze) * kept
    return tf.where(chips == 0, 0.0, changed)


def augment(chips: tf.Tensor, masks: Any, seed: tf.Tensor, how: Augmentation, bands: Bands) -> tuple[tf.Tensor, Any]:
    """A view of each chip and, unless `masks` is None, its mask moved alike. Absent pixels and bands stay 0."""
    draw = _Draws(seed, tf.shape(chips)[0])
    x, y = _source_positions(draw, how, chips.shape[1])
    return _recolour(resample(chips, x, y), draw, how, bands), None if masks is None else resample(masks, x, y)
