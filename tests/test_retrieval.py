import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import distance

from s2bt import machine
from s2bt.inference import frozen, lite
from s2bt.inference.embed import embed
from s2bt.inference.forward import WHOLE_CHIP, Forward
from s2bt.models.folder import Model, load_model
from s2bt.models.quantise import painted_chips
from s2bt.retrieval import nearest
from s2bt.retrieval.build import build_index
from s2bt.retrieval.search import Index, Query
from s2bt.retrieval.store import widened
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


def test_trees_grow_without_a_rebuild_and_agree_with_exact_search(tiny, monkeypatch):
    pytest.importorskip("scann")
    for name, value in {"EXACT_UP_TO": 300, "LEAST_TREE": 200, "COMPONENTS": 48}.items():
        monkeypatch.setattr(nearest, name, value)
    spans, first = [], {}
    for seed, count in enumerate((2000, 300, 200, 300, 5)):
        store = build_index([pictures(f"p{seed}", count, seed=seed)], "built", tiny)
        spans.append([tree[1:] for tree in store.manifest["trees"]])
        first = first or {path: path.stat().st_ino for path in Path("built/search/tree-0").iterdir()}
        assert {path: path.stat().st_ino for path in first} == first
    assert spans[2:] == [[[0, 2000], [2000, 2300], [2300, 2500]], *[[[0, 2000], [2000, 2800]]] * 2]
    assert {path.parent.name for path in Path("built/search").glob("*/*")} == {"tree-0", "tree-2000"}
    index = Index(shutil.move("built", "i"))
    vectors, found = index.nearest.unit(index.store.vectors(np.arange(2805))), []
    for row in (*range(0, 2800, 100), 2804):
        hits = index.search(Query(vectors[row], b""), k=3)
        found += [len({hit.row for hit in hits} & set(np.argsort(-vectors @ vectors[row])[:3])) / 3]
    assert index.nearest._load.cache_info().currsize == 2
    assert np.mean(found) >= 0.95
    assert len(index.search(Query(vectors[0], b""), k=5000)) == 2805


def test_hits_can_be_limited_by_date_and_area(valley_index, cli):
    store = Index(valley_index).store
    (lon, lat), days = np.median(store.places, axis=0), np.unique(store.dates).astype(str)
    flags = [f"--index={valley_index}", f"--lon={lon}", f"--lat={lat}", "--k=1000", "--json"]
    hits = cli("search", *flags, f"--since={days[1]}", f"--until={days[2]}", f"--bbox={lon},{lat},180,90").json
    assert {hit["date"] for hit in hits} == set(days[1:3])
    assert all(hit["lon"] >= lon - 1e-6 and hit["lat"] >= lat - 1e-6 for hit in hits)
    assert cli("search", *flags, "--bbox=170,0,-170,10").json == []
    assert "west,south" in cli("search", *flags, "--bbox=1,2,3", status=1).err


def test_int8_vectors_can_share_an_index_with_exact_ones(valley, monkeypatch):
    pytest.importorskip("ai_edge_litert")
    scene, found = sorted(valley.scenes.iterdir())[0], {}
    for precision in ("float32", "int8"):
        monkeypatch.setenv("S2BT_PRECISION", precision)
        found[precision] = embed([scene])["embeddings"]
    exact, quick = ((vectors - found["float32"].mean(axis=0)) for vectors in found.values())
    assert 0 < np.linalg.norm(quick - exact) < 0.25 * np.linalg.norm(exact)
    assert (distance.cdist(quick, exact).argmin(axis=1) == np.arange(len(exact))).all()
    code = f"import sys; from s2bt.inference.embed import embed; embed([{str(scene)!r}], 'v.npz'); print(*sys.modules)"
    assert "tensorflow" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
    np.testing.assert_array_equal(np.load("v.npz")["embeddings"], found["int8"])
    assert not Path(".cache/networks").exists()


def test_the_shipped_copy_agrees_with_the_bundled_encoder():
    pytest.importorskip("ai_edge_litert")
    files = lite.shipped_files(load_model())
    assert set(files) == set(lite.SHIPPED.iterdir())
    assert lite.agreement(load_model(), [path.read_bytes() for path in files]) > 0.98


def test_another_encoder_is_converted_once_and_only_used_if_it_agrees(tiny, monkeypatch):
    pytest.importorskip("ai_edge_litert")
    from ai_edge_litert.interpreter import Interpreter

    model = load_model(tiny)
    silent = {name: 0 * array for name, array in model.weights.items() if name.startswith("layer1.0.bn3/")}
    model = Model(model.encoder, model.weights | silent)
    have, chips = model.encoder.accepted, painted_chips(20, model.encoder, seed=5)
    exact = frozen.function(model, have, policy="float32")(chips, WHOLE_CHIP)
    monkeypatch.setenv("S2BT_PRECISION", "int8")
    quick = Forward(model, have, "")(chips)
    assert 0 < np.linalg.norm(quick - exact) < 0.25 * np.linalg.norm(exact - exact.mean(axis=0))
    # A sum with a silent term, as in an untrained block, still runs in LiteRT's quick kernels.
    trunk = Interpreter(model_content=max((np.load(p).tobytes() for p in Path(".cache/networks").iterdir()), key=len))
    trunk.allocate_tensors()
    assert [each["op_name"] for each in trunk._get_ops_details()].count("DELEGATE") == 1
    monkeypatch.setattr(lite, "LEAST_COSINE", 2)
    np.testing.assert_array_equal(Forward(model, have, "")(chips), quick)
    monkeypatch.setenv("S2BT_CACHE", "other")
    assert not Forward(model, have, "").int8


def test_every_finite_half_is_widened_exactly():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)]
    assert widened(halves).tobytes() == halves.astype(np.float32).tobytes()


@pytest.mark.parametrize(
    ("features", "precision", "converted", "other"),
    [({"avx2", "avx_vnni"}, "", True, True), ({"avx2"}, "", True, False), ({"sse2"}, "", False, False),
     ({"avx2", "avx_vnni"}, "float32", False, False), ({"sse2"}, "int8", True, True)],
)  # fmt: skip
def test_int8_is_chosen_where_it_pays(monkeypatch, features, precision, converted, other):
    monkeypatch.setattr(machine, "_features", lambda: features)
    monkeypatch.setattr(machine, "_has_gpu", lambda: False)
    monkeypatch.setenv("S2BT_PRECISION", precision)
    assert (machine.int8(converted=True), machine.int8()) == (converted, other)
