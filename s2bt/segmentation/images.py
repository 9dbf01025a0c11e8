"""An image to segment: a Scene where its layers are Sentinel-2's bands, and otherwise its layers as they are stored."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from s2bt import bands as band_names
from s2bt.bands import Bands
from s2bt.errors import S2btError
from s2bt.grid import Grid
from s2bt.imagery import names
from s2bt.imagery.clouds import Sky
from s2bt.imagery.discover import PICTURES, RASTERS, find_sources, walk
from s2bt.imagery.raster import Raster
from s2bt.imagery.scene import Scene, UnnamedBands
from s2bt.imagery.source import Hints, Source
from s2bt.models.folder import Segmenter
from s2bt.storage import PathLike


def source_of(path: Path) -> Source:
    return Source(path.stem, str(path), ((None, str(path.absolute())),), names.facts_in([path.stem]))


def find_images(locations: Sequence[PathLike]) -> list[Source]:
    """Each picture and stack, and each scene made of band files, in the order given."""
    sources: list[Source] = []
    band_files: list[Path] = []
    for location in locations:
        path = Path(location)
        files = list(walk(path)) if path.is_dir() else [path] if path.is_file() else []
        images = [file for file in files if file.suffix.lower() in RASTERS + PICTURES]
        banded = any(f.suffix.lower() in RASTERS and names.split_band(f.stem)[0] and _is_band(f) for f in images)
        if banded and path.is_file():
            band_files.append(path)
        else:
            sources += [source_of(file) for file in images] if images and not banded else find_sources([location])
    return sources + (find_sources(band_files) if band_files else [])


def _is_band(path: Path) -> bool:
    with Raster(str(path)) as raster:
        return raster.count == 1


class Image:
    """Use it as a context manager to release its files. It reopens them when read again."""

    def __init__(self, source: Source, hints: Hints = Hints(), raw: bool = False) -> None:
        self.source, self.name, self.scene = source, source.name, None
        if not raw:
            try:
                self.scene = Scene(source, hints)
            except UnnamedBands:
                if hints.bands:
                    raise
        elif len(source.files) != 1:
            raise S2btError(f"{self} is not one file, so its layers have no order. Stack them in a GeoTIFF.")
        self.raster = self.scene.finest if self.scene else Raster(source.files[0][1], source.access)
        if self.raster.palette:
            raise S2btError(f"{self} has a palette, as a mask has. If it is an image, save it as RGB.")
        self.grid, own = self.raster.grid, self.raster.names
        numbered = [f"layer{number + 1}" for number in range(len(own))]
        self.bands: Bands = (
            self.scene.bands if self.scene else tuple(own if all(own) and len({*own}) == len(own) else numbered)
        )
        self.day = self.scene.day if self.scene else str(source.facts.date or "")

    @classmethod
    def for_model(cls, source: Source, model: Segmenter, hints: Hints) -> "Image":
        """Read as the model's own images were, unless `hints` say otherwise."""
        trained, spec = model.made_from["imagery"], model.spec
        given = {key: getattr(hints, key) for key in ("scale", "offset") if getattr(hints, key) is not None}
        with cls(source, replace(hints, bands=hints.bands or tuple(trained["bands"])), spec.raw) as image:
            alike = trained["dtype"] == image.raster.dtype.name
        if image.scene:
            band_names.require(image.bands, spec.bands, image, "The segmenter")
            if (
                not alike
                and hints.scale is None
                and (image.raster.dtype == np.uint8 or (trained["dtype"] == "uint8" and not trained["scale"]))
            ):
                raise S2btError(
                    f"{image} is {image.raster.dtype} and the training images were {trained['dtype']}, and the stretch "
                    "of 8-bit images is unknown. Give their value for reflectance 1 as --scale, where they are read."
                )
            if alike and not source.official:
                image.scene.hints = replace(image.scene.hints, **{k: trained[k] for k in ("scale", "offset")} | given)
        elif not spec.raw:
            raise S2btError(
                f"{image} has unnamed layers. Name them in file order with --bands, to give {', '.join(spec.bands)}."
            )
        elif len(image.bands) != len(spec.bands) or not alike:
            raise S2btError(
                f"{image} has {len(image.bands)} layers of {image.raster.dtype}, and the segmenter takes "
                f"{len(spec.bands)} of {trained['dtype']}. Give imagery like that which it was trained on."
            )
        elif set(image.bands) != set(spec.bands):
            image.bands = spec.bands
        return image

    def __str__(self) -> str:
        return self.source.location

    def __enter__(self) -> "Image":
        return self

    def __exit__(self, *_: object) -> None:
        (self.scene or self.raster).close()

    @functools.cached_property
    def _sky(self) -> Sky | None:
        """Only a product's clouds are looked for: in other imagery, white may be a class."""
        scene = self.scene
        return Sky(scene, self.grid) if scene and self.grid.crs and (scene.has_scl or scene.source.official) else None

    def read(self, window: Grid, bands: Bands) -> tuple[np.ndarray, np.ndarray]:
        """(rows, columns, bands) of float32, 0 where there is no data, and which pixels show the ground."""
        if self.scene:
            pixels = self.scene.read(window, bands)
            values, seen = pixels.chip(), self._sky.observed(pixels) if self._sky else pixels.valid
        else:
            layers = [1 + position for position in band_names.positions(self.bands, bands)]
            values = np.moveaxis(self.raster.read(layers, window, self._decode, "repeat"), 0, -1)
            seen = ~np.isnan(values).any(axis=-1)
            values[~seen] = 0
            if len(bands) > 1 or self.raster.nodata == 0:
                seen &= values.any(axis=-1)
        if self.raster.dtype == np.uint8 and self.raster.nodata is None and not seen.all():
            # Black is a colour too: in a picture always, and on a map unless it fills an area.
            blank = ndimage.maximum_filter(ndimage.minimum_filter(~seen, 15), 15)
            seen = ~blank if self.grid.crs else np.ones_like(seen)
        return values, seen

    def _decode(self, stored: np.ndarray) -> np.ndarray:
        return np.where(self.raster.has_value(stored), stored.astype(np.float32), np.nan)
