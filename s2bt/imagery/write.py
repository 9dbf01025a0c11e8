"""Maps as files that GIS programs open: Cloud Optimized GeoTIFFs, GeoJSON and CSV."""

import contextlib
import csv
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
import shapely
from rasterio.io import MemoryFile
from rasterio.windows import Window

from s2bt.grid import Grid

TILE = 512


def _profile(grid: Grid, tile: int) -> dict[str, Any]:
    place = {"crs": grid.crs, "transform": grid.transform} if grid.crs or not grid.transform.is_identity else {}
    return {"height": grid.height, "width": grid.width, "tiled": True, "blockxsize": tile, "blockysize": tile, **place}


@contextlib.contextmanager
def class_raster(
    path: Path, grid: Grid, names: Sequence[str], numbers: Sequence[int], colours: Sequence[str], tags: dict[str, str]
) -> Iterator[Callable[[int, np.ndarray], None]]:
    """Gives a function that writes class positions from a row on. Any position past the classes is nodata."""
    dtype = np.uint8 if max(numbers) < 255 else np.uint16
    table = np.full(256, np.iinfo(dtype).max, dtype)
    table[: len(numbers)] = numbers
    profile = _profile(grid, 256) | {"count": 1, "dtype": dtype, "nodata": table[-1], "bigtiff": "if_safer"}
    with MemoryFile() as draft:
        with draft.open(driver="GTiff", compress="deflate", zlevel=1, **profile) as dataset:
            dataset.write_colormap(1, {n: (*bytes.fromhex(c), 255) for n, c in zip(numbers, colours, strict=True)})
            dataset.update_tags(**tags, **{f"CLASS_{n}": name for n, name in zip(numbers, names, strict=True)})
            yield lambda row, strip: dataset.write(table[strip], 1, window=Window(0, row, grid.width, len(strip)))
        path.write_bytes(draft.getbuffer())


def write_cog(
    path: Path,
    values: np.ndarray,
    grid: Grid,
    names: Sequence[str],
    tags: dict[str, str],
    meanings: np.ndarray | None = None,
) -> None:
    """(bands, rows, columns) as float32, with NaN as nodata. With `meanings`, values are positions in that."""
    profile = _profile(grid, TILE) | {"count": len(values), "dtype": "float32", "nodata": np.nan}
    # Made in memory, because GDAL can close a file on a full disk without raising.
    with MemoryFile() as draft, MemoryFile() as final:
        with draft.open(driver="GTiff", compress="zstd", zstd_level=1, sparse_ok=True, **profile) as dataset:
            for top in range(0, grid.height, TILE):
                strip = values[:, top : top + TILE]
                dataset.write(
                    strip if meanings is None else meanings[strip], window=Window(0, top, grid.width, strip.shape[1])
                )
            dataset.descriptions = tuple(names)
            dataset.update_tags(**tags)
        rasterio.shutil.copy(
            draft.name,
            final.name,
            "COG",
            compress="deflate",
            level=1,
            overview_resampling="average",
            num_threads="all_cpus",
        )
        path.write_bytes(final.getbuffer())


def features_of(geometries: Any, properties: Iterable[dict[str, Any]]) -> Iterator[str]:
    """Lon/lat geometries as GeoJSON texts, to a centimetre."""
    rounded = shapely.transform(np.asarray(geometries, object), lambda points: points.round(7))
    encode = json.JSONEncoder(allow_nan=False).encode
    for shape, fields in zip(shapely.to_geojson(shapely.orient_polygons(rounded)), properties, strict=True):
        yield f'{{"type":"Feature","properties":{encode(fields)},"geometry":{shape}}}'


def feature(geometry: Any, properties: dict[str, Any]) -> str:
    return next(features_of([geometry], [properties]))


def write_geojson(path: Path, features: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type":"FeatureCollection","features":[')
        file.writelines(f"{',' * bool(number)}\n{text}" for number, text in enumerate(features))
        file.write("\n]}\n")


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula is quoted. Numbers stay as they are."""
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky and not re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", value, re.I) else value


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([_cell(value) for value in row] for row in [header, *rows])


def file_names(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Safe on any file system, and distinct from each other and from `taken` whatever their case."""
    used, result = {name.casefold() for name in taken}, []
    for name in names:
        stem = candidate = re.sub(r"[^\w .()-]+", "_", unicodedata.normalize("NFC", name))[:70].strip(" .-") or "_"
        number = 1
        while candidate.casefold() in used:
            number += 1
            candidate = f"{stem}-{number}"
        used.add(candidate.casefold())
        result.append(candidate)
    return result
