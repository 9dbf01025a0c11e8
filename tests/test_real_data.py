"""The product on real imagery. These need S2BT_DATA."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
import rasterio

from benchmarks import accuracy
from benchmarks.bands import SETS, land_cover
from s2bt.imagery.discover import find_sources, open_scene
from s2bt.imagery.scene import Scene
from s2bt.labels.hints import RegionHints
from s2bt.labels.regions import labels_of, regions_of
from s2bt.labels.table import read_table
from s2bt.models.folder import load_model
from s2bt.records.store import RecordSet

BANDS = "--bands=B02,B03,B04,B08"


@pytest.mark.parametrize(
    ("location", "rules"),
    [
        ("scenes/parana/sen2cor", [(10000, -1000)] * 4),
        ("scenes/parana/acolite", [(1, 0)]),
        ("scenes/reservoir-brazil-20m", [(10000, 0)]),
        ("scenes/eobrowser-aquileia", [(65535, 0)]),
        ("scenes/gee-export-spain", [(10000, 0)]),
        ("scenes/hartbeespoort-rgb", [(927.273, 0)] * 2),
        ("products/safe-l1c-n0510", [(10000, -1000)] * 2),
        ("products/safe-l1c-pre0400", [(10000, 0)] * 3),
        ("products/safe-l2a-n0211", [(10000, 0)]),
        ("products/earthsearch-33TWM", [(10000, 0)]),
    ],
)
def test_each_real_source_gets_its_true_scale_and_offset(data, location, rules):
    found = [Scene(source).describe()["radiometry"] for source in find_sources([data / location])]
    assert [(rule["scale"], rule["offset"]) for rule in found] == rules


def test_two_corrections_of_one_scene_agree(data):
    sen2cor, acolite = (
        open_scene(data / "scenes/parana" / name).read() for name in ("sen2cor/20230511.tif", "acolite/2023-05-11.tif")
    )
    assert abs(np.median(sen2cor["B08"] - acolite["B08"])) < 0.02


def test_products_without_pixels_are_refused_by_name(data, cli):
    for product in (data / "products/safe-metadata-only").glob("*.SAFE"):
        assert f"{product.name} has no band images" in cli("inspect", product, status=1).err


def test_real_items_give_their_bands_tiles_and_offsets(data):
    sources = {source.name: source for source in find_sources([data / "products/stac-items"])}
    assert {len(source.files) for source in sources.values()} == {13}
    expected = {
        "S2B_T24MUV_20250731T130245_L2A": ("24MUV", -1000),
        "S2B_24MUV_20250731_0_L2A": ("24MUV", 0),
        "S2A_33TWN_20220122_0_L2A": ("33TWN", 0),
        "S2B_MSIL2A_20200705T101559_N0500_R065_T32TMT_20230530T175912": ("32TMT", -1000),
        "S2B_MSIL2A_20240419T095549_R122_T47XML_20240419T123458": ("47XML", -1000),
        "S2B_MSIL2A_20190629T212529_R043_T06VVN_20201006T080531": ("06VVN", 0),
    }
    assert {name: (sources[name].facts.tile, sources[name].declared.offset) for name in expected} == expected


def test_the_older_cedillo_table(data):
    table = read_table(data / "cedillo/DATOS_12_04_23.csv")
    assert {str(region.date) for region in regions_of(table, RegionHints())} == {
        "2023-02-28",
        "2023-03-25",
        "2023-04-09",
    }
    assert (len(table.rows), sum(labels_of(table, RegionHints())[1])) == (92, 33)


def test_ibirite_labels_reach_97_percent_on_held_out_dates(data, cli):
    cli("rois", f"--labels={data}/ibirite/rois.csv", f"--scenes={data}/ibirite/scenes", BANDS, "--out=r")
    cli("train", "--records=r", "--out=m")
    assert (
        cli("evaluate", "--model=m", "--records=r", "--json").json["scores"]["held-out dates"]["model"]["accuracy"]
        >= 0.97
    )


def test_a_shore_finds_shores(data, cli):
    brazil = data / "scenes/reservoir-brazil-20m"
    pixels = open_scene(brazil).read()
    water = pixels["B03"] > pixels["B11"]
    cli("index", brazil, "--out=i", "--stride=64")
    left = next(column for column in range(0, 992, 32) if 0.3 < water[416:448, column : column + 32].mean() < 0.7)
    lon, lat = pixels.grid.window(416, left, 32, 32).centre
    for hit in cli("search", "--index=i", f"--lon={lon}", f"--lat={lat}", "--json").json:
        row, column = (int(part) // 2 for part in hit["id"].split(":")[1:])
        assert 0.03 < water[row : row + 32, column : column + 32].mean() < 0.97


def test_the_bundled_encoder_is_better_with_13_bands_and_far_better_than_untrained(data, cli):
    with tarfile.open(data / "eurosat/eurosat_ms.tar.xz") as archive:
        archive.extractall(filter="data")
    cli("eurosat", "--source=eurosat_ms", f"--splits={data}/eurosat", "--out=r")
    for path in Path("eurosat_ms").rglob("*.tif"):  # Unnamed bands, no metadata, and some of dark open water.
        with rasterio.open(path) as dataset:
            np.testing.assert_allclose(open_scene(path).read()["B8A"], dataset.read(13) / 10000, atol=1e-6)
    rgb, every = (land_cover(load_model(), RecordSet.open("r"), SETS[number]) for number in (0, -1))
    assert every["precision_at_10"] >= rgb["precision_at_10"]
    scores = cli("evaluate", "--records=r", "--json").json["scores"]["the val split"]
    assert scores["encoder"]["accuracy"] > scores["untrained encoder"]["accuracy"] + 0.1


def test_detect_on_real_mats(data, tmp_path):
    assert accuracy.ibirite(data, tmp_path)["detect"] >= 0.9


def test_detect_on_planted_mats(data, tmp_path):
    scores = accuracy.planted(data, tmp_path, draws=4)["detect"]
    assert scores["iou"] >= 0.93
    assert scores["area error"] <= 0.05


@pytest.mark.parametrize("pattern", ["parana/sen2cor/*", "reservoir-brazil-20m"])
def test_detect_on_water_with_no_mats(data, tmp_path, pattern):
    found = accuracy.false_hectares(sorted((data / "scenes").glob(pattern)), tmp_path)
    assert found["detect"] < found["NDVI > 0.40"] / 2
    assert found["least observed"] < 0.96
