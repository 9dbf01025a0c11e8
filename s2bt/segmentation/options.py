"""Settings of `train-segmenter` and `segment`. Importing them needs no TensorFlow."""

import math
from dataclasses import dataclass

from s2bt.errors import S2btError
from s2bt.models.spec import MULTIPLE
from s2bt.options import Options, option, option_of
from s2bt.records.options import Augmentation
from s2bt.training.recipes import Schedule

SEGMENTER_SCHEDULE = Schedule(epochs=20, batch_size=8, learning_rate=2e-3, warmup_epochs=1)


@dataclass(frozen=True)
class Layout(Options):
    """Where the images and masks are, and what the masks' values mean."""

    images: tuple[str, ...] = option(
        ("images", "image", "imgs", "img", "sat"), "Names that the image folders may have."
    )
    masks: tuple[str, ...] = option(
        ("masks", "mask", "labels", "label", "gt", "annotations"),
        "Names that the mask folders may have, or one raster or polygon file for all the images.",
    )
    radar: tuple[str, ...] = option(
        (), "Names of folders of radar images. Where one exists, its dark pixels (Otsu) are the training masks."
    )
    classes: tuple[str, ...] = option((), "Names for the masks' numbers or colours, as water:1 or road:6EC1E4.")
    unlabelled: tuple[str, ...] = option((), "Numbers, colours or polygon labels that mean 'not labelled'.")
    outside: str = option(
        "auto",
        "What lies outside polygons. auto: background if they are all of one class.",
        choices=("auto", "background", "unlabelled"),
    )
    holdout: tuple[str, ...] = option(
        (), "Folders or images to hold out, or none. Default: val and test folders, else the smallest places."
    )
    raw: bool = option(False, "Take every layer as it is stored, even where the layers are Sentinel-2's bands.")


@dataclass(frozen=True)
class Segmenting(Options):
    network: str = option(
        "unet",
        "resnet is a U-Net on the pretrained encoder, which pspnet uses too.",
        choices=("unet", "attention", "separable", "resnet", "pspnet"),
    )
    width: int = option(16, "Channels at full size. They double at each level.", 2, 64)
    crop: int = option(128, f"Side of a training view: a multiple of {MULTIPLE}.", 32, 512)
    stride: int = option(0, "Pixels between crops. Default: --crop.", 0, 4096)
    zoom: float = option(1.0, "Largest factor by which a view is enlarged or reduced.", 1, 2)
    jitter_chance: float = option_of(Augmentation, "jitter_chance", 0.8)
    brightness: float = option_of(Augmentation, "brightness", 0.1)
    contrast: float = option_of(Augmentation, "contrast", 0.1)
    band_jitter: float = option_of(Augmentation, "band_jitter", 0.05)
    haze: float = option_of(Augmentation, "haze", 0.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.crop % MULTIPLE or 0 < self.stride < 8:
            raise S2btError(f"--crop must be a multiple of {MULTIPLE}, and --stride at least 8.")

    @property
    def stored(self) -> int:
        """The side of a stored crop, inside which views move."""
        return 2 * math.ceil(self.crop * max(self.zoom, 1.5) / 2)

    @property
    def views(self) -> Augmentation:
        area = (self.crop / self.stored) ** 2
        colours = {
            name: getattr(self, name) for name in ("jitter_chance", "brightness", "contrast", "band_jitter", "haze")
        }
        return Augmentation(self.crop, area / self.zoom**2, min(area * self.zoom**2, 1), 1, shift=0.1, **colours)


@dataclass(frozen=True)
class Refining(Options):
    refine: str = option(
        "none", "Fit noisy two-class masks to the images' clusters.", choices=("none", "kmeans", "dbscan")
    )
    filters: bool = option(True, "While refining, rule out clusters that look like plants, cloud or roofs.")
    rounds: int = option(0, "Times to relabel with the model and train again.", 0, 20)
    keep_masks: bool = option(False, "Keep masks and predictions for `s2bt review`. Weak labels' are always kept.")
    reviewed: str = option("", "A segmenter whose masks were sorted in `s2bt review`. Default: --out.")


@dataclass(frozen=True)
class Outputs(Options):
    polygons: bool = option(False, "Also write each map's patches as GeoJSON.")
    pictures: bool = option(True, "Draw each map over its image.")
    target: str = option("", "With two dates, the class whose loss and gain are mapped. Default: the last.")
