import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from s2bt.retrieval import nearest
from s2bt.retrieval.build import build_index
from s2bt.retrieval.search import Index, Query
from tests.makers import FIVE, PLANTS, box, lake, pixel_box, write_raster


def pictures(folder, count, seed=0):
    random = np.random.default_rng(seed)
    Path(folder).mkdir(exist_ok=True)
    for number in range(count):
        Image.fromarray(random.integers(1, 255, (2, 2, 3), "uint8")).resize((80, 80)).save(f"{folder}/{number:04}.png")
    return folder


def test_image_search_is_the_cosine_of_standardised_embeddings(cli, tiny):
    cli("embed", pictures("p", 30), f"--encoder={tiny}", "--out=v.npz")
    cli("index", "p", f"--encoder={tiny}", "--out=i")
    ids, vectors = (np.load("v.npz")[key] for key in ("ids", "embeddings"))
    assert ids.tolist() == [f"p/{number:04}.png" for number in range(30)]
    vectors = (vectors - vectors.mean(0)) / (vectors.std(0) + 0.05 * vectors.std(0).mean())
    cosines = vectors @ vectors[7] / np.linalg.norm(vectors, axis=1) / np.linalg.norm(vectors[7])
    hits = cli("search", "--index=i", "--image=p/0007.png", "--k=500", "--json").json
    assert {hit["id"]: hit["score"] for hit in hits} == pytest.approx(dict(zip(ids, cosines, strict=True)), abs=0.02)
    assert [hit["id"] for hit in hits[:3]] == ids[np.argsort(-cosines)[:3]].tolist()


def test_an_index_grows_replaces_what_changed_and_survives_a_move(cli, tiny):
    def count(*inputs):
        return cli("index", *inputs, "--out=i", "--json").json["count"]

    assert count(pictures("p", 12), f"--encoder={tiny}") == 12
    assert count(pictures("p", 15)) == 15
    shutil.copy("p/0003.png", "p/0004.png")
    assert count("p") == 15
    assert "another encoder" in cli("index", "p", "--encoder=bundled", "--out=i", status=1).err
    shutil.move("i", "moved")
    hits = cli("search", "--index=moved", "--image=p/0003.png", "--k=99", "--json").json
    assert (len(hits), {hit["id"] for hit in hits[:2]}) == (15, {"p/0003.png", "p/0004.png"})


def test_a_place_finds_its_look_alikes_without_overlaps(cli, tiny):
    mats = box(112, 112, 144, 144, 320) + box(208, 176, 240, 208, 320)
    write_raster("s/2024-05-01.tif", lake((PLANTS, mats), size=320), names=FIVE)
    write_raster("s/2024-06-01.tif", lake(size=320), names=FIVE)
    for _ in range(2):
        assert cli("index", "s", f"--encoder={tiny}", "--out=i", "--json").json["count"] == 2 * 81
    lon, lat = pixel_box(127, 127, 129, 129).centroid.coords[0]
    place = ["--index=i", f"--lon={lon}", f"--lat={lat}"]
    hits = cli("search", *place, "--date=2024-05-01", "--k=12", "--json").json
    assert {hit["id"] for hit in hits[:2]} == {"2024-05-01:96:96", "2024-05-01:192:160"}
    for a, b in itertools.combinations([hit["id"].split(":") for hit in hits], 2):
        assert a[0] != b[0] or max(abs(int(a[i]) - int(b[i])) for i in (1, 2)) >= 64
    assert {hit["date"] for hit in cli("search", *place, "--until=2024-05-15", "--json").json} == {"2024-05-01"}
    cli("search", *place)
    assert Image.open("i/hits.png").width > 1000
    assert "swapped" in cli("search", "--index=i", f"--lon={lat}", f"--lat={lon}", status=1).err


def test_scann_agrees_with_exact_search_and_sees_later_rows(tiny, monkeypatch):
    pytest.importorskip("scann")
    monkeypatch.setattr(nearest, "EXACT_UP_TO", 300)
    monkeypatch.setattr(nearest, "SHORTLIST", 60)
    build_index([pictures("p", 2000)], "built", tiny)
    build_index([pictures("q", 5, seed=1)], "built")
    index = Index(shutil.move("built", "i"))
    assert index.store.manifest["scann_rows"] == 2000
    vectors, found = index._nearest.unit(index.store.vectors(np.arange(2005))), []
    for row in (*range(20), 2004):
        hits = index.search(Query(vectors[row], b""), k=2)
        found += [len({hit.row for hit in hits} & set(np.argsort(-vectors @ vectors[row])[:2])) / 2]
    assert "_tree" in vars(index._nearest)
    assert np.mean(found) >= 0.95
    assert len(index.search(Query(vectors[0], b""), k=5000)) == 2005
