"""A full-size tile to time things on: the real Brazil scene, mirrored out to 10980 pixels, with planted mats."""

import shutil
from pathlib import Path

import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio.crs import CRS

from recipes.planting import open_water, plant, spectra_in
from s2bt.bands import SCL, SWIR1, TEN_METRE
from s2bt.detection import cover
from s2bt.grid import Grid
from s2bt.imagery.discover import open_scene
from s2bt.imagery.write import feature, write_csv, write_geojson

SIDE = 10980
NAME = "S2B_MSIL2A_20230409T112119_N0509_R037_T29SPD_20230409T124600"
GRID = Grid(CRS.from_epsg(32629), Affine(10, 0, 600_000, 0, -10, 4_400_040), SIDE, SIDE)
_XML = "<p><BOA_QUANTIFICATION_VALUE>10000</BOA_QUANTIFICATION_VALUE>{}</p>".format(
    "".join(f'<BOA_ADD_OFFSET band_id="{number}">-1000</BOA_ADD_OFFSET>' for number in range(13))
)


def write_band(path: Path, values: np.ndarray, driver: str, **options: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    grid = GRID.coarsened(SIDE // len(values))
    profile = {"height": grid.height, "width": grid.width, "crs": grid.crs, "transform": grid.transform}
    with rasterio.open(path, "w", driver, count=1, dtype=values.dtype, **profile, **options) as dataset:
        dataset.write(values, 1)


def _stem(band: str) -> str:
    return f"T29SPD_20230409T112119_{band}_{10 if band in TEN_METRE else 20}m"


def cog(work: Path, band: str) -> Path:
    return work / f"cog/{_stem(band)}.tif"


def make_tile(data: Path, work: Path) -> None:
    """`cog/` and a SAFE folder with the same five bands and SCL, two sets of sites, and 140 regions."""
    if (work / "rois.csv").exists():
        return
    random, pixels = np.random.default_rng(0), open_scene(data / "scenes/reservoir-brazil-20m").read()
    image = np.stack([pixels[band] for band in cover.BANDS])
    water = open_water(image)
    planted, _ = plant(random, image, water, spectra_in([image]), small=True)
    layers = {band: pixels[band] for band in (*TEN_METRE, SWIR1)} | dict(zip(cover.BANDS, planted, strict=True))
    numbers = {band: (values * 10000 + 1000).astype(np.uint16) for band, values in layers.items()}
    numbers[SCL] = np.where(pixels[TEN_METRE[0]] > 0.2, 9, np.where(water, 6, 4)).astype(np.uint8)
    safe = work / f"{NAME}.SAFE"
    for band, values in numbers.items():
        step = 1 if band in TEN_METRE else 2
        full = np.pad(values, [(0, SIDE - side) for side in values.shape], "symmetric")[::step, ::step]
        write_band(
            cog(work, band),
            full,
            "COG",
            compress="deflate",
            predictor=2,
            blocksize=1024 // step,
            level=1,
            num_threads="all_cpus",
        )
        block = 1024 if step == 1 else 640  # As ESA's are.
        path = safe / f"GRANULE/L2A/IMG_DATA/R{10 * step}m/{_stem(band)}.jp2"
        write_band(
            path, full, "JP2OpenJPEG", reversible="YES", quality=100, blockxsize=block, blockysize=block, resolutions=5
        )
    (safe / "MTD_MSIL2A.xml").write_text(_XML)
    shutil.copy(safe / "MTD_MSIL2A.xml", work / "cog")

    # Square sites at random places, a twentieth of the tile in all. They hold mostly green land, which `detect` takes
    # for a covered reservoir: its slowest case.
    for count in (4, 40):
        side = round(SIDE / (20 * count) ** 0.5)
        boxes = (shapely.box(x, y, x + side, y + side) for x, y in random.integers(0, SIDE - side, (count, 2)))
        write_geojson(
            work / f"sites{count}.geojson",
            (feature(GRID.to_lonlat(box), {"name": f"Site {i}"}) for i, box in enumerate(boxes)),
        )
    boxes = (shapely.box(x, y, x + 20, y + 10) for x, y in random.integers(0, SIDE - 20, (140, 2)))
    write_csv(work / "rois.csv", ["wkt", "label"], ([GRID.to_lonlat(box).wkt, i % 2] for i, box in enumerate(boxes)))
