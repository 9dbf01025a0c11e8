import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from s2bt import bands
from s2bt.errors import S2btError
from s2bt.imagery.source import Hints
from s2bt.labels.lists import read_list
from s2bt.models.folder import load_model
from s2bt.models.networks import build_encoder
from s2bt.models.spec import DENSENET121, EncoderSpec
from s2bt.text import vectors
from s2bt.text.options import Matching, Pairing
from s2bt.text.pairs import Pairs
from s2bt.training.text import matching_loss
from tests.makers import FIVE, PLANTS, X0, box, lake, north_up, pixel_box, write_raster

COLOURS = {"forest": (20, 140, 30), "ocean": (10, 40, 190), "desert": (230, 190, 110)}
QUICK = ["--epochs=40", "--batch_size=12", "--learning_rate=3e-3", "--view_size=16", "--precision=float32"]


@pytest.fixture
def rows():
    random, found = np.random.default_rng(0), []
    for name, colour in COLOURS.items():
        Path("images", name).mkdir(parents=True)
        for number in range(10):
            pixels = np.clip(random.normal(colour, 12, (40 + number, 90, 3)), 1, 255).astype("uint8")
            Image.fromarray(pixels).save(file := f"images/{name}/{number}.png")
            found.append(
                {
                    "image": file,
                    "captions": [f"{name} seen from above", f"a wide {name}"],
                    "split": "train" if number < 8 else "test",
                }
            )
    return found


def jsonl(rows):
    Path("pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "pairs.jsonl"


def test_the_losses_match_numpy():
    random = np.random.default_rng(0)
    images, texts = random.normal(size=(5, 7)), vectors.unit(random.normal(size=(5, 7)))
    cosines = vectors.unit(images) @ texts.T
    assert float(matching_loss(images, texts, Matching(loss="cosine"))) == pytest.approx(
        1 - np.diag(cosines).mean(), rel=1e-5
    )
    e = np.exp(cosines / 0.07)
    expected = -(np.log(np.diag(e) / e.sum(0)).mean() + np.log(np.diag(e) / e.sum(1)).mean()) / 2
    assert float(matching_loss(images, texts, Matching(loss="contrastive"))) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("flags", "queries"),
    [
        (["--text_model=doc2vec", "--loss=cosine"], ["Forest", "the ocean", "desert"]),
        (["--config=captions"], ["trees and woodland", "blue sea water", "dry sand dunes"]),
    ],
)
def test_words_find_their_images(cli, tiny, rows, flags, queries):
    if "--config=captions" in flags:
        try:
            vectors.sentence_vectors(["x"])
        except S2btError as error:
            pytest.skip(str(error))
    rows += [{"image": "gone.png", "captions": ["x"]}, {"image": rows[0]["image"], "captions": [" "]}]
    made = cli("pretrain-text", f"--pairs={jsonl(rows)}", *flags, f"--init={tiny}", *QUICK, "--out=m", "--json").json
    assert (made["pairs"], made["texts"]) == (24, 48)
    assert made["skipped"] == {"not in the train split": 6, "missing images": 1, "empty texts": 1}
    cli("index", "images", "--encoder=m", "--out=i")
    for name, query in zip(COLOURS, queries, strict=True):
        hits = cli("search", "--index=i", f"--text={query}", "--k=10", "--json", "--out=hits.png").json
        assert {Path(hit["id"]).parent.name for hit in hits} == {name}


def test_an_index_without_a_text_model_and_a_missing_library_say_so(cli, tiny, rows, monkeypatch):
    cli("index", "images", f"--encoder={tiny}", "--out=i")
    assert "has no text model" in cli("search", "--index=i", "--text=boats", status=1).err
    monkeypatch.setitem(sys.modules, "gensim.models.doc2vec", None)
    assert (
        "pip install '.[text]'"
        in cli(
            "pretrain-text", f"--pairs={jsonl(rows)}", "--text_model=doc2vec", f"--init={tiny}", "--out=m", status=1
        ).err
    )
    assert not Path("m").exists()


@pytest.mark.parametrize("header", ["", "Embedding Location, Image Location, Size of the Image\n"])
def test_the_studys_csv_gives_central_crops_and_vectors(cli, tiny, header):
    Image.fromarray(np.uint8(50 + 150 * box(40, 40, 60, 60, 100))).save("a.png")
    np.save("a.npy", np.arange(300.0))
    Path("p.csv").write_text(f"{header}a.npy, a.png, 20\na.npy, a.png, 100\n")
    inner, whole = Pairs("p.csv", [], Pairing(), Hints())
    assert [pair.chips[0].mean() * 255 / 0.275 for pair in (inner, whole)] == pytest.approx([200, 56], abs=0.5)
    history = cli(
        "pretrain-text", "--pairs=p.csv", f"--init={tiny}", "--loss=cosine", *QUICK, "--epochs=5", "--out=m", "--json"
    ).json["history"]
    assert history[-1]["loss"] < history[0]["loss"]
    assert load_model("m").text is None


def test_a_csv_of_texts_as_excel_saves_it():
    Path("p.csv").write_text(
        "\ufeffMy pairs;;\r\n\r\nImage;Caption 1;Caption 2;Split\r\nim\\a.jpg;boats, many;;Validation\r\n",
        encoding="utf-8",
    )
    (row,) = read_list(Path("p.csv"))
    assert (row.image, row.texts, row.split) == (Path("im/a.jpg"), ("boats, many",), "val")


def test_articles_join_scenes_and_chips_by_distance():
    write_raster("scene/s.tif", lake((PLANTS, box(68, 68, 132, 132))), names=FIVE)
    write_raster("chips/c.tif", lake(size=64), north_up(x=X0 + 10_000), names=FIVE)
    places = {"mat": (100, 100), "": (90, 90), "near": (32, 1062), "far": (32, 1066)}
    lines = [
        "T,{1},{0},{2}".format(*pixel_box(r - 1, c - 1, r + 1, c + 1).centroid.coords[0], text)
        for text, (r, c) in places.items()
    ]
    Path("a.csv").write_text("title,latitude,longitude,text\n" + "\n".join(lines))
    pairs = Pairs("a.csv", ["scene", "chips"], Pairing(crops=(0.5, 1)), Hints())
    chip, scene = pairs
    assert (chip.texts, scene.texts, pairs.skipped) == (
        ("near",),
        ("mat",),
        {"empty texts": 1, "outside every scene": 1},
    )
    assert [crop[..., 3].mean() for crop in scene.chips] == pytest.approx([0.4, 0.02 + 0.38 / 4], abs=0.003)


def test_the_network_is_densenet121():
    network = build_encoder(EncoderSpec(bands.RGB, (0,) * 3, (1,) * 3, blocks=DENSENET121, dense=True), bands.RGB)
    assert sum(np.prod(w.shape) for w in network.trainable_weights) == 6_953_856  # torchvision's, less its last layer.


def test_train_and_evaluate_take_class_folders_and_the_transfer_csv(cli, tiny, rows):
    for split in ("train", "test"):
        Path(f"{split}.csv").write_text(
            "".join(f"{r['image'].split('/')[1]},{r['image']}\n" for r in rows if r["split"] == split)
        )
    assert cli("train", "--records=images", f"--encoder={tiny}", "--out=all", "--json").json["classes"] == sorted(
        COLOURS
    )
    assert "no 'val' split" in cli("evaluate", "--model=all", "--records=images", status=1).err
    cli("train", "--records=train.csv", f"--encoder={tiny}", "--out=m")
    scores = cli("evaluate", "--model=m", "--records=test.csv", "--json").json["scores"]["all the images"]["model"]
    assert (scores["count"], scores["accuracy"]) == (6, 1)
    assert (
        cli("evaluate", f"--model={tiny}", "--records=images", "--out=e", "--json").json["scores"]["the val split"][
            "encoder"
        ]["count"]
        == 6
    )
