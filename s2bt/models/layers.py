"""Layers particular to these networks. Chips are reflectance, and 0 where a pixel or a whole band is absent."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from s2bt import bands as band_names
from s2bt.bands import Bands


def select_bands(chips: Any, have: Sequence[str], want: Sequence[str]) -> Any:
    """Reorders the last axis by name, with zeros for wanted bands that are absent."""
    if tuple(have) == tuple(want):
        return chips
    # A product with a 0/1 matrix is exact, and several times faster than a gather on the last axis.
    return ops.matmul(chips, ops.convert_to_tensor([[float(a == b) for b in want] for a in have], "float32"))


class BatchNorm(keras.layers.BatchNormalization):
    """Batch norm with PyTorch's constants, synchronised across replicas and fused when there is only one."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(momentum=0.9, epsilon=1e-5, synchronized=True, **kwargs)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        learning = bool(training and self.trainable)
        if len(inputs.shape) != 4 or (learning and tf.distribute.get_strategy().num_replicas_in_sync > 1):
            return super().call(inputs, training=training)
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs,
            self.gamma.value,
            self.beta.value,
            None if learning else self.moving_mean.value,
            None if learning else self.moving_variance.value,
            epsilon=self.epsilon,
            is_training=learning,
        )
        if learning:
            for moving, batch in ((self.moving_mean, mean), (self.moving_variance, variance)):
                moving.assign(moving * self.momentum + batch * (1 - self.momentum))
        return outputs


class Float32Layer(keras.layers.Layer):
    """A layer without weights that computes in float32 under any precision policy."""

    def __init__(self) -> None:
        super().__init__(dtype="float32")


class Limits(keras.layers.Layer):
    """Passes its input on. Once it has a `span`, it tells the int8 converter to spend its 256 steps on that."""

    span: tuple[float, float] | None = None

    def call(self, x: Any) -> Any:
        return tf.quantization.fake_quant_with_min_max_args(x, *self.span) if self.span else x


class Standardise(Float32Layer):
    """Picks the ResNet's bands, then clips and scales them."""

    def __init__(self, have: Bands, want: Bands, mean: Sequence[float], std: Sequence[float], ceiling: float) -> None:
        super().__init__()
        self.have, self.want, self.mean, self.std, self.ceiling = have, want, mean, std, ceiling

    def call(self, chips: Any) -> Any:
        chips = ops.clip(select_bands(chips, self.have, self.want), 0.0, self.ceiling)
        return (chips - ops.array(self.mean, "float32")) / ops.array(self.std, "float32")


class Spectrum(Float32Layer):
    """The spectrum of each 4x4 cell: brightness, and each band's log ratio to it. An absent band reads 0."""

    def __init__(self, have: Bands) -> None:
        super().__init__()
        self.have = have

    def call(self, chips: Any) -> Any:
        cells = select_bands(ops.average_pool(chips, 4), self.have, band_names.ALL)
        present = ops.cast(ops.any(ops.not_equal(cells, 0.0), axis=(1, 2), keepdims=True), "float32")
        logs = ops.log(ops.relu(cells) + 0.01)
        brightness = ops.mean(select_bands(logs, band_names.ALL, band_names.RGB), axis=-1, keepdims=True)
        return ops.concatenate([(logs - brightness) * present, brightness + 2.3], axis=-1)


def _region_sums(regions: Any, values: Any) -> Any:
    """Sums of `values` (N, H, W, C) under each of K masks (N or 1, H, W, K), as (N, K, C)."""
    pixels = ops.shape(values)[1] * ops.shape(values)[2]
    weights = ops.reshape(regions, (-1, pixels, ops.shape(regions)[3]))
    return tf.matmul(weights, ops.reshape(values, (-1, pixels, values.shape[3])), transpose_a=True)


def _has_data(chips: Any) -> Any:
    return ops.cast(ops.any(ops.not_equal(chips, 0.0), axis=-1, keepdims=True), "float32")


class Observed(Float32Layer):
    """Each chip's pixels with data, as one region."""

    def call(self, chips: Any) -> Any:
        return _has_data(chips)


class RegionPool(Float32Layer):
    """Averages each feature map under each region mask, and joins the averages."""

    def __init__(self, root: bool) -> None:
        super().__init__()
        self.root = root

    def call(self, maps: list[Any], regions: Any) -> Any:
        averages = []
        for features in maps:
            side, cells = regions.shape[1], features.shape[1]
            if regions.shape[-1] and side and cells and side % cells == 0:
                weights = ops.average_pool(regions, side // cells)  # LiteRT has no resizing by area.
            else:
                weights = tf.image.resize(regions, tf.shape(features)[1:3], method="area")
            weights /= ops.maximum(ops.sum(weights, axis=(1, 2), keepdims=True), 1e-9)
            averages.append(_region_sums(weights, features))
        vector = ops.concatenate(averages, axis=-1)
        return ops.sqrt(vector + 1e-3) if self.root else vector

    def compute_output_spec(self, maps: list[Any], regions: Any) -> Any:
        return keras.KerasTensor((None, None, sum(features.shape[-1] for features in maps)))


def _with_differences(chips: Any, have: Bands) -> Any:
    """The bands, followed by the usual normalised differences."""
    if not (pairs := band_names.differences(have)):
        return chips
    a, b = (ops.relu(select_bands(chips, have, side)) for side in zip(*pairs, strict=True))
    return ops.concatenate([chips, (a - b) / (a + b + 0.01)], axis=-1)


class PixelFeatures(Float32Layer):
    """A segmenter's view of each pixel: its bands and their differences, standardised."""

    def __init__(self, have: Bands, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.have, self.mean, self.std = have, mean, std

    def call(self, images: Any) -> Any:
        centred = _with_differences(images, self.have) - ops.array(self.mean, "float32")
        return ops.clip(centred * ops.array([1 / spread for spread in self.std], "float32"), -8.0, 8.0)


def _width(have: Bands) -> int:
    return len(have) + len(band_names.differences(have))


class BandStatistics(Float32Layer):
    """Mean and spread, over a region's valid pixels, of each band and of the usual normalised differences."""

    def __init__(self, have: Bands) -> None:
        super().__init__()
        self.have = have

    def call(self, chips: Any, regions: Any) -> Any:
        values = _with_differences(chips, self.have)
        count = ops.maximum(_region_sums(regions, _has_data(chips)), 1e-6)
        mean = _region_sums(regions, values) / count
        spread = ops.sqrt(ops.relu(_region_sums(regions, values * values) / count - mean * mean) + 1e-6)
        return ops.concatenate([mean, spread], axis=-1)

    def compute_output_spec(self, chips: Any, regions: Any) -> Any:
        return keras.KerasTensor((None, None, 2 * _width(self.have)))


class RegionSpectrum(Float32Layer):
    """The chip's vector, then the region's mean of each band, and the normalised differences of those means."""

    def __init__(self, have: Bands) -> None:
        super().__init__()
        self.have = have

    def call(self, vector: Any, chips: Any, regions: Any) -> Any:
        means = _region_sums(regions, chips) / ops.maximum(_region_sums(regions, _has_data(chips)), 1e-6)
        return ops.concatenate([vector + 0 * means[..., :1], _with_differences(means, self.have)], axis=-1)

    def compute_output_spec(self, vector: Any, chips: Any, regions: Any) -> Any:
        return keras.KerasTensor((None, None, vector.shape[-1] + _width(self.have)))
