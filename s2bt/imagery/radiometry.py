"""The one place where stored numbers become reflectance: the scale and offset, and why.

Since baseline 04.00, products add 1000 to every value, and providers remove it or not without saying which. Dark
pixels tell: with the offset in, nothing is much below 1000, and water and leaves sit just above it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from s2bt import bands as band_names
from s2bt.bands import BLUE, CIRRUS, GREEN, NIR, RED, SWIR1, SWIR2
from s2bt.errors import S2btError
from s2bt.imagery.source import Declared, Hints

ESA_SCALE, ESA_OFFSET, BROWSER_SCALE = 10000.0, -1000.0, 65535.0
# Limits on the darkest hundredth of a band, in ESA's numbers.
REFUTES_METADATA = 500  # With the offset in, this would be a reflectance of -0.05.
NO_OFFSET = 800
OFFSET = 900

Sample = Callable[[str], np.ndarray]  # A band's stored values at places spread over the scene, NaN for nodata.


class Overcast(S2btError):
    """The offset cannot be told because every pixel is as bright as cloud, with or without it."""


@dataclass(frozen=True)
class Radiometry:
    """Reflectance = (value + offset) / scale."""

    scale: float
    offset: float
    why: str
    by_band: dict[str, float] = field(default_factory=dict)

    def reflectance(self, values: np.ndarray, bands: Sequence[str], nodata: float | None, zero: bool) -> np.ndarray:
        """(bands, ...) stored values as float32, with NaN for nodata. `zero` says that a stored 0 is nodata."""
        offsets = np.array([self.by_band.get(band, self.offset) for band in bands], np.float32)
        result = values.astype(np.float32)
        result += offsets.reshape(-1, *[1] * (values.ndim - 1))
        result /= np.float32(self.scale)
        saturated = 65535 if self.scale == ESA_SCALE else None
        for code in {nodata or None, saturated, 0 if zero or self.offset else None} - {None}:
            result[values == code] = np.nan
        if values.dtype.kind == "f":
            result[~(np.abs(result) < 100)] = np.nan  # Infinities and untagged fill values, such as -9999.
        elif values.dtype.kind == "i":
            result[values <= -9999] = np.nan
        return result


def _darkest(values: np.ndarray) -> float:
    values = values[values > 0]
    return float(np.percentile(values, 1)) if values.size else np.nan


def _telling(bands: Sequence[str]) -> list[str]:
    """The bands that show an offset best, cheapest and darkest first."""
    return [band for band in (CIRRUS, SWIR2, RED, NIR, SWIR1, BLUE, GREEN) if band in bands] or list(bands)


def _scale(name: str, dtype: np.dtype, values: np.ndarray) -> tuple[float, str]:
    values = values[values > 0]
    if dtype == np.uint8:
        return 255 / band_names.WHITE_8BIT, f"an 8-bit rendering, read with white as {band_names.WHITE_8BIT}"
    if not values.size:
        return ESA_SCALE, "no pixel has data"
    median, brightest = np.percentile(values, [50, 99])
    if dtype.kind == "f" and brightest < 2.5:
        return 1.0, "floating-point values below 2.5 are reflectance"
    distinct = np.unique(values[values < BROWSER_SCALE])
    step = BROWSER_SCALE / ESA_SCALE
    if len(distinct) >= 20 and np.mean(np.abs(distinct - np.rint(distinct / step) * step) < 1) > 0.95:
        return BROWSER_SCALE, "values come in steps of 6.55, as in a Copernicus Browser download"
    if brightest < 260 or median > 13000 or brightest > 24000:
        raise S2btError(
            f"Cannot tell the scale of {name}: its values reach {brightest:.0f}. "
            "Give the value that means reflectance 1 as --scale, such as 10000 or 65535."
        )
    return ESA_SCALE, "values are in the range of reflectance x 10000"


def _offset_signature(bands: Sequence[str], sample: Sample) -> str | None:
    """What, in a scene with no value much under 1000, can only be dark ground with the offset still in."""
    if CIRRUS in bands and _darkest(sample(CIRRUS)) < 1200:
        return f"{CIRRUS}, near 0 in a clear sky, starts at {_darkest(sample(CIRRUS)):.0f}"
    if SWIR2 in bands and _darkest(sample(SWIR2)) < 1150 and RED in bands and _darkest(sample(RED)) < 2000:
        return f"the darkest {SWIR2}, near 0 on water and in shade, is {_darkest(sample(SWIR2)):.0f}"
    if not {BLUE, GREEN, RED, NIR} <= set(bands) or len({sample(band).shape for band in band_names.TEN_METRE}) > 1:
        return None
    blue, green, red, nir = (sample(band) for band in band_names.TEN_METRE)
    water, leaves = (green > nir + 50) & (nir < 1900), (nir > red + 1500) & (red < 1900)
    if water.mean() > 0.002:
        return f"water, near 0 in {NIR}, is at {np.median(nir[water]):.0f}"
    # Leaves under haze are as bright as leaves with the offset, but bluer than red and short of haze plus offset.
    if leaves.mean() > 0.002 and not (np.median((blue - red)[leaves]) > 150 and np.median(blue[leaves]) < 1650):
        return f"leaves, dark in {RED}, are at {np.median(red[leaves]):.0f}"
    return None


def decide(
    name: str, bands: Sequence[str], dtype: np.dtype, declared: Declared | None, hints: Hints, stored: Sample
) -> Radiometry:
    """The flags if given, else the metadata unless the pixels refute it, else the pixels."""
    telling = _telling(bands)
    if declared and dtype.kind == "f" and declared.scale > 1 and not np.nanmax(stored(telling[0]), initial=0) > 2.5:
        declared = None  # A conversion to reflectance that kept the product's name.
    if hints.scale is not None:
        scale, why = hints.scale, "--scale"
    elif declared:
        scale, why = declared.scale, declared.origin
    else:
        brightest = [band for band in (NIR, GREEN) if band in bands] or bands[:1]  # On land, and on water.
        scale, why = _scale(name, dtype, np.concatenate([stored(band) for band in brightest]))
    if hints.offset is not None:
        return Radiometry(scale, hints.offset, f"scale: {why}; offset: --offset")
    if scale not in (1, ESA_SCALE):
        return Radiometry(scale, declared.offset if declared else 0, why)

    def sample(band: str) -> np.ndarray:
        return stored(band) * (ESA_SCALE / scale)

    def dark(limit: float, among: Sequence[str]) -> str | None:
        found = next((band for band in among if _darkest(sample(band)) < limit), None)
        return found and f"the darkest {found} is {_darkest(sample(found)):.0f}"

    if declared and declared.offset:
        # Too strong an atmospheric correction leaves the visible a little below zero, but hardly the SWIR.
        swir = [band for band in telling[:3] if band in (CIRRUS, SWIR1, SWIR2)]
        if declared.offset < 0 and (evidence := dark(NO_OFFSET, swir) or dark(REFUTES_METADATA, telling[:3])):
            return Radiometry(scale, 0, f"{why} declares an offset, but {evidence}, so it is already removed")
        return Radiometry(scale, declared.offset, f"{why} declares it, and the dark pixels agree", declared.by_band)
    if evidence := dark(NO_OFFSET, telling):
        return Radiometry(scale, 0, f"{why}; no offset, since {evidence}")
    doubtful = not declared or declared.may_be_shifted
    if doubtful and not dark(OFFSET, telling) and (evidence := _offset_signature(bands, sample)):
        return Radiometry(scale, ESA_OFFSET * scale / ESA_SCALE, f"{why}; +1000 is still in, since {evidence}")
    if declared or scale == 1 or not dark(np.inf, telling):
        return Radiometry(scale, 0, f"{why}; no offset")
    error = Overcast if BLUE in bands and _darkest(sample(BLUE)) > 2800 else S2btError
    raise error(
        f"Cannot tell whether {name} still has Sentinel-2's +1000 offset: no metadata says, and no pixel is dark. "
        "Give --offset=-1000 if it has (baseline 04.00 or later, as ESA ships it), or --offset=0 if not."
    )
