"""Inputs for the speed benchmarks, made once from the real data: `python -m benchmarks.inputs NAME DATA WORK`."""

import csv
import dataclasses
import re
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio
from scipy.spatial import KDTree

from benchmarks import tiles, usual
from s2bt import bands, storage
from s2bt.grid import CHIP
from s2bt.imagery.pictures import jpeg
from s2bt.models.folder import load_model
from s2bt.retrieval.build import Writer, empty_index
from s2bt.retrieval.search import Index
from s2bt.retrieval.segment import Segment

LABELS = "cedillo/DATOS_27_05_23.csv"
_TEMPLATE = "products/safe-metadata-only/S2A_MSIL2A_20230625T234621_N0509_R073_T01WCS_20230626T022157.SAFE"
_METRES = dict.fromkeys(bands.L2A, 20) | dict.fromkeys(bands.TEN_METRE, 10) | {"B01": 60, "B09": 60, bands.SCL: 20}
TILE_CHIPS, QUERIES = 29_584, 200


def tile(data: Path, work: Path) -> None:
    tiles.make_tile(data, work)


def zips(data: Path, work: Path) -> None:
    """The paper's five products, with real metadata, and the tile's pixels in all twelve bands."""
    tile(data, work)
    own = {file.name.split("_")[2]: file for file in (work / f"{tiles.NAME}.SAFE").rglob("*.jp2")}
    with rasterio.open(own[bands.SWIR1]) as dataset:
        tiles.write_band(
            coarse := work / "60m.jp2", dataset.read(1)[::3, ::3], "JP2OpenJPEG", reversible="YES", quality=100
        )
    for metres in (10, 20, 60):  # Detector footprints, by which EOReader finds nodata.
        tiles.write_band(work / f"footprint{metres}.jp2", np.ones((109_800 // metres,) * 2, np.uint8), "JP2OpenJPEG")
    with (data / LABELS).open(encoding="utf-8") as file:
        names = {row["NOMBRE_FICHERO"].removesuffix(".zip") for row in csv.DictReader(file)}
    (work / "zips").mkdir(exist_ok=True)
    for name in names:
        sensed, template = name.split("_")[2], data / _TEMPLATE
        swaps = {template.stem: name, "01WCS": "29SPD", "20230625T234621": sensed, "EPSG:32601": "EPSG:32629"}
        swaps |= {
            "2023-06-25": f"{sensed[:4]}-{sensed[4:6]}-{sensed[6:8]}",
            "<ULX>300000": "<ULX>600000",
            "<ULY>7700040": "<ULY>4400040",
        }

        def ours(text: str, swaps: dict[str, str] = swaps) -> str:
            return re.sub("|".join(swaps), lambda found: swaps[found[0]], text)

        with zipfile.ZipFile(work / f"zips/{name}.zip", "w") as archive:
            for path in (path for path in template.rglob("*") if path.is_file()):
                archive.writestr(ours(f"{name}.SAFE/{path.relative_to(template)}"), ours(path.read_text("utf-8")))
            granule = ours(f"{name}.SAFE/GRANULE/{next(template.glob('GRANULE/*')).name}")
            for band, metres in _METRES.items():
                source = own.get(band) or (coarse if metres == 60 else own[bands.SWIR1])
                archive.write(source, f"{granule}/IMG_DATA/R{metres}m/T29SPD_{sensed}_{band}_{metres}m.jp2")
                archive.write(work / f"footprint{metres}.jp2", f"{granule}/QI_DATA/MSK_DETFOO_{band}.jp2")


def eurosat(data: Path, work: Path) -> None:
    from s2bt.records.eurosat import records_from_eurosat
    from s2bt.records.options import EuroSat

    for name in ("rgb", "ms"):
        with tarfile.open(data / f"eurosat/eurosat_{name}.tar.xz") as archive:
            archive.extractall(work / f"eurosat_{name}", filter="data")
        records_from_eurosat(work / name, EuroSat(str(work / f"eurosat_{name}"), splits=str(data / "eurosat")))


def small(data: Path, work: Path) -> None:
    usual.lay_out(data, work)


def delta(data: Path, work: Path) -> None:
    """Mahakam's tiles side by side, 10,000 pixels square, and a briefly trained mangrove model."""
    from s2bt.imagery.source import Hints
    from s2bt.segmentation.options import SEGMENTER_SCHEDULE, Segmenting
    from s2bt.segmentation.training import train_segmenter

    folder, random, pieces = data / "segmentation/mangrove-mahakam", np.random.default_rng(0), []
    for path in sorted(folder.rglob("*.tif")):
        with rasterio.open(path) as dataset:
            pieces.append(dataset.read())
            profile = {
                "crs": dataset.crs,
                "transform": dataset.transform,
                "count": 4,
                "dtype": "uint8",
                "photometric": "minisblack",
            }
    values = np.block([[pieces[n] for n in row] for row in random.integers(len(pieces), size=(20, 20))])
    with rasterio.open(
        work / "delta.tif", "w", height=10_000, width=10_000, tiled=True, compress="deflate", zlevel=1, **profile
    ) as dataset:
        dataset.write(values[:, :10_000, :10_000])
    schedule = dataclasses.replace(SEGMENTER_SCHEDULE, epochs=2)
    train_segmenter(folder, work / "mangrove", Segmenting("separable"), schedule, hints=Hints((*bands.RGB, bands.NIR)))


def _real_like(real: np.ndarray, sizes: list[int]) -> Iterator[np.ndarray]:
    """Random mixtures of real vectors with their near neighbours, so that clusters keep their shape."""
    random, scaled = np.random.default_rng(0), (real - real.mean(axis=0)) / (real.std(axis=0) + 1e-3)
    reduced = scaled @ np.linalg.svd(scaled[::10], full_matrices=False)[2][:16].T
    near = KDTree(reduced).query(reduced, 50)[1]
    for size in sizes:
        parts = near[random.integers(len(real), size=(size, 1)), random.integers(50, size=(size, 4))]
        shares = random.dirichlet([0.7] * 4, size).astype(np.float32)
        yield sum(real[parts[:, n]] * shares[:, n, None] for n in range(4)).astype(np.float16)  # type: ignore[union-attr]


def _vectors(work: Path, count: int) -> None:
    """An index grown a tile at a time, and beside it queries with their true neighbours."""
    from s2bt.inference.embed import embed

    if not (work / "real.npz").exists():
        embed([work / "eurosat_rgb"], work / "real.npz")
    sizes = [min(TILE_CHIPS, count - start) for start in range(0, count, TILE_CHIPS)]
    vectors, out = _real_like(np.load(work / "real.npz")["embeddings"], [QUERIES, *sizes]), work / f"index{count}"
    asked, random, blank = next(vectors), np.random.default_rng(0), jpeg(np.zeros((CHIP, CHIP, 3), np.uint8))
    with storage.output_folder(out, "index") as output:
        writer = Writer(output, empty_index(load_model(), bands.RGB, output))
        for number, found in enumerate(vectors):
            ids, centres = [f"{number}:{n}:0" for n in range(len(found))], random.uniform(0, 40, (len(found), 2))
            segment = Segment(ids, centres, found, np.zeros((len(found), 0)), {"jpegs": [blank] * len(found)})
            writer.add(
                segment,
                {"name": str(number), "date": str(np.datetime64("2024-01-01") + number), "stamp": str(number)},
                [],
            )
        writer.refresh()
    index = Index(out)
    queries = index.nearest.unit(asked.astype(np.float32))
    scores = np.hstack([queries @ index.nearest.unit(block).T for block in index.store.blocks(np.arange(count))])
    np.savez(out.with_suffix(".npz"), queries=queries, truth=np.argpartition(-scores, 10, axis=1)[:, :10])


def index100000(data: Path, work: Path) -> None:
    _vectors(work, 100_000)


def index1000000(data: Path, work: Path) -> None:
    _vectors(work, 1_000_000)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
