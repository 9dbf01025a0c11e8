"""What a model is, as plain data. A network is rebuilt from its spec, so loading a model runs no stored code."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from s2bt import bands as band_names
from s2bt.bands import Bands

RESNET50 = (3, 4, 6, 3)  # Bottleneck blocks in each residual stage.
DENSENET121 = (6, 12, 24, 16)
MULTIPLE = 16  # Of the sides of what a segmenter takes.


@dataclass(frozen=True)
class EncoderSpec:
    bands: Bands  # What the ResNet sees, in the order of its first kernel. All are required.
    mean: tuple[float, ...]  # Of each of `bands`, in reflectance.
    std: tuple[float, ...]
    ceiling: float = 1.0  # The ResNet sees reflectance clipped to this.
    blocks: tuple[int, ...] = RESNET50
    width: int = 64  # Channels of the first convolution.
    pooled: tuple[int, ...] = (4,)  # The residual stages, from 1, whose averages make the vector.
    spectral: int = 0  # Channels of the per-pixel branch that takes whichever bands exist; 0 for none.
    resize: int = 0  # Side to which chips are resized first; 0 for none.
    dense: bool = False  # A DenseNet, not a ResNet: `blocks` are its layers, and only the last stage is pooled.
    root: bool = False  # Whether the vector holds square roots of the averages.

    @property
    def accepted(self) -> Bands:
        return band_names.ALL if self.spectral else band_names.ordered(self.bands)

    def usable(self, have: Bands, holder: object) -> Bands:
        """The bands of `have` that this encoder reads. Refuses imagery that lacks a required one."""
        band_names.require(have, self.bands, holder, "The encoder")
        return tuple(band for band in self.accepted if band in have)


@dataclass(frozen=True)
class HeadSpec:
    bands: Bands  # The classifier's input. All are required.
    classes: tuple[str, ...]  # With two, the single score is that of the second.
    region: bool = True  # Pools over a region's mask; otherwise over the whole chip.
    statistics: bool = True  # Appends the region's band statistics to the encoder's vector.
    hidden: tuple[int, ...] = ()
    context: bool = False  # The encoder pools the whole chip, and the region adds its mean spectrum, as an index holds.

    @property
    def outputs(self) -> int:
        return 1 if len(self.classes) == 2 else len(self.classes)

    @property
    def statistics_width(self) -> int:
        """How many of the features, the last ones, are not the encoder's."""
        return (len(self.bands) + len(band_names.differences(self.bands))) * self.statistics * (2 - self.context)


@dataclass(frozen=True)
class TextSpec:
    """How a text becomes a vector. The weights `text.out` map an image's vector into the same space."""

    model: str  # minilm or doc2vec.
    words: tuple[str, ...] = ()  # Doc2Vec's vocabulary, in the order of the weights `text.words`.


@dataclass(frozen=True)
class SegmenterSpec:
    network: str  # unet, attention, separable, resnet or pspnet.
    bands: Bands  # Sentinel-2's, as reflectance; or, if `raw`, a file's layers as they are stored.
    mean: tuple[float, ...]  # Of each band, then of each normalised difference that they allow.
    std: tuple[float, ...]
    classes: tuple[str, ...]
    numbers: tuple[int, ...]  # What stands for each class in a map.
    colours: tuple[str, ...]  # As RRGGBB.
    width: int = 16  # Channels at full size.
    crop: int = 128  # Side of a training view.
    raw: bool = False
    encoder: EncoderSpec | None = None  # For resnet and pspnet.


def to_json(spec: EncoderSpec | HeadSpec | TextSpec | SegmenterSpec) -> dict[str, Any]:
    return dataclasses.asdict(spec)


def from_json(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
