"""Single images, such as EuroSAT's, each taken whole as one chip."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from s2bt import bands as band_names
from s2bt import progress
from s2bt.bands import Bands
from s2bt.errors import S2btError
from s2bt.grid import CHIP
from s2bt.imagery import names
from s2bt.imagery.discover import PICTURES, RASTERS, find_sources, walk
from s2bt.imagery.raster import Raster
from s2bt.imagery.scene import Scene
from s2bt.imagery.source import Hints, Source
from s2bt.storage import PathLike

MAX_PIXELS = 25e6

Loaded = tuple[np.ndarray, Bands, tuple[float, float] | None]  # Reflectance, its bands, and its centre if it has a CRS.


def _is_image(path: Path) -> bool:
    """A georeferenced raster of any other size than a chip's is a scene, and is cut up at 10 m."""
    if path.suffix.lower() in PICTURES:
        return True
    if names.split_band(path.stem)[0] and "GRANULE" in path.parts:
        return False
    raster = Raster(str(path))
    raster.close()
    return raster.count >= 3 and (not raster.grid.crs or raster.grid.shape == (CHIP, CHIP))


def _images_at(location: str) -> list[Path]:
    """The image files at a location, or none if it holds scenes. The first raster decides for the others."""
    path = Path(location)
    files = list(walk(path)) if path.is_dir() else [path] if path.is_file() else []
    rasters = [file for file in files if file.suffix.lower() in RASTERS]
    if rasters and not _is_image(rasters[0]):
        return []
    pictures = [file for file in files if file.suffix.lower() in PICTURES]
    return (
        []
        if any(file.suffix.lower() == ".zip" for file in files) and len(pictures) < 10
        else sorted(rasters + pictures)
    )


def find_inputs(locations: Sequence[PathLike]) -> tuple[list[Path], list[Source]]:
    """The single images and the scenes at `locations`."""
    images = {location: _images_at(str(location)) for location in locations}
    others = [location for location, found in images.items() if not found]
    return [path for found in images.values() for path in found], find_sources(others) if others or not images else []


def as_chip(values: np.ndarray, crop: int = 0) -> np.ndarray:
    """(rows, columns, bands), or its central square of `crop` pixels, resized to a chip."""
    top, left = (max(side - crop, 0) // 2 for side in values.shape[:2])
    values = values[top : top + crop, left : left + crop] if crop else values
    if values.shape[:2] == (CHIP, CHIP):
        return values
    layers = (Image.fromarray(np.ascontiguousarray(layer)) for layer in np.moveaxis(values, -1, 0))
    return np.dstack([np.asarray(layer.resize((CHIP, CHIP), Image.Resampling.BILINEAR)) for layer in layers])


def from_8bit(rgb: np.ndarray) -> np.ndarray:
    """Red, green and blue bytes as reflectance, in band order."""
    return rgb[..., band_names.positions(band_names.RGB, band_names.ordered(band_names.RGB))] * np.float32(
        band_names.WHITE_8BIT / 255
    )


def read_whole(href: str, hints: Hints = Hints(), content: BytesIO | None = None) -> Loaded:
    """An image at its own size. `content` is a picture's bytes, if it is not a file."""
    if href.lower().endswith(PICTURES):
        try:
            with Image.open(content or href) as image:
                rgb = np.asarray(image.convert("RGB"))
        except (UnidentifiedImageError, Image.DecompressionBombError, OSError) as error:
            raise S2btError(f"Cannot read {href} ({error}). Replace or remove it.") from None
        return from_8bit(rgb), band_names.ordered(band_names.RGB), None
    with Scene(Source(Path(href).stem, href, ((None, href),)), hints) as scene:
        if scene.pixel_count > MAX_PIXELS:
            raise S2btError(f"{href} is too large to be one image. Give it apart from the images, as a scene.")
        return scene.read().chip(), scene.bands, scene.grid.centre if scene.georeferenced else None


def read_image(href: str, hints: Hints = Hints(), content: BytesIO | None = None, crop: int = 0) -> Loaded:
    """An image as one chip."""
    values, bands, centre = read_whole(href, hints, content)
    return as_chip(values, crop), bands, centre


def read_images(
    paths: Sequence[Path], hints: Hints, size: int = 256
) -> Iterator[tuple[list[Path], np.ndarray, Bands, np.ndarray]]:
    """Runs of (paths, chips, bands, centres) that share their bands, in order. An unknown centre is NaN."""
    run: list[tuple[Path, np.ndarray, tuple[float, float]]] = []
    bands: Bands = ()

    def batch() -> tuple[list[Path], np.ndarray, Bands, np.ndarray]:
        return (
            [entry[0] for entry in run],
            np.stack([entry[1] for entry in run]),
            bands,
            np.array([entry[2] for entry in run]),
        )

    for path in progress.bar(paths, "Images", unit="image"):
        chip, own, centre = read_image(str(path), hints)
        if run and (own != bands or len(run) == size):
            yield batch()
            run = []
        bands = own
        run.append((path, chip, centre or (np.nan, np.nan)))
    if run:
        yield batch()
