"""One scene, written in every form, must give the same reflectance."""

import datetime as dt
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st

from s2bt.errors import S2btError
from s2bt.imagery import names
from s2bt.imagery.chips import Cutter, cut_regions
from s2bt.imagery.clouds import Sky
from s2bt.imagery.discover import find_sources, open_scene
from s2bt.imagery.source import Hints
from s2bt.inference.classify import Scorer
from tests.makers import (
    CLOUD,
    FIVE,
    METRES,
    ORDER,
    PLANTS,
    SAND,
    box,
    disc,
    lake,
    north_up,
    pixel_box,
    write_raster,
    write_safe,
    zipped,
)

DAY = dt.date(2023, 4, 9)
L1C = "S2C_MSIL1C_20230409T112119_N0511_R037_T29SPD_20230409T124600"
L2A = "S2B_MSIL2A_20230409T112119_N0509_R037_T29SPD_20230409T124600"


def coarse(values, band):
    step = METRES[band] // 10
    return values.reshape(len(values) // step, step, -1, step).mean(axis=(1, 3)).round().astype("uint16")


def fine(values):
    return np.kron(values, np.ones((120 // len(values),) * 2, "uint16"))


def stack(numbers, order=ORDER):
    return np.stack([fine(numbers[band]) for band in order])


@pytest.fixture(scope="module", params=["simulated", "real"])
def numbers(request):
    if request.param == "real":
        with rasterio.open(
            request.getfixturevalue("data") / "scenes/gee-export-spain/Spain_7370579_S2Hand.tif"
        ) as real:
            layers = real.read()[:, 200:320, 200:320]
    else:
        layers = (
            lake((PLANTS, disc(60, 60, 15, 120)), size=120)[[0, 0, 1, 2, 2, 3, 3, 3, 3, 3, 4, 4, 4]]
            + np.arange(13)[:, None, None]
        )
        layers[10] = 12
    return {band: coarse(layer, band) for band, layer in zip(ORDER, layers, strict=True)}


def band_files(numbers, pattern, convert=lambda values: values, spell=str, **options):
    for band, values in numbers.items():
        write_raster(Path("in") / pattern.format(spell(band)), convert(values), north_up(METRES[band]), **options)
    return "in"


def aws_tile(numbers):
    folder = band_files(numbers, "tiles/29/S/PD/2023/4/9/0/{}.jp2", lambda values: values + 1000, driver="JP2OpenJPEG")
    tile = "<t><TILE_ID>S2B_OPER_MSI_L1C_TL_X_20230410T010101_A1_T29SPD_N05.09</TILE_ID></t>"
    Path(folder, "tiles/29/S/PD/2023/4/9/0/metadata.xml").write_text(tile)
    return folder


def stac_item(numbers, shift):
    band_files(numbers, "{}.tif", lambda values: values + shift)
    assets = {f"{b}_{METRES[b]}m": {"href": f"{b}.tif", "raster:scale": 0.0001, "raster:offset": -0.1} for b in numbers}
    Path("in/item.json").write_text(
        json.dumps({"id": "x", "assets": assets, "properties": {"datetime": "2023-04-09T11:30:00Z"}})
    )
    return "in/item.json"


def scale_tagged(numbers):
    with rasterio.open(write_raster("s_2023-04-09.tif", stack(numbers) + 1000, names=ORDER), "r+") as dataset:
        dataset.scales, dataset.offsets = [0.0001] * 13, [-0.1] * 13
    return "s_2023-04-09.tif"


def to_65535(values):
    return np.rint(values * 6.5535).astype("uint16")


EUROSAT = [*ORDER[:8], *ORDER[9:], "B8A"]
FORMS = {
    "L1C SAFE": lambda n: write_safe(".", L1C, n),
    "L1C zip, old baseline": lambda n: zipped(write_safe(".", L1C.replace("N0511", "N0209"), n, offset=0)),
    "L2A SAFE": lambda n: write_safe(
        ".", L2A, {b: v for b, v in n.items() if b != "B10"} | {"SCL": np.full((60, 60), 4, "uint8")}
    ),
    "its metadata file": lambda n: write_safe(".", L1C, n) / "MTD_MSIL1C.xml",
    "AWS tile": aws_tile,
    "band files": lambda n: band_files(n, "{}_20230409.TIF", spell=lambda band: band.replace("B0", "B").lower()),
    "band files with the offset": lambda n: band_files(n, "2023-04-09/{}.tif", lambda values: values + 1000),
    "Browser": lambda n: band_files(n, "2023-04-09-00_00_2023-04-09-23_59_Sentinel-2_L2A_{}_(Raw).tiff", to_65535),
    "Browser, renamed": lambda n: band_files(n, "lake 2023-04-09 {}.tif", to_65535),
    "Earth Engine": lambda n: write_raster(
        "s_20230409.tif", stack(n).astype("int16"), names=[b.replace("B0", "B") for b in ORDER]
    ),
    "float": lambda n: write_raster(
        "s.tif", stack(n).astype("float32") / 10000, names=ORDER, tags={"DATE": "2023-04-09"}
    ),
    "scale tags": scale_tagged,
    "unnamed": lambda n: write_raster("2023_04_09.tif", stack(n)),
    "unnamed, B8A last, with the offset": lambda n: write_raster("20230409.tif", stack(n, EUROSAT) + 1000),
    "STAC item": lambda n: stac_item(n, 1000),
    "STAC item, offset already removed": lambda n: stac_item(n, 0),
}


@pytest.fixture(scope="module")
def scorer(classifier):
    return Scorer(classifier)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_reflectance_and_scores(form, numbers, scorer):
    scene = open_scene(FORMS[form](numbers))
    pixels = scene.read()
    assert scene.date == DAY
    assert len(scene.bands) >= 12
    np.testing.assert_allclose(pixels.values, stack(numbers, scene.bands) / 10000, atol=1e-5)
    plain = open_scene(write_raster("reference/plain.tif", stack(numbers), names=ORDER))
    np.testing.assert_allclose(scorer.map(scene).scores, scorer.map(plain).scores, atol=0.02)


def test_a_cog_url_opens_and_its_signature_stays_out_of_sight(server, cli):
    write_raster(server.folder / "s_20230409.tif", lake(), names=FIVE, driver="COG")
    server.set(token="sig=SECRET")
    found = cli("inspect", f"{server.url}/s_20230409.tif?sig=SECRET", "--json")
    assert found.json["median_reflectance"]["B08"] == pytest.approx(0.02, abs=0.002)
    refused = cli("inspect", f"{server.url}/missing.tif?sig=SECRET", status=1)
    assert "missing.tif" in refused.err
    assert "SECRET" not in found.out + found.err + refused.err


def test_8_bit_rgb_with_alpha():
    values = np.stack([np.full((8, 8), value, "uint8") for value in (255, 51, 0, 255)])
    values[3, 0] = 0
    pixels = open_scene(write_raster("s.tif", values)).read()
    assert [float(pixels[band][1, 0]) for band in ("B04", "B03", "B02")] == pytest.approx([0.275, 0.055, 0])
    assert pixels.valid.sum() == 56


def test_several_dates_in_one_folder_are_several_scenes():
    for day in ("20230409", "20230419"):
        band_files({"B04": np.ones((6, 6), "uint16"), "B11": np.ones((3, 3), "uint16")}, f"T29SPD_{day}_{{}}.tif")
    assert [(str(s.facts.date), len(s.files)) for s in find_sources(["in"])] == [("2023-04-09", 2), ("2023-04-19", 2)]
    assert len(find_sources(Path("in").iterdir())) == 2


def test_nodata_is_masked_before_the_offset_and_negative_reflectance_is_kept():
    values = lake(size=60) + 1000
    values[:, :5], values[3, 10, 10], values[3, 30, 30] = 0, 65535, 950
    pixels = open_scene(write_raster("s.tif", values, names=FIVE)).read()
    assert (~pixels.valid).sum() == 5 * 60 + 1
    assert pixels["B08"][30, 30] == pytest.approx(-0.005)
    assert not pixels.values[:, :5].any()


@pytest.mark.parametrize("metres", [4, 20, 33])
def test_resampling_never_blends_nodata_into_the_edge(metres):
    values = (300 * (disc(40, 40, 30, 80) > 0)).astype("uint16")
    scene = open_scene(write_raster("B04.tif", values, north_up(metres)))
    pixels = scene.read(scene.grid.metric().padded(3))
    np.testing.assert_allclose(pixels["B04"][pixels.valid], 0.03, atol=1e-6)
    assert pixels.valid.sum() * 100 == pytest.approx((values > 0).sum() * metres**2, rel=0.03)


@pytest.mark.parametrize("removed", [False, True])
def test_ringing_in_overviews_is_not_taken_for_dark_pixels(removed):
    shores = np.random.default_rng(0).random((150, 150)) < 0.5
    values = np.kron(np.where(shores, 50, 5000), np.ones((12, 12))).astype("uint16")
    safe = write_safe(".", L2A, {"B08": values}, resolutions=5)
    if removed:
        write_raster(next(safe.rglob("*.jp2")), values, driver="JP2OpenJPEG", resolutions=5)
    assert open_scene(safe).radiometry.offset == (0 if removed else -1000)


def test_what_the_pixels_cannot_settle_names_the_flag(cli):
    desert = write_raster("desert.tif", lake((SAND, 1)) + 600, names=FIVE)
    assert "--offset=-1000" in cli("inspect", desert, status=1).err
    assert cli("inspect", desert, "--offset=0", "--json").json["median_reflectance"]["B04"] == pytest.approx(
        0.24, abs=1e-3
    )
    four = write_raster("four.tif", lake()[[3, 2, 1, 0]])
    assert "--bands=" in cli("inspect", four, status=1).err
    assert cli("inspect", four, "--bands=nir,B4,b03,-", "--json").json["bands"] == ["B03", "B04", "B08"]
    assert "--scale" in cli("inspect", write_raster("pct.tif", lake() / 100, names=FIVE), status=1).err


def test_damaged_files_are_refused_by_name(cli):
    safe = write_safe(".", L1C, {"B04": lake()[2]})
    archive = zipped(safe)
    archive.write_bytes(archive.read_bytes()[:-200])
    assert f"{archive.name} is truncated" in cli("inspect", archive, status=1).err
    (band,) = safe.rglob("*.jp2")
    band.write_bytes(band.read_bytes()[:3000])
    assert band.name in cli("inspect", safe, status=1).err
    with (
        zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=3) as bomb,
        bomb.open("B04.jp2", "w") as member,
    ):
        for _ in range(300):
            member.write(bytes(1 << 20))
    assert "past the limits" in cli("inspect", "bomb.zip", status=1).err
    Path("fake.tif").write_text('<VRTDataset rasterXSize="1" rasterYSize="1"><VRTRasterBand/></VRTDataset>')
    assert "Cannot read" in cli("inspect", "fake.tif", status=1).err


def test_a_product_with_broken_xml_does_not_hide_its_neighbours(cli):
    write_safe("in", L2A, {"B04": lake()[2]})
    (write_safe("in", L1C, {"B04": lake()[2]}) / "MTD_MSIL1C.xml").write_text("<p>")
    result = cli("inspect", "in", "--json", status=1)
    assert [scene["name"] for scene in result.json] == [L2A]
    assert f"{L1C}.SAFE/mtd_msil1c.xml is damaged" in result.err


def test_inspect_does_not_import_tensorflow():
    script = "import sys, atexit; atexit.register(lambda: print('tensorflow' in sys.modules)); import s2bt.__main__"
    result = subprocess.run(
        [sys.executable, "-c", script, "inspect", write_raster("s.tif", lake(), names=FIVE)],
        capture_output=True,
        text=True,
    )
    assert "(value + 0) / 10000" in result.stdout
    assert result.stdout.split()[-1] == "False"


def test_clouds_and_shadows_from_the_pixels():
    cloud, shadow = disc(120, 130, 25), disc(80, 95, 22)
    values = (lake((CLOUD, cloud), (CLOUD, box(170, 40, 173, 50))) * (1 - 0.6 * shadow)).astype("uint16")
    scene = open_scene(write_raster("s_20230409.tif", values, names=FIVE))
    observed = Sky(scene, scene.grid).observed(scene.read())
    assert not observed[cloud > 0.5].any()
    assert observed[shadow > 0.5].mean() < 0.05
    assert observed[160:].all()  # A white barge is no cloud.


def test_scl_hides_cloud_and_shadow_but_no_land_class():
    scl = np.arange(12, dtype="uint16").repeat(5)[None].repeat(60, 0)
    scene = open_scene(write_raster("s.tif", np.vstack([lake(size=60), scl[None]]), names=[*FIVE, "SCL"]))
    assert np.flatnonzero(Sky(scene, scene.grid).observed(scene.read())[0, ::5]).tolist() == [2, 4, 5, 6, 7]


def test_windows_align_across_resolutions_and_past_the_edges():
    random = np.random.default_rng(0)
    numbers = {band: random.integers(1, 700, (1200 // METRES[band],) * 2, "uint16") for band in ("B01", "B04", "B11")}
    scene = open_scene(band_files(numbers, "{}.tif"))
    whole = np.pad(stack(numbers, scene.bands) / 10000, ((0, 0), (50, 100), (50, 100)))
    for row, column, height, width in random.integers([-50, -50, 1, 1], [140, 140, 60, 60], (60, 4)):
        found = scene.read(scene.grid.window(row, column, height, width)).values
        np.testing.assert_allclose(found, whole[:, row + 50 :, column + 50 :][:, :height, :width], atol=1e-6)


@pytest.mark.parametrize(("height", "width", "stride"), [(40, 64, 64), (65, 200, 64), (130, 1100, 32)])
def test_chips_cover_the_scene_and_hold_its_pixels(height, width, stride):
    values = np.random.default_rng(0).integers(1, 700, (1, height, width), "uint16")
    scene, covered = open_scene(write_raster("B04.tif", values)), np.zeros((height, width), bool)
    for block in Cutter(scene, scene.bands, stride):
        for chip, (row, column) in zip(block.values, block.corners, strict=True):
            expected = values[0, row : row + 64, column : column + 64] / 10000
            np.testing.assert_allclose(chip[: len(expected), :, 0], expected, atol=1e-6)
            covered[row : row + 64, column : column + 64] = True
    assert covered.all()


@pytest.mark.skipif(sys.platform != "linux", reason="counts bytes read through /proc")
def test_cutting_regions_reads_each_jpeg_2000_block_at_most_once():
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    random = np.random.default_rng(0)
    safe = write_safe(
        ".", L2A, {"B04": random.integers(1, 3000, (2048, 2048), "uint16")}, blockxsize=512, blockysize=512
    )
    scene = open_scene(safe, Hints(offset=-1000))
    regions = [pixel_box(row, column, row + 9, column + 9) for row, column in random.integers(0, 2030, (140, 2))]
    before = bytes_read()
    cut_regions(scene, regions, ["B04"])
    # Region by region, this would be over ten times the file.
    assert bytes_read() - before < 1.3 * next(safe.rglob("*.jp2")).stat().st_size


@settings(derandomize=True, max_examples=60, database=None)
@given(
    st.dates(dt.date(2015, 1, 1), dt.date(2040, 1, 1)),
    st.sampled_from(["%Y%m%d", "%Y-%m-%d", "%Y_%m_%d", "%Y%m%dT101010"]),
    st.sampled_from(ORDER),
    st.booleans(),
)
def test_names_give_their_band_and_date(date, spelling, band, short):
    stem = f"lake_{date:{spelling}}_{band.replace('B0', 'b') if short else band}_20m"
    assert names.split_band(stem)[0] == band
    assert names.facts_in([stem]).date == date


def test_a_day_first_name_is_a_date_only_when_it_cannot_be_month_first():
    assert names.facts_in(["lake_25-03-2023"]).date == dt.date(2023, 3, 25)
    assert names.facts_in(["lake_04-03-2023"]).date is None


def test_an_image_with_no_crs_cannot_be_mapped():
    with pytest.raises(S2btError, match="no CRS"):
        _ = open_scene(write_raster("s.tif", lake(), crs=None, names=FIVE)).grid
