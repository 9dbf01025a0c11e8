import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import Geod
from sklearn.metrics import f1_score

from s2bt.evaluation import metrics, probes, splits
from s2bt.evaluation.fitting import fit_head
from s2bt.models.folder import load_model
from s2bt.models.layers import BandStatistics
from s2bt.records.store import Example, RecordSet, write_records
from tests.makers import CLOUD, FIVE, PLANTS, box, lake, pixel_box, read_csv, write_raster, write_sites

random = np.random.default_rng(0)


def test_scores_match_the_papers_interval_and_scikit_learn():
    truth = np.array([1] * 14 + [0] * 15)
    predicted = np.where(np.isin(np.arange(29), (0, 1, 20)), 1 - truth, truth)
    scores = metrics.summarise(truth, predicted, 2)
    assert scores["accuracy_interval"] == pytest.approx([0.736, 0.964], abs=1e-3)
    assert (scores["f1"], scores["confusion"]) == (pytest.approx(f1_score(truth, predicted)), [[14, 1], [2, 12]])
    a, b = random.integers(0, 4, (2, 90))
    assert metrics.summarise(a, b, 4)["f1"] == pytest.approx(f1_score(a, b, average="macro"))


def test_effective_rank():
    assert probes.effective_rank(np.vstack([np.eye(5), -np.eye(5)])) == pytest.approx(5)
    assert probes.effective_rank(np.ones((9, 4), "f4")) == 0


@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(st.integers(0, 1000), st.floats(-70, 70))
def test_folds_share_no_date_or_no_ground(seed, latitude):
    draw = np.random.default_rng(seed)
    (lon, lat), dates = draw.random((2, 60)) * 0.05 + [[0], [latitude]], draw.integers(0, 7, 60)
    for name, folds in splits.protocols(dates, lon, lat).items():
        assert sorted(np.concatenate([test for _, test in folds])) == list(range(60))
        for train, test in folds:
            assert "dates" not in name or not set(dates[train]) & set(dates[test])
            a, b = (each.ravel() for each in np.meshgrid(train, test))
            assert "places" not in name or (Geod(ellps="WGS84").inv(lon[a], lat[a], lon[b], lat[b])[2] > 895).all()


def test_a_soft_label_is_fitted_as_a_probability():
    features, labels = np.repeat([[0.0], [1.0]], 200, axis=0), np.repeat([0.1, 1.0], 200)
    assert fit_head(features, labels, 2, np.arange(400), 1).probabilities(features[:1])[0, 0] == pytest.approx(
        0.1, abs=0.01
    )


def test_band_statistics_are_those_of_the_regions_valid_pixels():
    chips, mask = random.uniform(0.1, 0.4, (1, 64, 64, 2)).astype("f4"), box(5, 5, 30, 20, 64).astype("f4")
    chips[:, :10] = 0
    red, nir = chips[0, 10:30, 5:20].reshape(-1, 2).T
    values = np.array([red, nir, (nir - red) / (nir + red + 0.01)])
    found = BandStatistics(("B04", "B08"))(chips, mask[None, ..., None])[0, 0]
    np.testing.assert_allclose(found, [*values.mean(axis=1), *values.std(axis=1)], atol=1e-4)


def test_evaluate_holds_out_dates_and_places_beside_baselines(cli, classifier, valley_records):
    scores = cli("evaluate", f"--model={classifier}", f"--records={valley_records}", "--out=e", "--json").json["scores"]
    assert list(scores) == ["held-out dates", "held-out places", "held-out dates and places"]
    assert list(scores["held-out dates"]) == ["model", "NDVI", "FAI", "band statistics"]
    assert scores["held-out dates"]["model"]["accuracy"] > 0.95
    assert {"tsne.png", "confusion.png", "scores.json"} <= {path.name for path in Path("e").iterdir()}


def test_labels_that_say_nothing_score_at_chance(cli, tiny, valley_records):
    """A head that had seen its test regions would score near 1."""
    batch = next(RecordSet.open(valley_records).batches("train", 200))
    columns = zip(batch["chip"], batch["mask"][..., 0], batch["date"], batch["lon"], batch["lat"], strict=True)
    examples = [
        Example(chip, "", random.integers(2), mask, date=date, lon=lon, lat=lat)
        for chip, mask, date, lon, lat in columns
    ]
    write_records("noise", examples, tuple(FIVE), {}, ("a", "b"), regions=True)
    cli("train", "--records=noise", f"--encoder={tiny}", "--out=m")
    assert (
        cli("evaluate", "--model=m", "--records=noise", "--json").json["scores"]["held-out dates"]["model"]["accuracy"]
        < 0.68
    )


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    """Three classes of chip, each bright in one band."""
    examples = [
        Example(
            random.uniform(0.02, 0.1, (64, 64, 3)) + 0.15 * np.eye(3)[i % 3],
            "",
            i % 3,
            split="train" if i < 60 else "val",
        )
        for i in range(90)
    ]
    return write_records(
        tmp_path_factory.mktemp("colours"), examples, ("B02", "B03", "B04"), {}, ("b", "g", "r")
    ).folder


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--hidden=16"],
        ["--config=paper-eurosat", "--epochs=15", "--batch_size=20"],
        ["--fit=finetune", "--epochs=2"],
    ],
)
def test_each_kind_of_head_learns(cli, tiny, colours, flags):
    cli("train", f"--records={colours}", f"--encoder={tiny}", "--out=m", *flags)
    scores = cli("evaluate", "--model=m", f"--records={colours}", "--json").json["scores"]["the val split"]
    assert scores["model"]["accuracy"] == 1
    assert (load_model("m").without_head().identity == load_model(tiny).identity) == ("--fit=finetune" not in flags)


def test_an_encoder_gets_the_probe_table(cli, tiny, colours):
    scores = cli("evaluate", f"--model={tiny}", f"--records={colours}", "--out=e", "--json").json["scores"][
        "the val split"
    ]
    assert list(scores) == ["encoder", "untrained encoder", "band statistics"]
    assert scores["encoder"]["probes"] == dict.fromkeys(
        ["linear", "knn_5", "precision_at_10", "labels_20", "labels_50"], 1
    )


def test_the_papers_head_is_refitted_for_each_fold(cli, tiny, valley_records, monkeypatch):
    monkeypatch.setattr(splits, "protocols", lambda dates, *_: {"dates": splits.by_group(dates, 2)})
    cli(
        "train",
        f"--records={valley_records}",
        f"--encoder={tiny}",
        "--out=m",
        "--config=paper-vegetation",
        "--epochs=2",
    )
    scores = cli("evaluate", "--model=m", f"--records={valley_records}", "--json").json["scores"]["held-out dates"][
        "model"
    ]
    assert scores["count"] == RecordSet.open(valley_records).counts["train"]
    assert not load_model("m").head.region


def test_a_map_marks_the_mat_and_leaves_clouds_and_the_outside_blank(cli, classifier):
    write_raster("2024-08-01.tif", lake((PLANTS, box(40, 64, 80, 128)), (CLOUD, box(150, 0, 200, 200))), names=FIVE)
    cli(
        "classify",
        f"--model={classifier}",
        "2024-08-01.tif",
        f"--sites={write_sites('s.json', {'a': pixel_box(24, 24, 176, 176)})}",
        "--out=m",
    )
    with rasterio.open("m/2024-08-01.tif") as dataset:
        scores = dataset.read(1)
        assert dataset.res == (80, 80)
    np.testing.assert_array_equal(scores > 0.5, box(5, 8, 10, 16, 25))
    assert np.isnan(scores[19:]).all()
    assert np.isnan(scores[:, :3]).all()
    assert len(json.loads(Path("m/2024-08-01.geojson").read_text())["features"]) == 1


def test_rows_are_scored_in_their_order_with_no_labels(cli, classifier):
    write_raster(
        "s/2024-08-01.tif", lake((PLANTS, box(100, 100, 130, 130)), (CLOUD, box(150, 0, 200, 200))), names=FIVE
    )
    shapes = [pixel_box(110, 110, 120, 120), pixel_box(170, 50, 180, 60), pixel_box(40, 40, 50, 50)]
    Path("t.csv").write_text(
        "note;wkt\n" + "".join(f"{note};{shape}\n" for note, shape in zip(("=A1", "-3", "c"), shapes, strict=True))
    )
    assert "rows 3" in cli("classify", f"--model={classifier}", "--rois=t.csv", "--scenes=s", "--out=o.csv").err
    rows = read_csv("o.csv")
    assert [(row["note"], row["score"] and round(float(row["score"]))) for row in rows] == [
        ("'=A1", 1),
        ("-3", ""),
        ("c", 0),
    ]
    assert (
        "would replace"
        in cli("classify", f"--model={classifier}", "--rois=t.csv", "--scenes=s", "--out=t.csv", status=1).err
    )


def test_missing_bands_and_files_are_clear_and_leave_nothing(cli, classifier, tiny):
    write_raster("rgb.tif", lake()[:3], names=FIVE[:3])
    assert "needs B08" in cli("classify", f"--model={classifier}", "rgb.tif", "--out=m", status=1).err
    assert "does not exist" in cli("classify", f"--model={classifier}", "nothing.tif", "--out=m", status=1).err
    assert "s2bt train" in cli("classify", f"--model={tiny}", "rgb.tif", "--out=m", status=1).err
    assert "does not exist" in cli("train", "--records=nothing", "--out=m", status=1).err
    assert not Path("m").exists()
