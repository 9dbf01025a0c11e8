"""Settings of augmentation and of cutting chips. Importing them needs no TensorFlow."""

from dataclasses import dataclass

from s2bt.options import Options, option


@dataclass(frozen=True)
class Augmentation(Options):
    view_size: int = option(48, "Pixels on the side of an augmented view.", 16, 512)
    min_area: float = option(0.3, "Least share of the chip that a view shows.", 0.01, 1)
    max_area: float = option(0.8, "Largest share of the chip that a view shows.", 0.01, 1)
    aspect: float = option(1.2, "Largest ratio of a crop's sides.", 1, 4)
    flip: float = option(0.5, "Chance of each flip.", 0, 1)
    quarter_turns: bool = option(True, "Also turn views by right angles.")
    rotation: float = option(0.0, "Largest free rotation, in degrees.", 0, 180)
    shear: float = option(0.0, "Largest shear, in degrees.", 0, 60)
    shift: float = option(0.0, "How far a crop may reach past the mirrored edge, as a share of the chip.", 0, 0.5)
    jitter_chance: float = option(0.8, "Chance that a view's values are changed.", 0, 1)
    brightness: float = option(0.2, "Largest change of all bands together, as a share.", 0, 1)
    contrast: float = option(0.2, "Largest change of contrast, as a share.", 0, 1)
    band_jitter: float = option(0.05, "Largest change of each band alone, as a share.", 0, 1)
    haze: float = option(0.0, "Largest haze added or removed, as blue reflectance.", 0, 0.2)
    band_dropout: float = option(0.0, "Chance that a view keeps only 3, 4, 10 or 12 bands.", 0, 1)


@dataclass(frozen=True)
class RegionChips(Options):
    unknown: int = option(0, "Random 'unknown' chips to add with the weak label 0.1, as the paper does.", 0, 1e6)
    seed: int = option(0, "Seed of the random chips.", 0)


@dataclass(frozen=True)
class EuroSat(Options):
    source: str = option(
        "", "The official zip, a folder (whole or partial), or tfds[:DATA_DIR]. Default: download 2 GB."
    )
    rgb: bool = option(False, "Keep only red, green and blue, when the source has all 13 bands.")
    splits: str = option(
        "",
        "The folder of eurosat-{train,val,test}.txt, or hash for a non-standard 60/20/20 split. "
        "Default: the lists beside the source, else download them.",
    )
