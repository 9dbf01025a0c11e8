"""Segmenters: images (N, H, W, bands) to logits (N, H, W, classes), for sides that are multiples of `spec.MULTIPLE`."""

import dataclasses
from typing import Any

import keras
from keras import layers, ops

from s2bt.models.layers import PixelFeatures, Standardise
from s2bt.models.networks import conv_norm, resnet
from s2bt.models.spec import SegmenterSpec

LEVELS = 5
BINS = (1, 2, 3, 6)  # PSPNet's pyramid, in cells across a training view.


class _Parts:
    def __init__(self, spec: SegmenterSpec, folded: bool) -> None:
        self.spec, self.folded = spec, folded

    def unit(self, x: Any, filters: int, name: str, size: int = 3) -> Any:
        separable = self.spec.network == "separable"
        if separable:
            x = layers.DepthwiseConv2D(size, padding="same", use_bias=False, name=f"{name}.depthwise")(x)
        x = conv_norm(x, filters, 1 if separable else size, 1, f"{name}.conv", f"{name}.bn", self.folded)
        return ops.leaky_relu(x, 0.1) if separable else ops.relu(x)

    def block(self, x: Any, filters: int, name: str) -> Any:
        return self.unit(self.unit(x, filters, f"{name}.a"), filters, f"{name}.b")

    @staticmethod
    def gate(skip: Any, signal: Any, name: str) -> Any:
        """Additive attention (Oktay et al. 2018): the decoder chooses which pixels of the skip to take."""
        filters = skip.shape[-1]
        mixed = layers.Conv2D(filters, 1, name=f"{name}.skip")(skip)
        mixed += layers.Conv2D(filters, 1, use_bias=False, name=f"{name}.signal")(signal)
        return skip * layers.Conv2D(1, 1, activation="sigmoid", name=f"{name}.weight")(ops.relu(mixed))

    def unet(self, x: Any) -> Any:
        skips: list[Any] = []
        for level in range(LEVELS):
            skips.append(
                self.block(layers.MaxPooling2D()(skips[-1]) if level else x, self.spec.width << level, f"down{level}")
            )
        x = skips.pop()
        for level, skip in reversed(list(enumerate(skips))):
            x = layers.Conv2DTranspose(skip.shape[-1], 2, 2, name=f"up{level}.enlarge")(x)
            skip = skip if self.spec.network == "unet" else self.gate(skip, x, f"up{level}.gate")
            x = self.block(ops.concatenate([x, skip], -1), skip.shape[-1], f"up{level}")
        return x

    def encoded(self, images: Any, features: Any) -> list[Any]:
        """The pretrained ResNet's maps, down to a sixteenth. Where its bands are absent, it sees a learned mixture."""
        own = self.spec.encoder
        assert own
        if not self.spec.raw and set(own.bands) <= set(self.spec.bands):
            x = Standardise(self.spec.bands, own.bands, own.mean, own.std, own.ceiling)(images)
        else:
            x = layers.Conv2D(len(own.bands), 1, name="up.mixture")(features)
        return resnet(x, dataclasses.replace(own, pooled=(3,)), self.folded)

    def resnet_unet(self, maps: list[Any], features: Any) -> Any:
        width = self.spec.width
        x = self.unit(maps[-1], width << 4, "up.narrow", 1)
        for level, skip in reversed(list(enumerate(maps[:-1], start=1))):
            x = layers.Conv2DTranspose(width << level, 2, 2, name=f"up{level}.enlarge")(x)
            x = self.unit(x + self.unit(skip, width << level, f"up{level}.skip", 1), width << level, f"up{level}")
        x = layers.Conv2DTranspose(width, 2, 2, name="up0.enlarge")(x)
        return ops.relu(x + layers.Conv2D(width, 3, padding="same", name="up0.skip")(features))

    def pspnet(self, maps: list[Any], features: Any) -> Any:
        """The pyramid's windows slide, where the original's are fixed, so that a map does not depend on its tiles."""
        width, cells = self.spec.width << 3, self.spec.crop // 16
        x = self.unit(maps[-1], 2 * width, "up.narrow", 1)
        pooled = (layers.AveragePooling2D(cells // bins | 1, 1, "same")(x) for bins in BINS)
        pyramid = [self.unit(level, width // 2, f"up.pyramid{n}", 1) for n, level in enumerate(pooled)]
        x = self.unit(ops.concatenate([x, *pyramid], -1), width, "up.fuse")
        skips = [maps[-2], layers.AveragePooling2D(8)(features)]
        x = layers.Conv2DTranspose(width, 2, 2, name="up.enlarge")(x)
        return self.unit(x + self.unit(ops.concatenate(skips, -1), width, "up.skip", 1), width, "up.last")


def build_segmenter(spec: SegmenterSpec, folded: bool = False) -> keras.Model:
    """The names of layers that no encoder has start with `up` or `down`."""
    images, parts = keras.Input((None, None, len(spec.bands)), name="images"), _Parts(spec, folded)
    features = PixelFeatures(spec.bands, spec.mean, spec.std)(images)
    if spec.encoder:
        x = (parts.pspnet if spec.network == "pspnet" else parts.resnet_unet)(parts.encoded(images, features), features)
    else:
        x = parts.unet(features)
    logits = ops.cast(layers.Conv2D(len(spec.classes), 1, name="up.out")(x), "float32")
    if spec.network == "pspnet":
        logits = layers.UpSampling2D(8, interpolation="bilinear", dtype="float32")(logits)
    return keras.Model(images, logits)
