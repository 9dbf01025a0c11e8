"""How well `detect` measures, beside NDVI and plain unmixing: `python -m benchmarks.accuracy DATA`.

DATA is the folder of real data that BUILD.md describes. None of it trained the cover network.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import shapely
from rasterio import features
from rasterio.warp import reproject
from scipy import ndimage

from recipes.planting import open_water, plant, spectra_in
from s2bt.bands import GREEN, SWIR1, TEN_METRE
from s2bt.detection import cover
from s2bt.evaluation.baselines import ndvi
from s2bt.grid import Grid
from s2bt.imagery.discover import open_scene
from s2bt.imagery.source import Hints
from s2bt.imagery.write import feature, write_cog, write_geojson
from s2bt.jobs.survey import detect

PLANET = Hints(bands=TEN_METRE)


def _on_grid(path: Path, grid: Grid) -> np.ndarray:
    values = np.zeros(grid.shape, np.float32)
    with rasterio.open(path) as dataset:
        reproject(rasterio.band(dataset, 1), values, dst_transform=grid.transform, dst_crs=grid.crs)
    return np.nan_to_num(values)


def _outline(mask: np.ndarray, grid: Grid, path: Path) -> Path:
    shapes = [shapely.geometry.shape(shape) for shape, _ in features.shapes(mask.view(np.uint8), mask)]
    write_geojson(path, [feature(grid.to_lonlat(shapely.union_all(shapes)), {"name": "site"})])
    return path


def _rivals(image: np.ndarray, inside: np.ndarray) -> dict[str, np.ndarray]:
    """Unmixing puts NIR minus red between that of the nearby water and that of the densest nearby mat."""
    rise = cover.Water(image, image[0] > 0).rise * inside
    unmixed = np.clip(rise / np.maximum(0.9 * ndimage.maximum_filter(rise, 15), 0.2), 0, 1)
    return {
        "NDVI > 0.40": (ndvi(dict(zip(cover.BANDS, image, strict=True))) > 0.4) * inside * 1.0,
        "unmixing": unmixed * cover.spread3(unmixed > cover.CORE),
    }


def _iou(pairs: list[tuple[np.ndarray, np.ndarray]]) -> float:
    both, either = (
        sum(int(join(a >= 0.5, b >= 0.5).sum()) for a, b in pairs) for join in (np.logical_and, np.logical_or)
    )
    return round(both / either, 3)


def ibirite(data: Path, work: Path) -> dict[str, float]:
    """IoU with the publisher's masks, pooled over the dates."""
    folder, pairs = data / "ibirite", dict[str, list[Any]]()
    for row in detect([folder / "scenes"], work / "ibirite", folder / "outline/F_2024.shp", hints=PLANET).rows:
        pixels = open_scene(folder / f"scenes/DATA_{row['date']}.tif", PLANET).read(bands=cover.BANDS)
        truth = (_on_grid(folder / f"masks/classificado_macrofitas_{row['date']}.tif", pixels.grid) == 1) & pixels.valid
        found = _on_grid(work / f"ibirite/cover/F_2024_{row['date']}.tif", pixels.grid)
        for name, values in ({"detect": found} | _rivals(pixels.values, pixels.valid)).items():
            pairs.setdefault(name, []).append((values, truth))
    return {name: _iou(each) for name, each in pairs.items()}


def planted(data: Path, work: Path, draws: int = 10) -> dict[str, dict[str, float]]:
    """Many small patches with Ibirité's real mat spectra, in the clear dates of the Paraná."""
    mats = sorted((data / "ibirite/scenes").iterdir())[::3]
    spectra = spectra_in([open_scene(path, PLANET).read(bands=cover.BANDS).values for path in mats])
    random, pairs, held = np.random.default_rng(0), dict[str, list[Any]](), []
    for name in ("20230511", "20240520", "20250609") * draws:
        pixels = open_scene(data / f"scenes/parana/sen2cor/{name}.tif").read(bands=cover.BANDS)
        water = open_water(pixels.values)
        image, truth = plant(random, pixels.values, water, spectra, small=True)
        write_cog(work / "planted.tif", image, pixels.grid, cover.BANDS, {})
        (row,) = detect(
            [work / "planted.tif"], work / "planted", _outline(water, pixels.grid, work / "water.json")
        ).rows
        held.append(row["mat_ha_low"] <= truth.sum() / 100 <= row["mat_ha_high"])
        found = _on_grid(work / "planted/cover/site_undated.tif", pixels.grid)
        for method, values in ({"detect": found} | _rivals(image, water)).items():
            pairs.setdefault(method, []).append((values, truth))
    scores = {
        method: {
            "iou": _iou(each),
            "area error": round(float(np.mean([abs(a.sum() / b.sum() - 1) for a, b in each])), 3),
        }
        for method, each in pairs.items()
    }
    scores["detect"]["range holds the truth"] = round(float(np.mean(held)), 2)
    return scores


def false_hectares(scenes: list[Path], work: Path) -> dict[str, float]:
    """Hectares found in water with no mats, summed over the dates. The outline is MNDWI > 0 on the first date."""
    images = [open_scene(path).read() for path in scenes]
    grid, (labels, _) = images[0].grid, ndimage.label(images[0][GREEN] > images[0][SWIR1])
    water = (labels > 0) & (np.bincount(labels.ravel()) > 1000)[labels]
    rows = detect(scenes, work / "false", _outline(water, grid, work / "water.json")).rows
    pixels = sum(int(((ndvi(image) > 0.4) & water).sum()) for image in images)
    return {
        "detect": round(sum(row["mat_ha"] for row in rows), 2),
        "NDVI > 0.40": round(pixels * grid.pixel_m**2 / 1e4, 2),
        "least observed": min(row["observed_share"] for row in rows),
    }


def main(data: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        print("Ibirité, IoU:", ibirite(data, work))
        print("Planted:", planted(data, work))
        print("Paraná, false ha:", false_hectares(sorted((data / "scenes/parana/sen2cor").iterdir()), work))
        print("Brazil, false ha:", false_hectares([data / "scenes/reservoir-brazil-20m"], work))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
