import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from rasterio.warp import Resampling, calculate_default_transform, reproject
from scipy import ndimage

from s2bt.detection.cover import spread3
from s2bt.jobs.survey import detect
from s2bt.records.prepare import records_from_regions
from s2bt.training.classifier import train
from tests.makers import (
    CLOUD,
    FIVE,
    PLANTS,
    SAND,
    SCUM,
    UTM,
    WOOD,
    X0,
    box,
    disc,
    lake,
    north_up,
    pixel_box,
    read_csv,
    write_raster,
    write_sites,
)

LAKE = pixel_box(20, 20, 180, 180)


def survey(*images, sites=True, days_apart=5, **options):
    for number, image in enumerate(images):
        write_raster(f"scenes/{np.datetime64('2024-05-01') + days_apart * number}.tif", image, names=FIVE[: len(image)])
    return detect(["scenes"], "out", write_sites("sites.geojson", {"Alba": LAKE}) if sites else None, **options).rows


def cover_map(name="Alba_2024-05-01"):
    with rasterio.open(f"out/cover/{name}.tif") as dataset:
        assert (dataset.dtypes[0], dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"]) == ("float32", "COG")
        return dataset.read(1)


def mats():
    return json.loads(Path("out/mats.geojson").read_text())["features"]


def test_spread_is_a_maximum_filter():
    values = np.random.default_rng(0).random((17, 23))
    np.testing.assert_array_equal(spread3(values, times=2), ndimage.maximum_filter(values, 5, mode="nearest"))


def test_cover_hectares_range_and_polygons():
    truth = disc(70, 70, 12.3) + disc(130, 120, 3.4) + disc(60, 140, 2.2)
    (row,) = survey(lake((PLANTS, truth)))
    assert row["mat_ha"] == pytest.approx(truth.sum() / 100, rel=0.03)
    assert row["mat_ha_low"] < truth.sum() / 100 < row["mat_ha_high"] < 1.15 * row["mat_ha"]
    assert np.abs(cover_map() - truth[20:180, 20:180]).max() < 0.2
    largest = max(mats(), key=lambda mat: mat["properties"]["mat_ha"])
    assert len(mats()) == 3
    assert largest["properties"]["mat_ha"] == pytest.approx(np.pi * 12.3**2 / 100, rel=0.03)
    assert shapely.geometry.shape(largest["geometry"]).centroid.distance(pixel_box(69, 69, 71, 71).centroid) < 5e-5


def test_swir_tells_scum_and_four_bands_leave_it_empty():
    image = lake((PLANTS, box(40, 40, 60, 60)), (SCUM, box(100, 100, 130, 130)))
    assert survey(image)[0]["scum_ha"] == pytest.approx(9, rel=0.05)
    assert sorted(mat["properties"]["kind"] for mat in mats()) == ["plants", "scum"]
    assert survey(image[:4])[0]["mat_ha"] == pytest.approx(13, rel=0.05)
    assert read_csv("out/summary.csv")[0]["scum_ha"] == ""


def test_the_range_allows_that_a_dim_mat_is_a_thin_one():
    (row,) = survey(lake((PLANTS, 0.55 * box(50, 50, 100, 100))))
    assert row["mat_ha_low"] <= 0.55 * 25 <= row["mat_ha_high"]


def test_a_fully_covered_reservoir_is_found():
    assert survey(lake((PLANTS, box(20, 20, 180, 180))))[0]["mat_ha"] == pytest.approx(256, rel=0.03)


def test_a_mat_against_the_bank_counts_but_the_banks_own_fringe_does_not():
    fringe = box(20, 20, 180, 21) * 0.6
    assert survey(lake((WOOD, fringe), (PLANTS, box(20, 80, 40, 120))))[0]["mat_ha"] == pytest.approx(8, rel=0.03)


def test_change_is_judged_against_the_last_clear_view_and_drift_is_not_growth():
    stages = [
        disc(60, 60, 0),
        disc(60, 60, 10),
        disc(130, 120, 10),
        None,
        disc(100, 100, 15),
        disc(100, 100, 8),
        disc(60, 60, 0),
    ]
    rows = survey(*(lake((CLOUD, 1) if share is None else (PLANTS, share)) for share in stages))
    assert [row.get("change") for row in rows] == [None, "new", "stable", None, "growing", "shrinking", "gone"]
    assert rows[4]["compared_with"] == rows[2]["date"]
    clouded = read_csv("out/summary.csv")[3]
    assert (clouded["status"], clouded["mat_ha"], clouded["observed_share"]) == ("not observed", "", "0.0")
    assert np.isnan(cover_map("Alba_2024-05-16")).all()


def test_a_mat_under_a_cloud_has_not_shrunk():
    both = (PLANTS, disc(50, 50, 10) + disc(150, 150, 10))
    before, after = survey(lake(both), lake(both, (CLOUD, box(0, 0, 80, 200))))
    assert (after["status"], after["change"]) == ("partly observed", "stable")
    assert after["mat_ha"] == pytest.approx(before["mat_ha"] / 2, rel=0.03)
    assert after["mat_ha_high"] >= before["mat_ha"]


def test_a_bank_or_bar_that_greens_is_no_mat_until_it_is_water_again():
    ground = box(20, 20, 180, 35) + box(100, 100, 115, 130)
    rows = survey(
        lake(), lake((SAND, ground)), lake((PLANTS, ground + box(40, 120, 60, 140))), lake(), lake((PLANTS, ground))
    )
    assert [row["mat_ha"] for row in rows] == pytest.approx([0, 0, 4, 0, 28.5], rel=0.03)


def test_a_patch_that_never_moves_becomes_an_island():
    rows = survey(
        *(lake((WOOD, disc(60, 60, 10)), (PLANTS, disc(140, 40 + 30 * step, 6))) for step in range(4)), days_apart=30
    )
    assert rows[-1]["mat_ha"] == pytest.approx(np.pi * 0.36, rel=0.05)
    assert (rows[-1]["change"], round(rows[-1]["uncertain_ha"])) == ("stable", 3)


def test_with_no_outline_the_water_is_that_of_all_dates():
    rows = survey(
        lake((PLANTS, box(20, 20, 180, 100)), (WOOD, disc(140, 140, 8))), lake((WOOD, disc(140, 140, 8))), sites=False
    )
    assert [row["mat_ha"] for row in rows] == pytest.approx([128, 0], rel=0.03)


def test_from_one_scene_what_may_be_the_bank_is_uncertain():
    bay = box(20, 20, 180, 180) - box(20, 20, 60, 95) - box(20, 105, 60, 180)
    (row,) = survey(lake((WOOD, 1 - bay), (PLANTS, box(35, 95, 50, 105) + box(120, 90, 140, 110))), sites=False)
    assert (row["mat_ha"], row["uncertain_ha"]) == pytest.approx((4, 1.5), rel=0.1)
    assert row["mat_ha_low"] == 0
    assert {mat["properties"]["status"] for mat in mats()} == {"mat or island", "uncertain"}


def warped(image, transform, crs):
    to, width, height = calculate_default_transform(
        UTM, crs, image.shape[2], image.shape[1], *rasterio.transform.array_bounds(*image.shape[1:], transform)
    )
    return reproject(
        image,
        np.zeros((5, height, width), "uint16"),
        transform,
        src_crs=UTM,
        dst_transform=to,
        dst_crs=crs,
        resampling=Resampling.nearest,
    )


@pytest.mark.parametrize("crs", ["EPSG:3857", "EPSG:4326"])
def test_hectares_are_ground_hectares_in_any_crs(crs):
    write_raster("2024-05-01.tif", *warped(lake((PLANTS, disc(100, 100, 40))), north_up(), crs), crs, FIVE)
    assert detect(["2024-05-01.tif"], "out", write_sites("s.geojson", {"Alba": LAKE})).rows[0][
        "mat_ha"
    ] == pytest.approx(16 * np.pi, rel=0.02)


@pytest.mark.parametrize("sites", [True, False])
def test_a_site_across_tiles_zones_and_repeated_products_counts_once(sites):
    image = lake((PLANTS, disc(100, 100, 30)))
    write_raster("scenes/a_20240501.tif", image[..., :140], names=FIVE)
    write_raster("scenes/again_20240501.tif", image[..., :140], names=FIVE)
    write_raster(
        "scenes/b_20240501.tif", *warped(image[..., 80:], north_up(x=X0 + 800), "EPSG:32630"), "EPSG:32630", FIVE
    )
    rows = detect(["scenes"], "out", write_sites("s.geojson", {"Alba": LAKE}) if sites else None).rows
    assert sum(row["mat_ha"] for row in rows) == pytest.approx(9 * np.pi, rel=0.03)
    assert sum(row["water_ha"] for row in rows) == pytest.approx(256, rel=0.03)
    assert {row["observed_share"] for row in rows} == {1}


@pytest.mark.parametrize("outlined", [True, False])
def test_results_do_not_depend_on_block_size(valley, outlined):
    scenes = sorted(valley.scenes.iterdir())[4:7]
    small, large = (
        detect(scenes, f"out{block}", valley.sites if outlined else None, block=block) for block in (68, 1024)
    )
    assert small.rows == large.rows
    assert Path("out68/mats.geojson").read_text() == Path("out1024/mats.geojson").read_text()


def test_a_classifier_rejects_the_mats_that_its_labels_call_false(tiny):
    image = write_raster(
        "taught/2024-04-01.tif", lake((PLANTS, box(30, 30, 170, 90)), (SCUM, box(30, 110, 170, 170))), names=FIVE
    )
    rows = [
        f'"{pixel_box(top, left, top + 15, left + 15)}",{int(left < 100)}'
        for top in range(35, 150, 20)
        for left in (35, 65, 115, 145)
    ]
    Path("labels.csv").write_text("wkt,label\n" + "\n".join(rows))
    train(records_from_regions("labels.csv", "records", [image]).folder, "model", tiny)
    (row,) = survey(lake((PLANTS, box(40, 40, 60, 60)), (SCUM, box(100, 100, 130, 130))), model="model")
    assert row["mat_ha"] == pytest.approx(4, rel=0.03)
    assert "classifier-" in row["model"]
    assert [mat["properties"]["score"] > 0.5 for mat in mats()] == [True]


def test_site_names_stay_text_in_files_cells_and_pages():
    names = ["=1+1", "../<script>alert(1)</script>", "Río/Alba", "río:alba"]
    detect(
        [write_raster("2024-05-01.tif", lake(), names=FIVE)],
        "out",
        write_sites("s.geojson", dict.fromkeys(names, LAKE)),
    )
    assert [row["site"] for row in read_csv("out/summary.csv")] == ["'=1+1", *names[1:]]
    assert len({path.name.lower() for path in Path("out/cover").glob("*.tif")}) == 4
    assert "<script" not in Path("out/report.html").read_text()


def test_a_bad_scene_is_reported_and_the_rest_are_measured(cli):
    survey(lake(), lake())
    bad = Path("scenes/2024-05-06.tif")
    bad.write_bytes(bad.read_bytes()[:100_000])
    result = cli("detect", "scenes", "--sites=sites.geojson", "--out=out", "--json", status=3)
    assert [row["status"] for row in result.json["rows"]] == ["observed", "failed"]
    assert bad.name in result.err
    assert bad.name in Path("out/report.html").read_text()


def test_a_site_in_no_scene_is_not_observed():
    sites = write_sites("s.geojson", {"Alba": LAKE, "Far": pixel_box(900, 900, 950, 950)})
    rows = detect([write_raster("2024-05-01.tif", lake(), names=FIVE)], "out", sites).rows
    assert [(row["status"], row.get("mat_ha")) for row in rows] == [("observed", 0), ("not observed", None)]
    assert "No scene covers this site" in Path("out/report.html").read_text()


def test_refusals_leave_nothing(cli):
    write_raster("rgb.tif", lake()[:3], names=FIVE[:3])
    assert "needs B08" in cli("detect", "rgb.tif", "--out=out", status=1).err
    swapped = write_sites("s.geojson", {"Alba": shapely.transform(LAKE, lambda points: points[:, ::-1])})
    assert (
        "swapped"
        in cli("detect", write_raster("s.tif", lake(), names=FIVE), f"--sites={swapped}", "--out=out", status=1).err
    )
    assert not Path("out").exists()


def test_the_demo_measures_its_simulation(cli, valley):
    rows = cli("demo", "--out=demo", "--json").json["rows"]
    for row in (row for row in rows if row["status"] == "observed"):
        assert row["mat_ha"] == pytest.approx(valley.hectares[row["site"], row["date"]], rel=0.05, abs=0.05)
    page = Path("demo/report.html").read_text()
    assert page.index("Mill Lake") < page.index("Long Water") < page.index("South Pond")
    assert page.count("data:image/jpeg") == 6
    assert json.loads(next(Path("demo/map").glob("*.geojson")).read_text())["features"]
