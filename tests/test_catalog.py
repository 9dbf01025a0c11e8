import datetime as dt
import json
from pathlib import Path

import numpy as np
import pytest

from s2bt.errors import S2btError
from s2bt.imagery import access
from s2bt.imagery.catalog import Catalog
from s2bt.imagery.scene import Scene
from s2bt.records.store import RecordSet
from tests.makers import PLANTS, box, disc, lake, north_up, pixel_box, read_csv, serve_item, write_sites

AREA = pixel_box(20, 20, 180, 180)


def search(server):
    return Catalog(server.url).search(AREA, dt.date(2024, 1, 1), dt.date(2024, 12, 31))


def test_pages_are_followed_and_a_datatake_counts_once(server):
    items = [serve_item(server, f"2024-05-0{day}", lake(size=50)) for day in (3, 1, 2)]
    items += [serve_item(server, f"2024-05-0{day}", lake(size=50), collection="sentinel-2-l2a") for day in (1, 4)]
    items += [serve_item(server, "2024-05-02", lake(size=50), baseline="05.00")]
    server.set(items=items)
    assert [source.name for source in search(server)] == [items[i]["id"] for i in (1, 2, 0, 4)]


def test_an_empty_reply_and_passing_faults(server, monkeypatch):
    monkeypatch.setattr(access, "TIMEOUT_S", 0.3)
    assert search(server) == []
    server.set(items=[serve_item(server, "2024-05-01", lake(size=50))], faults=[429, "hang", 503])
    assert len(search(server)) == 1


@pytest.mark.parametrize("faults", [[500] * 9, ["not json"], [400]])
def test_a_broken_catalogue_is_named(server, faults):
    server.set(faults=faults)
    with pytest.raises(S2btError, match=f"The catalogue {server.url} failed"):
        search(server)


def test_an_expired_token_is_renewed_and_windows_are_cached(server, monkeypatch):
    monkeypatch.setenv("PC_SDK_SAS_URL", f"{server.url}/token")
    server.set(items=[serve_item(server, f"2024-05-0{day}", lake()) for day in (1, 2)], token="sig=one")
    first, second = search(server)
    np.testing.assert_allclose(Scene(first).read().values, lake() / 10000, atol=1e-6)
    server.set(token="sig=two")
    np.testing.assert_allclose(Scene(second).read().values, lake() / 10000, atol=1e-6)
    assert len(list(Path(".cache/windows").iterdir())) >= 10
    scene = Scene(second)
    scene.close()
    monkeypatch.setattr(access.Access, "gdal_path", lambda *_: "unreachable")
    np.testing.assert_allclose(scene.read().values, lake() / 10000, atol=1e-6)


def test_s3_links_ask_for_keys_before_any_request(monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY", raising=False)
    with pytest.raises(S2btError, match="AWS_ACCESS_KEY_ID"):
        access.Access().gdal_path("s3://eodata/x.jp2")
    assert access.gdal_options("s3://eodata/x.jp2")["AWS_S3_ENDPOINT"] == "eodata.dataspace.copernicus.eu"


def test_a_malformed_item_is_one_bad_scene(server):
    items = [serve_item(server, f"2024-05-0{day}", lake(size=50)) for day in (1, 2)]
    server.set(items=[items[0] | {"assets": None}, items[1]])
    bad, good = search(server)
    assert Scene(good).date == dt.date(2024, 5, 2)
    with pytest.raises(S2btError, match="malformed"):
        Scene(bad)


def test_a_server_cannot_point_at_local_files(server):
    item = serve_item(server, "2024-05-01", lake(size=50))
    item["assets"]["red"]["href"] = (server.folder / "state.json").as_uri()
    server.set(items=[item])
    assert [band for band, _ in search(server)[0].files] == ["B02", "B03", "B08", "B11"]


def test_one_command_turns_the_real_cedillo_table_into_records(server, data, cli):
    """The products are simulated, and reprocessed: only their tile and sensing time match the table's."""
    table = data / "cedillo/DATOS_27_05_23.csv"
    template = json.loads(next((data / "products/stac-items/earthsearch").glob("sentinel-2-c1*")).read_text())
    rows, items = read_csv(table), []
    products = sorted({row["NOMBRE_FICHERO"][11:26] for row in rows})
    for number, stamp in enumerate(products, start=1):
        day, values = str(dt.date.fromisoformat(stamp[:8])), np.full((5, 700, 2800), 100 * number, "uint16")
        place = {"transform": north_up(20, 620_000, 4_400_000), "template": template, "baseline": "05.10"}
        items += [serve_item(server, day, values, time=stamp[9:], **place)]
        items += [
            serve_item(
                server,
                day,
                values[:, ::10, ::10] * 0 + 9,
                "29SPC",
                time=stamp[9:],
                **place | {"transform": north_up(200, 620_000, 4_400_000)},
            )
        ]
    server.set(items=items)
    cli("rois", f"--labels={table}", f"--catalog={server.url}", "--out=records")
    (batch,) = RecordSet.open("records").batches("train", 200)
    assert (len(batch["label"]), batch["label"].sum()) == (140, 57)
    for name, chip in zip(batch["id"], batch["chip"], strict=True):
        product = rows[int(name.split()[1]) - 2]["NOMBRE_FICHERO"][11:26]
        assert chip[32, 32, 2] == pytest.approx(0.01 * (1 + products.index(product)))


def watch(cli, server, out="out", status=0, sites="sites.geojson"):
    cli("monitor", f"--sites={sites}", "--since=2024-05-01", f"--catalog={server.url}", f"--out={out}", status=status)
    return read_csv(f"{out}/summary.csv")


@pytest.fixture
def season(server):
    write_sites("sites.geojson", {"Alba": AREA})
    return [
        serve_item(server, f"2024-05-{10 + day}", lake((PLANTS, disc(100, 100, radius))))
        for day, radius in enumerate((0, 10, 20, 10))
    ]


def test_monitor_reads_only_new_scenes_and_equals_one_long_run(server, season, cli):
    server.set(items=season[:2])
    assert [row["change"] for row in watch(cli, server)] == ["", "new"]
    server.set(items=season)
    weekly = watch(cli, server)
    assert not [path for path, _ in server.requests() if season[0]["id"] in path or season[1]["id"] in path]
    assert [row["change"] for row in weekly] == ["", "new", "growing", "shrinking"]
    assert (weekly[2]["scenes"], weekly[2]["offsets"]) == (season[2]["id"], "-1000")
    assert weekly == watch(cli, server, "at-once")
    assert Path("out/mats.geojson").read_text() == Path("at-once/mats.geojson").read_text()
    server.set()
    assert watch(cli, server) == weekly
    assert {path for path, _ in server.requests()} == {"/search"}
    assert Path("out/report.html").read_text().count("<img") == 2


def test_a_late_scene_takes_its_place_in_the_history(server, season, cli):
    server.set(items=[season[0], *season[2:]])
    watch(cli, server)
    server.set(items=season)
    assert watch(cli, server) == watch(cli, server, "at-once")


def test_a_bad_scene_spares_the_other_sites_and_is_tried_again(server, season, cli):
    write_sites("sites.geojson", {"Alba": AREA, "Brava": pixel_box(20, 1020, 180, 1180)})
    far = serve_item(server, "2024-05-11", lake((PLANTS, box(50, 50, 70, 70))), "29SQD", transform=north_up(x=630_040))
    good = far["assets"]["red"]["href"]
    far["assets"]["red"]["href"] = good + ".missing.tif"
    server.set(items=[*season[:2], far])
    assert [(row["site"], row["status"]) for row in watch(cli, server, status=3)] == [("Alba", "observed")] * 2 + [
        ("Brava", "failed")
    ]
    assert far["id"] in Path("out/report.html").read_text()
    far["assets"]["red"]["href"] = good
    server.set()
    assert float(watch(cli, server)[-1]["mat_ha"]) == pytest.approx(4, rel=0.03)


def test_history_survives_a_dead_catalogue_and_a_changed_outline(server, season, cli):
    server.set(items=season[:2])
    before = watch(cli, server)
    server.set(faults=[500] * 9)
    assert watch(cli, server, status=1) == before
    assert (
        watch(cli, server, status=1, sites=write_sites("moved.geojson", {"Alba": pixel_box(20, 20, 100, 100)}))
        == before
    )


def test_monitor_downloads_only_the_sites_windows(server, cli):
    values = np.tile(lake(), (1, 16, 16))
    server.set(items=[serve_item(server, "2024-05-10", values)])
    write_sites("sites.geojson", {"Alba": AREA})
    assert watch(cli, server)[0]["mat_ha"] == "0.0"
    assert sum(size for _, size in server.requests()) < 0.1 * sum(
        file.stat().st_size for file in server.folder.rglob("*.tif")
    )
