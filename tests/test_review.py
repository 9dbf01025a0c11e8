import contextlib
import io
import json
import math
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import requests
import shapely
from PIL import Image

from s2bt.errors import S2btError
from s2bt.labels import verdicts
from s2bt.labels.verdicts import Verdict, Verdicts
from s2bt.models.folder import load_segmenter
from s2bt.records.store import RecordSet
from s2bt.retrieval.build import build_index
from s2bt.review import server
from s2bt.review.server import open_review
from tests.makers import FIVE, PLANTS, QUICK, box, lake, pixel_box, read_csv, write_raster, write_sites

MATS = {"2024-05-01": (40, 40, 88, 96), "2024-06-01": (104, 96, 160, 152), "2024-07-01": (48, 112, 96, 168)}
NAME = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def lakes(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lakes")
    for day, place in MATS.items():
        write_raster(folder / f"scenes/{NAME} {day}.tif", lake((PLANTS, box(*place))), names=FIVE)
    build_index([folder / "scenes"], folder / "index", tiny)
    return folder


def point(row, column):
    return pixel_box(row, column, row + 1, column + 1).centroid


def on_mat(card):
    outline = shapely.geometry.shape(card["outline"])
    return outline.intersection(pixel_box(*MATS[card["date"]])).area > 0.5 * outline.area


@contextlib.contextmanager
def running(*flags):
    command = [sys.executable, "-m", "s2bt", "review", "--port=0", *map(str, flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[1]
        finally:
            process.kill()


def ask(url, action, **fields):
    return requests.post(f"{url}api/{action}", json={"client": "ana"} | fields, timeout=60)


def teach(regions):
    for day, (top, left, *_) in MATS.items():
        for place, answer in ((point(top + 20, left + 20), "yes"), (point(170, 30), "no"), (point(5, 100), "no")):
            regions.answer("ana", regions.pick(place, day), answer)


def test_a_click_finds_mats_of_other_dates_and_answers_steer(lakes):
    regions = open_review(lakes / "index", "out").regions
    example = regions.pick(point(60, 60), "2024-05-01")
    cards = regions.cards(regions.like(example, 4))
    assert all(map(on_mat, cards))
    assert {card["date"] for card in cards} == set(MATS)
    edge = regions.pick(pixel_box(0, 40, 32, 56), "2024-05-01")  # Part wood and part water.

    def greenness():
        return np.mean([regions.pool.spectrum(regions.spot(item))[3] for item in regions.like(edge)[1:]])

    def judge(wood, water):
        for place, answer in ((point(5, 150), wood), (point(170, 100), water)):
            regions.answer("ana", regions.pick(place, "2024-06-01"), answer)
        return greenness()

    assert judge("yes", "no") > judge("no", "yes")
    with pytest.raises(S2btError, match="Nothing is indexed"):
        regions.pick(point(900, 900), "2024-05-01")


def test_what_is_saved_serves_the_other_commands_and_scores_as_the_app_did(lakes, cli):
    regions = open_review(lakes / "index", "out").regions
    teach(regions)
    assert regions.refit().held_out["by"] == "dates"
    model, (table,) = regions.save_classifier(), regions.save_labels()
    cli("rois", f"--labels={table}", f"--scenes={lakes}/scenes", "--out=r")
    assert sorted(next(RecordSet.open("r").batches("train"))["label"]) == [0] * 6 + [1] * 3
    write_sites("sites.geojson", {"Alba": pixel_box(20, 20, 180, 180)})
    rows = cli("detect", lakes / "scenes", "--sites=sites.geojson", f"--model={model}", "--out=d", "--json").json[
        "rows"
    ]
    assert rows[0]["mat_ha"] == pytest.approx(48 * 56 / 100, rel=0.05)
    assert "fitted anew" in cli("evaluate", f"--model={model}", "--records=r", "--out=e").out
    # Rectangles that are centred on chips of the index have the same context in both.
    places = [
        pixel_box(top + 24, left + 16, top + 40, left + 48) for top, left in ((32, 32), (64, 32), (96, 96), (0, 64))
    ]
    Path("rois.csv").write_text("wkt,date\n" + "".join(f'"{place.wkt}",2024-05-01\n' for place in places))
    cli("classify", f"--model={model}", "--rois=rois.csv", f"--scenes={lakes}/scenes", "--out=s.csv")
    shown = [card["score"] for card in regions.cards(regions.pick(place, "2024-05-01") for place in places)]
    np.testing.assert_allclose([float(row["score"]) for row in read_csv("s.csv")], shown, atol=0.03)
    mats = open_review(lakes / "index", "other", mats="d").regions
    assert [card["name"][-4:] for card in mats.cards(mats.queued_mats("ana")) if on_mat(card)] == ["Alba"] * 3


def test_an_index_of_images_gives_a_list_that_train_reads(tiny, cli):
    Path("p").mkdir()
    for number in range(12):
        noise = np.random.default_rng(number).integers(0, 30, (64, 64, 3))
        Image.fromarray((noise + (200 if number % 2 else 20)).astype("uint8")).save(f"p/{number}.png")
    regions = open_review(build_index(["p"], "i", tiny).folder).regions
    for card in regions.cards(regions.unsure("ana", 6)):
        regions.answer("ana", card["item"], "yes" if int(card["name"][:-4]) % 2 else "no")
    rest = regions.cards(regions.unsure("ana"))
    assert [card["score"] > 0.5 for card in rest] == [int(card["name"][:-4]) % 2 == 1 for card in rest]
    assert len(rest) == 6
    assert "6 examples" in cli("train", f"--records={regions.save_labels()[0]}", f"--encoder={tiny}", "--out=m").out


def test_tiles_show_the_mat_where_it_is(lakes):
    regions = open_review(lakes / "index", "out").regions
    teach(regions)

    def colour(place, zoom, **how):
        x, y = (
            (place.x + 180) / 360 * 2**zoom,
            (1 - math.asinh(math.tan(math.radians(place.y))) / math.pi) / 2 * 2**zoom,
        )
        return regions.painter.tile("2024-05-01", zoom, int(x), int(y), **how)[int(y % 1 * 256), int(x % 1 * 256)]

    infrared, logits = 255 * (PLANTS[3] / 0.55) ** 0.6, regions.refit().logits
    for zoom, inside, outside in (
        (16, point(42, 42), point(37, 37)),
        (12, point(64, 64), point(140, 64)),
        (10, point(64, 68), point(140, 64)),
    ):
        assert colour(inside, zoom, false=True)[0] == pytest.approx(infrared, abs=12)
        assert colour(outside, zoom, false=True)[0] < 60
        assert colour(inside, zoom, logits=logits)[3] > 0 == colour(outside, zoom, logits=logits)[3]


def test_two_people_never_share_an_item_and_an_abandoned_one_returns(monkeypatch):
    items = [str(number) for number in range(100)]
    with ThreadPoolExecutor(8) as pool:
        held = list(pool.map(lambda client: Verdicts(Path("v.sqlite")).lease(str(client), items, 10), range(8)))
    assert sorted(int(item) for each in held for item in each) == list(range(80))
    store, now = Verdicts(Path("v.sqlite")), verdicts.time.time()
    store.add(Verdict("region", held[0][0], "yes", "", {}), "0")
    monkeypatch.setattr(verdicts.time, "time", lambda: now + 100)
    store.renew("1")
    monkeypatch.setattr(verdicts.time, "time", lambda: now + 200)
    assert set(items) - set(store.lease("late", items, 100)) == {held[0][0], *held[1]}
    assert store.renew("2") == []


def test_another_database_or_a_newer_one_is_refused():
    with contextlib.closing(sqlite3.connect("other.sqlite")) as db:
        db.execute("CREATE TABLE mine (x)")
    Verdicts(Path("new.sqlite"))
    with contextlib.closing(sqlite3.connect("new.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    Path("text.sqlite").write_text("notes " * 100)
    for name, message in (("other", "another program"), ("new", "Upgrade"), ("text", "damaged")):
        with pytest.raises(S2btError, match=message):
            Verdicts(Path(f"{name}.sqlite"))


def test_labels_survive_a_kill_and_a_full_disk_is_an_error(lakes):
    with running(f"--index={lakes}/index", "--out=out") as (process, url):
        first, second, *_ = (
            card["item"] for card in ask(url, "pick", at=point(60, 60).coords[0], date="2024-05-01").json()["cards"]
        )
        for answer in ("no", "yes", "skip"):
            assert ask(url, "answer", item=first, answer=answer, note="=1+1").ok
        assert ask(url, "undo", client="bo").status_code == 400
        assert ask(url, "undo").json()["cards"][0]["answer"] == "yes"
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, 100))
        assert "Nothing was saved" in ask(url, "answer", item=second, answer="no").json()["error"]
    regions = open_review(lakes / "index", "out").regions
    assert [(verdict.item, verdict.answer) for verdict in regions.answers()] == [(first, "yes")]
    assert read_csv(regions.save_labels()[0])[0]["note"] == "'=1+1"


def test_only_its_own_page_is_served(lakes):
    with running(f"--index={lakes}/index", "--out=out") as (_, url):
        assert url.startswith("http://127.0.0.1:")
        for headers in (
            {"Host": "evil.example"},
            {"Host": "localhost.evil.example:80"},
            {"Origin": "http://evil.example"},
            {"Origin": "null"},
        ):
            assert requests.post(f"{url}api/describe", json={}, headers=headers).status_code == 403
        assert requests.post(f"{url}api/describe", data="{}").status_code == 415
        assert ask(url, "answer", note="x" * 70_000).status_code == 413
        for body in ("[1]", "{", "[" * 5000, '{"at": [NaN, 1], "date": ""}', '{"at": [1, 170], "date": "2024-05-01"}'):
            assert (
                requests.post(f"{url}api/pick", body, headers={"Content-Type": "application/json"}).status_code == 400
            )
        for path in (
            "..%2Fserver.py",
            "leaflet/..%2F__init__.py",
            "manifest.json",
            "masks/image/..",
            "close-ups/true/x",
            "api/act",
        ):
            assert requests.get(url + path).status_code in (400, 404, 405)
    with (
        running(f"--index={lakes}/index", "--out=out", "--token=abcdefghijkl") as (_, url),
        requests.Session() as browser,
    ):
        root = url.partition("?")[0]
        assert [requests.get(address).status_code for address in (root, f"{root}?token=wrong")] == [401, 401]
        assert browser.get(url).url == root
        assert browser.post(f"{root}api/describe", json={}).json()["regions"]["infrared"]


def test_an_address_beyond_loopback_gets_a_token(monkeypatch):
    bind, links = server.socket.create_server, []
    monkeypatch.setattr(server.socket, "create_server", lambda *_, **__: bind(("127.0.0.1", 0)))
    monkeypatch.setattr(server.uvicorn.Server, "run", lambda self, _: links.append(self.config.app.token))
    server.serve(server.Review(None, None), host="0.0.0.0", ready=links.append)
    assert len(links[1]) >= 32
    assert links[0].endswith(f"?token={links[1]}")


def test_sorted_masks_are_what_the_next_training_uses(flood_model, flood_data, cli):
    shutil.copytree(flood_model, "m")
    masks = open_review(masks="m").masks
    good, bad, replaced, _ = masks.queued("ana")
    chosen = [
        np.asarray(Image.open(io.BytesIO(masks.content(*each)))) for each in ((good, "given"), (replaced, "prediction"))
    ]
    for item, answer in ((good, "good"), (bad, "bad"), (replaced, "replace")):
        masks.answer("ana", item, answer, shown="given")
    cli(
        "train-segmenter",
        "--config=flood",
        "--refine=kmeans",
        f"--data={flood_data}",
        "--out=m",
        *QUICK,
        "--epochs=1",
        "--rounds=0",
    )
    used = [np.asarray(Image.open(f"m/masks/kmeans/{number:06}.png")) for number in range(3)]
    np.testing.assert_array_equal(used, [chosen[0], np.full((96, 96), 255), chosen[1]])
    assert load_segmenter("m").made_from["settings"]["reviewed"] == 3


def test_in_chromium_from_the_first_click_to_a_saved_model(lakes, flood_model, cli):
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        assert not os.environ.get("S2BT_NEEDS_BROWSER")
        pytest.skip("Chromium is not installed")
    shutil.copytree(flood_model, "m")
    with running(f"--index={lakes}/index", "--out=out", "--masks=m") as (_, url), sync_playwright() as driver:
        page, problems = (
            driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"]).new_page(
                viewport={"width": 1400, "height": 850}
            ),
            [],
        )
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog))
        page.on("request", lambda request: request.url.startswith((url, "data:")) or problems.append(request.url))
        expect.set_options(timeout=60_000)
        page.goto(url)
        expect(page.locator(".card").first).to_contain_text("0<i>.png")
        page.keyboard.press("p")
        expect(page.locator("[data-tab=masks] small")).to_have_text("4")
        page.click("[data-tab=like]")
        expect(page.locator("#map img").first).to_be_visible()
        frame, (west, south, east, north) = page.locator("#map").bounding_box(), pixel_box(0, 0, 200, 200).bounds
        zoom = int(page.locator("#map img").first.get_attribute("src").split("/")[2])

        def on_screen(row, column):
            place, scale = point(row, column), 256 * 2**zoom / 360
            x, y = place.x - (west + east) / 2, ((south + north) / 2 - place.y) / math.cos(math.radians(place.y))
            return frame["x"] + frame["width"] / 2 + x * scale, frame["y"] + frame["height"] / 2 + y * scale

        page.mouse.click(*on_screen(70, 140))
        expect(page.locator(".card")).to_have_count(12)
        expect(page.locator(".card").first).to_contain_text(NAME)
        page.keyboard.type("t<b>thick\naaaxud")
        expect(page.locator("#draw")).to_have_attribute("aria-pressed", "true")
        expect(page.locator("#tally")).to_have_text("3 accepted · 0 rejected")
        expect(page.locator(".note").first).to_have_text("<b>thick")
        for day, count in zip(MATS, (1, 2, 3), strict=True):
            page.wait_for_selector("body[data-busy=false]")
            page.select_option("#date", day)
            page.mouse.move(*on_screen(150, 30))
            page.mouse.down()
            page.mouse.move(*on_screen(175, 70))
            page.mouse.up()
            page.keyboard.press("x")
            expect(page.locator("#tally")).to_contain_text(f"{count} rejected")
        page.keyboard.press("r")
        expect(page.locator("#accuracy")).to_contain_text("100% on held-out dates")
        expect(page.locator("#map img[src*=scores]").first).to_be_visible()
        for button in ("labels", "classifier"):
            page.click(f"#save-{button}")
            expect(page.locator("#message")).to_contain_text(f"Saved out/{button}")
    assert problems == []
    assert [row["label"] for row in read_csv("out/labels/regions.csv")] == list("111000")
    places = pixel_box(110, 100, 150, 140), pixel_box(30, 30, 60, 60)
    Path("rois.csv").write_text("wkt,date\n" + "".join(f'"{place.wkt}",2024-06-01\n' for place in places))
    flags = ["--model=out/classifier", "--rois=rois.csv", f"--scenes={lakes}/scenes", "--out=s.csv", "--json"]
    assert np.rint(cli("classify", *flags).json["scores"]).tolist() == [1, 0]
    assert (
        json.loads(
            Path(cli("export", flags[0], "--out=s", "--json").json["out"], "assets.extra/s2bt.json").read_text()
        )["cell"]
        == 8
    )
