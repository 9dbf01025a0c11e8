"""Small imagery and outlines with known contents, written without s2bt's own writers."""

import csv
import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pyproj
import rasterio
import shapely
from affine import Affine
from scipy import ndimage

UTM = "EPSG:32629"
X0, Y0 = 620_040, 4_395_000
ORDER = ["B01", "B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B09", "B10", "B11", "B12"]
METRES = dict(zip(ORDER, [60, 10, 10, 10, 20, 20, 20, 10, 20, 60, 60, 20, 20], strict=True))
FIVE = ["B02", "B03", "B04", "B08", "B11"]
WATER, PLANTS = (0.03, 0.045, 0.03, 0.02, 0.008), (0.035, 0.07, 0.04, 0.4, 0.14)
WOOD, SAND = (0.025, 0.05, 0.03, 0.3, 0.15), (0.1, 0.14, 0.18, 0.23, 0.3)
SCUM, CLOUD = (0.05, 0.1, 0.05, 0.35, 0.03), (0.5, 0.5, 0.5, 0.55, 0.45)


def north_up(metres=10, x=X0, y=Y0):
    return Affine(metres, 0, x, 0, -metres, y)


def write_raster(path, values, transform=None, crs=UTM, names=None, driver="GTiff", tags=None, **options):
    path, values = Path(path), values[None] if values.ndim == 2 else values
    path.parent.mkdir(parents=True, exist_ok=True)
    options |= {"reversible": "YES", "quality": 100} if driver == "JP2OpenJPEG" else {}
    shape = {"count": len(values), "height": values.shape[1], "width": values.shape[2], "dtype": values.dtype}
    with rasterio.open(path, "w", driver, crs=crs, transform=transform or north_up(), **shape, **options) as dataset:
        dataset.write(values)
        if names:
            dataset.descriptions = tuple(names)
        if tags:
            dataset.update_tags(**tags)
    return path


def write_safe(folder, name, numbers, offset=1000, x=X0, y=Y0, **options):
    """`numbers` maps each band, and perhaps SCL, to reflectance x 10000 at its own resolution."""
    root, (_, level, sensed, *_, tile, _) = Path(folder) / f"{name}.SAFE", name.split("_")
    l2a = level == "MSIL2A"
    for band, values in numbers.items():
        metres = METRES.get(band, 20)
        file = f"R{metres}m/{tile}_{sensed}_{band}_{metres}m.jp2" if l2a else f"{tile}_{sensed}_{band}.jp2"
        stored = values if band == "SCL" else np.where(values > 0, values + offset, 0).astype("uint16")
        write_raster(
            root / "GRANULE/L_1/IMG_DATA" / file, stored, north_up(metres, x, y), driver="JP2OpenJPEG", **options
        )
    scale, tag = ("BOA_QUANTIFICATION_VALUE", "BOA_ADD_OFFSET") if l2a else ("QUANTIFICATION_VALUE", "RADIO_ADD_OFFSET")
    offsets = "".join(f'<{tag} band_id="{i}">-{offset}</{tag}>' for i in range(13)) if offset else ""
    (root / f"MTD_{level}.xml").write_text(
        f"<p><PRODUCT_URI>{name}.SAFE</PRODUCT_URI><{scale}>10000</{scale}>{offsets}</p>"
    )
    return root


def zipped(folder):
    return Path(shutil.make_archive(str(folder).removesuffix(".SAFE"), "zip", folder.parent, folder.name))


def disc(row, column, radius, size=200):
    """The exact share, to a hundredth, of each pixel inside a circle."""
    rows, columns = (np.indices((size * 10, size * 10), np.float32) + 0.5) / 10
    return (np.hypot(rows - row, columns - column) < radius).reshape(size, 10, size, 10).mean(axis=(1, 3))


def box(top, left, bottom, right, size=200):
    share = np.zeros((size, size))
    share[top:bottom, left:right] = 1
    return share


def lake(*layers, size=200):
    """FIVE bands of a square lake, from 20 to size - 20, in a wood, under layers of (spectrum, share)."""
    image = np.zeros((5, size, size))
    for spectrum, share in [(WOOD, 1), (WATER, box(20, 20, size - 20, size - 20, size)), *layers]:
        image += share * (np.array(spectrum)[:, None, None] - image)
    return np.rint(image * 10000 + np.random.default_rng(0).normal(0, 10, image.shape)).astype("uint16")


def lonlat(geometry, crs=UTM):
    return shapely.transform(
        geometry, pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform, interleaved=False
    )


def pixel_box(top, left, bottom, right):
    return lonlat(shapely.box(X0 + 10 * left, Y0 - 10 * bottom, X0 + 10 * right, Y0 - 10 * top))


def write_sites(path, sites):
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": shape.__geo_interface__}
        for name, shape in sites.items()
    ]
    Path(path).write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return Path(path)


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def serve_item(
    server,
    day,
    numbers,
    tile="29SPD",
    collection="sentinel-2-c1-l2a",
    baseline="05.09",
    transform=None,
    template=None,
    time="112119",
):
    """Writes five bands, with the offset, as COGs on the server, and returns their item."""
    keys, transform = ("blue", "green", "red", "nir", "swir16"), transform or north_up()
    stamp = f"{day.replace('-', '')}T{time}"
    name = f"S2B_T{tile}_{stamp}_L2A_{collection[-6:]}{baseline[-1]}"
    assets = {}
    for key, values in zip(keys, numbers, strict=True):
        write_raster(
            server.folder / "cogs" / name / f"{key}.tif",
            values + 1000,
            transform,
            driver="COG",
            blocksize=128,
            nodata=0,
        )
        asset = template["assets"][key] if template else {"raster:bands": [{"scale": 0.0001, "offset": -0.1}]}
        assets[key] = asset | {"href": f"{server.url}/cogs/{name}/{key}.tif"}
    footprint = lonlat(shapely.box(*rasterio.transform.array_bounds(*numbers.shape[1:], transform)))
    properties = (template or {}).get("properties", {}) | {
        "datetime": f"{day}T11:30:00Z",
        "grid:code": f"MGRS-{tile}",
        "s2:processing_baseline": baseline,
        "s2:product_uri": f"S2B_MSIL2A_{stamp}_N{baseline.replace('.', '')}_R037_T{tile}_20251231T000000.SAFE",
    }
    place = {"geometry": footprint.__geo_interface__, "bbox": footprint.bounds}
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": name,
        "collection": collection,
        "properties": properties,
        "assets": assets,
        "links": [],
    } | place


SMALL = [
    "--init=random",
    "--blocks=1,1",
    "--width=8",
    "--stages=1,2",
    "--projector=32,32",
    "--batch_size=32",
    "--precision=float32",
]
QUICK = ["--width=4", "--crop=32", "--epochs=3", "--learning_rate=0.02", "--precision=float32"]


def blobs(seed, size=96):
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(size, size)), 7) > 0


def mat_image(mats):
    """FIVE bands of plants where `mats`, and of water elsewhere."""
    clean = np.moveaxis(np.where(mats[..., None], PLANTS, WATER), -1, 0) * 10000
    return np.rint(clean + np.random.default_rng(0).normal(0, 15, clean.shape)).astype("uint16")


def contents(folder):
    """Every file's bytes, but for TensorBoard's logs."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.parent.name != "logs")
    return {path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
