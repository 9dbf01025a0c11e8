"""The encoder, the projector and the classifier.

Encoders and classifiers take `[chips, regions]`: chips (N, H, W, bands) of reflectance, and K masks (N or 1, H, W, K)
to pool over. They return one row a mask, (N, K, ...), so one pass over a chip scores any number of regions.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers

from s2bt.bands import Bands
from s2bt.grid import CHIP
from s2bt.models.layers import (
    BandStatistics,
    BatchNorm,
    Limits,
    Observed,
    RegionPool,
    RegionSpectrum,
    Spectrum,
    Standardise,
)
from s2bt.models.spec import EncoderSpec, HeadSpec


def conv_norm(x: Any, filters: int, size: int, stride: int, conv: str, norm: str, folded: bool) -> Any:
    # PyTorch pads both sides, where "same" with a stride pads the far side only.
    explicit = stride > 1 and size > 1
    x = layers.ZeroPadding2D(size // 2)(x) if explicit else x
    initializer = keras.initializers.VarianceScaling(2.0, "fan_out")
    padding = "valid" if explicit else "same"
    x = layers.Conv2D(filters, size, stride, padding, use_bias=folded, kernel_initializer=initializer, name=conv)(x)
    if folded:
        return x
    # A block whose last norm starts at zero starts as the identity, as in Barlow Twins.
    return BatchNorm(gamma_initializer="zeros" if norm.endswith(".bn3") else "ones", name=norm)(x)


def _bottleneck(x: Any, width: int, stride: int, name: str, folded: bool, limited: bool) -> Any:
    def limits(x: Any, part: object) -> Any:
        return Limits(name=f"limits.{name}.{part}")(x) if limited else x

    shortcut = x
    if stride > 1 or x.shape[-1] != 4 * width:
        shortcut = conv_norm(x, 4 * width, 1, stride, f"{name}.downsample.0", f"{name}.downsample.1", folded)
        shortcut = limits(shortcut, "shortcut")
    x = limits(keras.ops.relu(conv_norm(x, width, 1, 1, f"{name}.conv1", f"{name}.bn1", folded)), 1)
    x = limits(keras.ops.relu(conv_norm(x, width, 3, stride, f"{name}.conv2", f"{name}.bn2", folded)), 2)
    return keras.ops.relu(limits(conv_norm(x, 4 * width, 1, 1, f"{name}.conv3", f"{name}.bn3", folded), 3) + shortcut)


def _stem(x: Any, width: int, conv: str, norm: str, folded: bool) -> tuple[Any, Any]:
    """The first feature map, before and after its pooling."""
    x = keras.ops.relu(conv_norm(x, width, 7, 2, conv, norm, folded))
    return x, layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))


def resnet(x: Any, spec: EncoderSpec, folded: bool, limited: bool = False) -> list[Any]:
    """The feature maps of the stem and of each stage, at a half, a quarter, an eighth... of the size."""
    first, x = _stem(x, spec.width, "conv1", "bn1", folded)
    maps = [first]
    for stage, blocks in enumerate(spec.blocks[: max(spec.pooled)], start=1):
        for block in range(blocks):
            stride = 2 if stage > 1 and block == 0 else 1
            x = _bottleneck(x, spec.width << (stage - 1), stride, f"layer{stage}.{block}", folded, limited)
        maps.append(x)
    return maps


def _densenet(x: Any, spec: EncoderSpec) -> list[Any]:
    """Its norms come before its convolutions, so none can be folded."""

    def unit(x: Any, filters: int, size: int, name: str, suffix: object = "") -> Any:
        x = keras.ops.relu(BatchNorm(name=f"features.{name}.norm{suffix}")(x))
        return layers.Conv2D(filters, size, padding="same", use_bias=False, name=f"features.{name}.conv{suffix}")(x)

    _, x = _stem(x, spec.width, "features.conv0", "features.norm0", folded=False)
    for stage, count in enumerate(spec.blocks, start=1):
        for name in (f"denseblock{stage}.denselayer{layer + 1}" for layer in range(count)):
            x = keras.ops.concatenate([x, unit(unit(x, 2 * spec.width, 1, name, 1), spec.width // 2, 3, name, 2)], -1)
        if stage < len(spec.blocks):
            x = layers.AveragePooling2D(2)(unit(x, x.shape[-1] // 2, 1, f"transition{stage}"))
    return [keras.ops.relu(BatchNorm(name="features.norm5")(x))]


def _standardised(chips: Any, spec: EncoderSpec, bands: Bands) -> Any:
    x = Standardise(bands, spec.bands, spec.mean, spec.std, spec.ceiling)(chips)
    return layers.Resizing(spec.resize, spec.resize)(x) if spec.resize else x


def _maps(x: Any, spec: EncoderSpec, folded: bool, limited: bool = False) -> list[Any]:
    """One of torchvision's networks, with its layer names."""
    if spec.dense:
        return _densenet(x, spec)
    return [features for stage, features in enumerate(resnet(x, spec, folded, limited)) if stage in spec.pooled]


def _spectra(chips: Any, spec: EncoderSpec, bands: Bands) -> list[Any]:
    """The input of the spectral branch, if there is one."""
    return [Spectrum(bands)(chips)] if spec.spectral else []


def _pooled(maps: list[Any], spectra: list[Any], regions: Any, spec: EncoderSpec, folded: bool) -> Any:
    for x in spectra:
        for depth, filters in enumerate((64, spec.spectral), start=1):
            x = keras.ops.relu(conv_norm(x, filters, 1, 1, f"spectral.conv{depth}", f"spectral.bn{depth}", folded))
        maps = [*maps, x]
    return RegionPool(spec.root)(maps, regions)


def encoder_parts(spec: EncoderSpec) -> tuple[keras.Model, keras.Model, keras.Model]:
    """A folded encoder in three: chips to [x, *spectra], x to maps, and [regions, *spectra, *maps] to vectors.

    The chips have every band that it accepts.
    """
    chips, regions, x = (keras.Input((CHIP, CHIP, depth)) for depth in (len(spec.accepted), 1, len(spec.bands)))
    before = keras.Model(chips, [_standardised(chips, spec, spec.accepted), *_spectra(chips, spec, spec.accepted)])
    trunk = keras.Model(x, _maps(x, spec, folded=True, limited=True))
    spectra, maps = ([keras.Input(each.shape[1:]) for each in part] for part in (before.outputs[1:], trunk.outputs))
    return before, trunk, keras.Model([regions, *spectra, *maps], _pooled(maps, spectra, regions, spec, folded=True))


def _inputs(bands: Bands) -> list[Any]:
    return [keras.Input((None, None, len(bands)), name="chips"), keras.Input((None, None, None), name="regions")]


def build_encoder(spec: EncoderSpec, bands: Bands, head: HeadSpec | None = None, folded: bool = False) -> keras.Model:
    """Vectors of chips with `bands`, or the features that a `head` takes. `folded` has no batch norms to run."""
    chips, regions = _inputs(bands)
    pooled = Observed()(chips) if head and head.context else regions
    maps = _maps(_standardised(chips, spec, bands), spec, folded)
    vector = _pooled(maps, _spectra(chips, spec, bands), pooled, spec, folded)
    if head and head.context:
        vector = RegionSpectrum(bands)(vector, chips, regions)
    elif head and head.statistics:
        vector = layers.Concatenate(dtype="float32")([vector, BandStatistics(bands)(chips, regions)])
    return keras.Model([chips, regions], vector)


def build_classifier(encoder: EncoderSpec, head: HeadSpec, folded: bool = False) -> keras.Model:
    """Logits. The head's first layer standardises the features, and is fitted rather than trained."""
    features = build_encoder(encoder, head.bands, head, folded)
    x = layers.BatchNormalization(center=False, scale=False, epsilon=1e-8, trainable=False, name="head.scale",
                                  dtype="float32")(features.output)  # fmt: skip
    for depth, width in enumerate(head.hidden):
        x = layers.Dense(width, "relu", name=f"head.hidden{depth}", dtype="float32")(x)
    return keras.Model(features.inputs, layers.Dense(head.outputs, name="head.out", dtype="float32")(x))


def probabilities(logits: Any) -> Any:
    return keras.ops.sigmoid(logits) if logits.shape[-1] == 1 else keras.ops.softmax(logits)


def build_projector(features: int, widths: Sequence[int]) -> keras.Model:
    x = vector = keras.Input((features,))
    for depth, width in enumerate(widths, start=1):
        x = layers.Dense(width, use_bias=False, name=f"projector.dense{depth}")(x)
        x = keras.ops.relu(BatchNorm(name=f"projector.bn{depth}")(x)) if depth < len(widths) else x
    return keras.Model(vector, x)


def build_linear(features: int, width: int, initializer: str) -> keras.Model:
    """A linear map from the encoder's standardised vector to a teacher's or a text's."""
    vector = keras.Input((features,))
    return keras.Model(vector, layers.Dense(width, kernel_initializer=initializer)(BatchNorm()(vector)))


def whole_chip(encoder: keras.Model, chips: Any, training: bool) -> Any:
    """(N, features), pooled over each whole chip."""
    return encoder([chips, keras.ops.ones((1, *chips.shape[1:3], 1))], training=training)[:, 0]
