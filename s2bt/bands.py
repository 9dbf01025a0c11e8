"""Sentinel-2 band names, orders and wavelengths. No other module spells out an order."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from s2bt.errors import S2btError

Bands = tuple[str, ...]

WAVELENGTH_NM = {
    "B01": 443, "B02": 490, "B03": 560, "B04": 665, "B05": 705, "B06": 740, "B07": 783,
    "B08": 842, "B8A": 865, "B09": 945, "B10": 1375, "B11": 1610, "B12": 2190,
}  # fmt: skip
ALL: Bands = tuple(WAVELENGTH_NM)  # Also the order of `band_id` in product XML.
L2A: Bands = tuple(band for band in ALL if band != "B10")
EUROSAT: Bands = (*(band for band in ALL if band != "B8A"), "B8A")
BLUE, GREEN, RED, NIR, CIRRUS, SWIR1, SWIR2 = "B02", "B03", "B04", "B08", "B10", "B11", "B12"
RGB: Bands = (RED, GREEN, BLUE)
TEN_METRE: Bands = (BLUE, GREEN, RED, NIR)
LAND: Bands = tuple(band for band in ALL if band not in ("B01", "B09", "B10"))  # The ten 10 m and 20 m bands.
SCL = "SCL"
DIFFERENCES = ((NIR, RED), (GREEN, NIR), (GREEN, RED), (GREEN, SWIR1), (NIR, SWIR1))  # NDVI, NDWI, GRVI, MNDWI, NDMI

WHITE_8BIT = 0.275  # The reflectance that EuroSAT's 8-bit renderings draw as 255.

_COMMON = "coastal blue green red rededge1 rededge2 rededge3 nir nir08 nir09 cirrus swir16 swir22"
_ALIASES = dict(zip(_COMMON.split(), ALL, strict=True)) | {"swir1": SWIR1, "swir2": SWIR2, "scl": SCL}


def canonical(name: str) -> str | None:
    """`b2`, `B02` and `blue` are all B02. None for a name that is neither a band nor SCL."""
    name = name.strip().lower()
    if match := re.fullmatch(r"b0?(8a|\d{1,2})", name):
        band = f"B{match[1].upper():0>2}"
        return band if band in ALL else None
    return _ALIASES.get(name)


def parse(names: Iterable[str]) -> Bands:
    """Canonical names of a user's list, in its order. `-` stands for a layer to ignore."""
    parsed: list[str] = []
    for name in names:
        band = "-" if name.strip() == "-" else canonical(name)
        if band is None:
            raise S2btError(f"'{name}' is not a Sentinel-2 band. Use {', '.join(ALL)}, SCL, or - to skip a layer.")
        if band in parsed and band != "-":
            raise S2btError(f"Band {band} is named twice. Name each band once.")
        parsed.append(band)
    return tuple(parsed)


def ordered(names: Iterable[str]) -> Bands:
    """The distinct bands among `names`, by wavelength."""
    present = set(names)
    return tuple(band for band in ALL if band in present)


def require(have: Sequence[str], need: Sequence[str], holder: object, user: str) -> None:
    if missing := [band for band in need if band not in have]:
        raise S2btError(
            f"{user} needs {', '.join(missing)}, which {holder} lacks (it has {', '.join(have)}). "
            "Use imagery with those bands, or a model made for these."
        )


def positions(have: Sequence[str], want: Sequence[str]) -> list[int]:
    """Where each wanted band sits in `have`; one past the end for an absent band."""
    return [have.index(band) if band in have else len(have) for band in want]


def differences(have: Sequence[str]) -> list[tuple[str, str]]:
    """The pairs of the usual normalised differences that these bands allow."""
    return [pair for pair in DIFFERENCES if set(pair) <= set(have)]


def with_differences(values: Any, have: Sequence[str]) -> Any:
    """An array whose last axis is `have`, followed by the normalised differences, as networks compute them."""
    import numpy as np

    sides = ((values[..., have.index(band)].clip(0) for band in pair) for pair in differences(have))
    return np.concatenate([values, *(((a - b) / (a + b + 0.01))[..., None] for a, b in sides)], axis=-1)


def pick(chips: Any, have: Sequence[str], want: Sequence[str], holder: object, user: str) -> Any:
    """The wanted bands of an array whose last axis is `have`. Refuses one that lacks any."""
    require(have, want, holder, user)
    return chips[..., positions(have, want)]
