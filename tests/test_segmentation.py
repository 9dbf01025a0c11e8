import json
from pathlib import Path

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image as Picture
from scipy import ndimage
from sklearn import metrics

from s2bt import bands
from s2bt.errors import S2btError
from s2bt.inference import frozen, lite
from s2bt.labels.hints import RegionHints
from s2bt.models.folder import Segmenter, load_model, load_segmenter
from s2bt.models.spec import SegmenterSpec
from s2bt.models.unets import build_segmenter
from s2bt.models.weights import assign, weights_of
from s2bt.segmentation import crops, predict, scores, weak
from s2bt.segmentation.dataset import find_pieces
from s2bt.segmentation.holdout import split_pieces
from s2bt.segmentation.images import Image
from s2bt.segmentation.legend import find_legend
from s2bt.segmentation.masks import otsu
from s2bt.segmentation.options import Layout, Refining
from tests.makers import (
    FIVE,
    PLANTS,
    QUICK,
    WATER,
    X0,
    Y0,
    blobs,
    box,
    lake,
    mat_image,
    north_up,
    pixel_box,
    read_csv,
    write_raster,
)

COLOURS = np.array([(60, 16, 152), (132, 41, 246), (254, 221, 58)], np.uint8)
THREE = (blobs(0) * (1 + blobs(1))).astype(np.uint8)


def save(path, array, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (array if isinstance(array, Picture.Image) else Picture.fromarray(array)).save(path, **options)


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read(1)


def pieces_of(layout=Layout(holdout=("none",))):
    return find_pieces("d", layout, RegionHints(), Image)[0]


def labels_of(layout=Layout(holdout=("none",))):
    pieces = pieces_of(layout)
    legend = find_legend([piece.mask for piece in pieces], (piece.codes() for piece in pieces), layout)
    return legend, [legend.positions(piece.codes()) for piece in pieces]


def test_colour_masks_mean_the_same_as_rgb_palette_or_jpeg():
    stray = COLOURS[THREE]
    stray[5, 5], stray[:4, 40:] = 0, 155
    palette = Picture.fromarray(2 - THREE)
    palette.putpalette(COLOURS[::-1].tobytes())
    save("d/masks/a.png", stray)
    save("d/masks/B.PNG", palette)
    save("d/masks/c_mask.jpg", COLOURS[THREE], quality=92)
    for name in "abc":
        save(f"d/images/{name}.jpg", COLOURS[THREE])
    legend, (a, b, c) = labels_of(Layout(classes=("house:3c1098", "land:#8429F6"), unlabelled=("9B9B9B",)))
    assert (legend.classes[:2], legend.numbers) == (("house", "land"), (0, 1, 2))
    assert (a[5, 5], a[0, 50]) == (255, 255)
    np.testing.assert_array_equal(a[6:], THREE[6:])
    np.testing.assert_array_equal(b, THREE)
    assert np.mean(c[c != 255] == THREE[c != 255]) > 0.97


@pytest.mark.parametrize(
    ("values", "numbers"), [((0, 255, 255), (0, 1)), ((1, 5, 311), (1, 5, 311)), ((0, 1, 255), (0, 1))]
)
def test_class_numbers_are_kept(values, numbers):
    write_raster("d/images/a.tif", mat_image(THREE > 0), names=FIVE)
    write_raster("d/masks/a.tif", np.array(values, np.uint16)[THREE])
    legend, (found,) = labels_of()
    assert legend.numbers == numbers
    np.testing.assert_array_equal(
        found, {255: [0, 1, 1], 5: [0, 1, 2], 1: [0, 1, 255]}[values[1]] @ np.eye(3)[THREE].transpose(0, 2, 1)
    )


def test_polygons_in_another_crs_and_a_mask_on_another_grid():
    write_raster("d/images/a.tif", mat_image(box(10, 20, 50, 70, 96) > 0), names=FIVE)
    to_mercator = pyproj.Transformer.from_crs(4326, 3857, always_xy=True).transform
    outline = shapely.transform(pixel_box(10, 20, 50, 70), to_mercator, interleaved=False)
    collection = {"type": "FeatureCollection", "crs": {"type": "name", "properties": {"name": "EPSG:3857"}}}
    collection["features"] = [
        {"type": "Feature", "properties": {"class": "Mat"}, "geometry": outline.__geo_interface__}
    ]
    Path("d/outlines.geojson").write_text(json.dumps(collection))
    legend, (found,) = labels_of()
    assert legend.classes == ("background", "Mat")
    np.testing.assert_array_equal(found, box(10, 20, 50, 70, 96))
    write_raster("d/masks/whole.tif", box(7, 10, 27, 35, 40).astype("uint8"), north_up(20, X0, Y0 + 40))
    expected = np.full((96, 96), 255)
    expected[:76, :80] = box(10, 20, 50, 70, 96)[:76, :80]
    np.testing.assert_array_equal(labels_of()[1][0], expected)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("train/images/{}.png", "train/masks/{}.png"),
        ("Images/train/{}.png", "Labels/train/{}.png"),
        ("train_images/{}.png", "train_masks/{}_mask.png"),
        ("{}.png", "{}_mask.png"),
        ("images/{}.png", "images/{}_mask.png"),
        ("{}_sat.png", "{}_mask.png"),
        ("photos/{}.png", "gt/{}.png"),
    ],
)
def test_usual_layouts_pair_each_image_with_its_mask(image, mask):
    for seed in range(3):
        save(f"d/{image.format(seed)}", COLOURS[blobs(seed) * 1])
        save(f"d/{mask.format(seed)}", blobs(seed).astype(np.uint8))
    np.testing.assert_array_equal(labels_of()[1], [blobs(seed) for seed in range(3)])


def test_every_mismatch_is_named(cli):
    for name in "abc":
        save(f"d/images/{name}.png", COLOURS[THREE])
    save("d/masks/a.png", THREE)
    save("d/masks/b.png", THREE[:50])
    write_raster("d/images/e.tif", mat_image(THREE > 0), names=FIVE)
    write_raster("d/masks/e.tif", THREE, north_up(x=X0 + 5000))
    error = cli("train-segmenter", "--data=d", "--out=m", status=1).err
    assert all(text in error for text in ("b.png is 96 x 50", "c.png has no mask", "e.tif lies outside"))
    assert "a.png" not in error
    assert not Path("m").exists()


def test_splits_keep_places_apart():
    for number, shift in enumerate([0, 0, 480, 2000, 4000, 6000]):
        write_raster(f"d/images/{number}.tif", mat_image(THREE > 0), north_up(x=X0 + shift), names=FIVE)
        save(f"d/masks/{number}.png", THREE)
    assert [piece.split for piece in split_pieces(pieces_of(), ["0"])] == ["val", "val", "", "train", "train", "train"]
    with pytest.raises(S2btError, match="names no folder"):
        split_pieces(pieces_of(), ["tile9"])
    for number in range(1, 6):
        Path(f"d/images/{number}.tif").unlink()
    assert sorted(piece.split for piece in split_pieces(pieces_of(Layout()), [])) == ["train"] * 3 + ["val"]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 150), st.integers(1, 150), st.integers(8, 80))
def test_crops_cover_the_image_and_add_no_black(height, width, stride):
    numbers = np.arange(1, height * width + 1).reshape(height, width, 1)
    found = [crop.chip for crop in crops.crops("", numbers, np.zeros((height, width), np.uint8), "train", 48, stride)]
    assert {chip.shape for chip in found} == {(48, 48, 1)}
    np.testing.assert_array_equal(np.unique(found), numbers.ravel())


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 200), st.integers(1, 200))
def test_blended_tiles_equal_one_pass_of_a_local_network(height, width):
    image = np.random.default_rng(height).random((height, width, 2), np.float32)

    def network(values):
        return ndimage.uniform_filter(values, (5, 5, 1), mode="constant")

    def window(row, column, rows, columns):
        return image[row : row + rows, column : column + columns], np.ones((rows, columns), bool)

    whole = np.zeros_like(image)
    for row, column, logits, *_ in predict.blend(network, window, (height, width), 2, tile=64, overlap=16):
        whole[row : row + logits.shape[0], column : column + logits.shape[1]] += logits
    np.testing.assert_allclose(whole, network(image), atol=1e-5)


def test_scores_match_scikit_learn():
    random = np.random.default_rng(0)
    truths = [random.choice([0, 1, 2, 255], 500, p=p) for p in ([0.5, 0.3, 0.1, 0.1], [0.2, 0.7, 0, 0.1])]
    guesses = [np.where((random.random(500) < 0.7) & (t < 3), t, random.integers(3, size=500)) for t in truths]
    found = scores.summarise([scores.tally(t, g, 3) for t, g in zip(truths, guesses, strict=True)], "abc")
    truth, guess = np.concatenate(truths), np.concatenate(guesses)
    known = truth[truth < 3], guess[truth < 3]
    pairs = [(t[t < 3], g[t < 3]) for t, g in zip(truths, guesses, strict=True)]
    p, r = np.mean(
        [metrics.precision_recall_fscore_support(*x, average="weighted", zero_division=0)[:2] for x in pairs], 0
    )
    expected = {
        "accuracy": metrics.accuracy_score(*known),
        "kappa": metrics.cohen_kappa_score(*known),
        "accuracy_with_unlabelled": metrics.accuracy_score(truth, guess),
        "kappa_with_unlabelled": metrics.cohen_kappa_score(truth, guess),
        "mean_iou": metrics.jaccard_score(*known, average="macro"),
        "pooled_iou": metrics.jaccard_score(*known, average="micro"),
        "mean_f1": metrics.f1_score(*known, average="macro"),
        "image_f1": 2 * p * r / (p + r),
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize("network", ["unet", "attention", "separable", "resnet", "pspnet"])
def test_a_folded_network_computes_what_the_trained_one_does(network):
    random, encoder = np.random.default_rng(0), load_model() if network in ("resnet", "pspnet") else None
    names = ("a", "b", "c"), (0, 1, 2), ("000000",) * 3
    spec = SegmenterSpec(network, bands.TEN_METRE, (0.1,) * 7, (0.1,) * 7, *names, encoder=encoder and encoder.encoder)
    built = build_segmenter(spec)
    weights = {
        name: w * random.uniform(0.8, 1.2, w.shape).astype("f4") + 0.05 * (w.ndim == 1)
        for name, w in weights_of(built).items()
    }
    assign(built, weights)
    images, model = random.random((1, 48, 80, 4), np.float32) / 4, Segmenter(spec, weights)
    expected = np.asarray(built(images))
    assert expected.shape == (1, 48, 80, 3)
    np.testing.assert_allclose(
        frozen.function(model, policy="float32")(images), expected, atol=1e-4 * np.abs(expected).max()
    )
    if network == "separable":
        assert 420_000 < model.parameters <= 455_000
        np.testing.assert_allclose(lite.segmenter(model, 48)(images[:, :, :48]), built(images[:, :, :48]), atol=1e-3)


def test_maps_keep_their_grid_and_report_hectares_polygons_and_change(segmenter, cli):
    before, after = box(100, 100, 300, 560, 600) > 0, box(150, 100, 400, 560, 600) > 0
    early = mat_image(before)
    early[:, 500:] = 0
    write_raster("site_2023-05-01.tif", early, names=FIVE)
    write_raster("site_2024-05-01.tif", mat_image(after)[::-1, 20:], north_up(y=Y0 - 200), names=FIVE[::-1])
    flags = [f"--model={segmenter}", "--out=o", "--json"]
    result = cli("segment", "site_2024-05-01.tif", "site_2023-05-01.tif", "--polygons", *flags).json
    with rasterio.open("o/site_2023-05-01.tif") as found:
        assert (found.crs, found.transform, found.nodata) == ("EPSG:32629", north_up(), 255)
        assert (found.read(1)[500:] == 255).all()
        assert np.mean(found.read(1)[:500] == before[:500]) > 0.995
    hectares = {(row["date"], row["class"]): float(row["ha"]) for row in read_csv("o/areas.csv")}
    assert hectares["2023-05-01", "mat"] == pytest.approx(920, rel=0.02)
    assert hectares["2023-05-01", "not seen"] == pytest.approx(600, rel=0.002)
    largest = max(
        json.loads(Path("o/site_2023-05-01.geojson").read_text())["features"], key=lambda f: f["properties"]["ha"]
    )
    assert largest["properties"]["ha"] == pytest.approx(920, rel=0.02)
    assert (
        shapely.geometry.shape(largest["geometry"]).symmetric_difference(true := pixel_box(100, 100, 300, 560)).area
        < 0.03 * true.area
    )
    change = result["change"][1]
    assert (change["before"], change["loss_ha"], change["gain_ha"]) == (
        "2023-05-01",
        pytest.approx(230, rel=0.04),
        pytest.approx(460, rel=0.04),
    )
    assert read("o/change.tif")[[10, 120, 200, 350, 550], 300].tolist() == [255, 1, 0, 2, 255]
    write_raster("rgb.tif", early[:3], names=FIVE[:3])
    assert "needs B08" in cli("segment", "rgb.tif", *flags, status=1).err
    write_raster("bytes.tif", (early // 20).astype("uint8"), names=FIVE)
    assert "8-bit" in cli("segment", "bytes.tif", *flags, status=1).err
    cli("segment", "bytes.tif", "--scale=500", *flags)
    assert np.mean(read("o/bytes.tif")[:500] == before[:500]) > 0.99
    assert {row["image"] for row in read_csv("o/areas.csv")} == {"site_2023-05-01", "site_2024-05-01", "bytes"}
    assert "not written by s2bt" in cli("segment", "site_2023-05-01.tif", flags[0], "--out=.", status=1).err


def test_evaluate_scores_only_what_was_held_out(segmenter, segment_data, cli):
    found = cli("evaluate", f"--model={segmenter}", f"--data={segment_data}", "--out=e", "--json").json
    assert found["images"] == load_segmenter(segmenter).made_from["held_out"]
    (image,) = found["images"]
    cli("segment", segment_data / image, f"--model={segmenter}", "--out=o")
    truth, guess = blobs(int(Path(image).stem)).ravel(), read(f"o/{Path(image).name}").ravel()
    assert found["scores"]["segmenter"]["classes"]["mat"]["iou"] == pytest.approx(metrics.jaccard_score(truth, guess))
    assert min(each["accuracy"] for each in found["scores"].values()) > 0.95
    assert {path.name for path in Path("e").glob("*.png")} == {"confusion.png", "curves.png", "examples.png"}


def test_unnamed_layers_of_any_kind_are_learned_as_stored(cli):
    for seed in range(4):
        decibels = np.where(blobs(seed), -22, -9) + np.random.default_rng(seed).normal(size=(2, 96, 96))
        write_raster(f"d/images/{seed}.tif", decibels.astype("f4"), north_up(x=X0 + 2000 * seed))
        save(f"d/masks/{seed}.png", np.where(blobs(seed), 7, 3).astype(np.uint8))
    assert cli("train-segmenter", "--data=d", "--out=m", *QUICK, "--json").json["bands"] == ["layer1", "layer2"]
    cli("segment", "d/images/0.tif", "--model=m", "--out=o")
    assert np.mean(read("o/0.tif") == np.where(blobs(0), 7, 3)) > 0.95
    write_raster("other.tif", lake()[:2])
    assert "2 layers of uint16" in cli("segment", "other.tif", "--model=m", "--out=o", status=1).err


def test_otsu_is_the_best_split():
    values = np.concatenate(
        [np.random.default_rng(0).normal(*each) for each in ((60, 15, 3000), (170, 30, 9000))]
    ).round()
    spread = {t: sum(p.var() * len(p) for p in (values[values <= t], values[values > t])) for t in range(60, 170)}
    assert otsu(values) == pytest.approx(min(spread, key=spread.get), abs=2)


@pytest.mark.parametrize("method", ["kmeans", "dbscan"])
def test_refining_mends_a_noisy_mask_and_filters_rule_out_plants_and_cloud(method):
    water, random = box(0, 0, 96, 40, 96) > 0, np.random.default_rng(0)
    values = np.where(water[..., None], WATER, PLANTS) + random.normal(0, 0.002, (96, 96, 5))
    values[:10, 80:] = 0.5
    noisy = np.where(water, random.random((96, 96)) < 0.7, random.random((96, 96)) < 0.6).astype(np.uint8)
    found = weak.refine(values, tuple(FIVE), noisy, Refining(method))
    assert (found[:10, 80:] == 255).all()
    assert np.mean(found[10:] == water[10:]) > 0.97
    assert np.mean(weak.refine(values, tuple(FIVE), noisy, Refining(method, filters=False)) == water) < 0.7


def test_radar_labels_are_refined_in_rounds_that_are_kept(flood_model, flood_data, cli):
    found = cli("evaluate", f"--model={flood_model}", f"--data={flood_data}", "--out=e", "--json").json["scores"]
    model, radar = (found[name]["classes"]["flood"]["iou"] for name in ("segmenter", "radar labels"))
    assert model > 0.9 > 0.7 > radar
    kept = {
        folder.name: np.asarray(Picture.open(folder / "000000.png"))
        for folder in (flood_model / "masks").iterdir()
        if folder.name != "images"
    }
    assert kept.keys() == {"given", "kmeans", "model1", "prediction"}
    assert np.mean(kept["kmeans"] == blobs(0)) > 0.95 > np.mean(kept["given"] == blobs(0))
