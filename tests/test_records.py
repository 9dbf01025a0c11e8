import hashlib
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from psutil import Process

from s2bt.errors import S2btError
from s2bt.records import eurosat, store
from s2bt.records.dataset import epoch_dataset
from s2bt.records.store import Example, RecordSet, write_records
from tests.makers import FIVE, PLANTS, box, lake, pixel_box, write_raster

SPLITS = {"train": ["Forest_1", "River_7"], "val": ["River_2"], "test": ["SeaLake_9"]}
IN_FILES = np.arange(1, 14, dtype="uint16") * 100
IN_RECORDS = np.array([1, 2, 3, 4, 5, 6, 7, 8, 13, 9, 10, 11, 12]) / 100  # B8A moves from last to ninth.


def first(folder, split="train"):
    return next(RecordSet.open(folder).batches(split))


@pytest.fixture
def copy():
    for split, stems in SPLITS.items():
        Path(f"eurosat-{split}.txt").write_text("".join(f"{stem}.jpg\n" for stem in [*stems, "Pasture_5"]))
        for stem in stems:
            write_raster(f"ms/tif/{stem.split('_')[0]}/{stem}.tif", np.tile(IN_FILES[:, None, None], (1, 64, 64)))
            Path("rgb").mkdir(exist_ok=True)
            Image.new("RGB", (64, 64), (255, 0, 51)).save(f"rgb/{stem}.png")
    shutil.make_archive("ms", "zip", "ms")
    shutil.make_archive("rgb", "zip", "rgb")


@pytest.mark.parametrize("source", ["ms", "ms.zip", "rgb", "rgb.zip"])
def test_eurosat_keeps_band_order_classes_and_splits(copy, cli, source):
    assert cli("eurosat", f"--source={source}", "--out=r", "--json").json["counts"] == {"train": 2, "val": 1, "test": 1}
    assert first("r")["label"].tolist() == [1, 8]
    np.testing.assert_allclose(
        first("r")["chip"][0, 0, 0], IN_RECORDS if "ms" in source else [0.055, 0, 0.275], atol=1e-6
    )


def test_eurosat_is_downloaded_and_checked(copy, cli, server, monkeypatch):
    for name in eurosat.SHA256:
        shutil.move("ms.zip" if name.endswith(".zip") else name, server.folder / name)
    monkeypatch.setattr(eurosat, "MIRROR", server.url)
    assert "wrong checksum" in cli("eurosat", "--out=r", status=1).err
    monkeypatch.setattr(
        eurosat, "SHA256", {n: hashlib.sha256((server.folder / n).read_bytes()).hexdigest() for n in eurosat.SHA256}
    )
    cli("eurosat", "--out=r", "--rgb")
    np.testing.assert_allclose(first("r", "test")["chip"][0, 0, 0], [0.02, 0.03, 0.04])


def test_eurosat_without_its_lists_says_that_the_split_is_not_standard(copy, cli, server, monkeypatch):
    Path("eurosat-train.txt").unlink()
    monkeypatch.setattr(eurosat, "MIRROR", server.url)
    assert "not the standard one" in cli("eurosat", "--source=rgb", "--out=r").err
    assert (sum(RecordSet.open("r").counts.values()), RecordSet.open("r").manifest["made_from"]["splits"]) == (
        4,
        "hash",
    )


def test_eurosat_from_rows_in_the_layout_of_tensorflow_datasets(copy, cli, monkeypatch):
    rows = {"filename": ["Forest_1.tif", "River_2.tif"], "sentinel2": np.tile(IN_FILES.astype("f4"), (2, 64, 64, 1))}
    monkeypatch.setitem(
        sys.modules,
        "tensorflow_datasets",
        types.SimpleNamespace(load=lambda *_, **__: tf.data.Dataset.from_tensor_slices(rows)),
    )
    cli("eurosat", "--source=tfds", "--out=r")
    np.testing.assert_allclose(first("r", "val")["chip"][0, 0, 0], IN_RECORDS, atol=1e-6)


def test_a_region_is_centred_with_its_mask_and_unknown_chips_keep_their_weak_label(cli):
    values = lake((PLANTS, box(50, 80, 60, 100)))
    write_raster("s/2023-04-09.tif", values, names=FIVE)
    Path("t.csv").write_text(f'wkt,label\n"{pixel_box(50, 80, 60, 100)}",1\n"{pixel_box(120, 120, 130, 130)}",0\n')
    cli("rois", "--labels=t.csv", "--scenes=s", "--out=r", "--unknown=5")
    batch = first("r")
    np.testing.assert_allclose(batch["chip"][0], np.moveaxis(values[:, 23:87, 58:122], 0, -1) / 10000, atol=1e-6)
    np.testing.assert_array_equal(batch["mask"][0, ..., 0], box(27, 22, 37, 42, 64))
    assert batch["label"] == pytest.approx([1, 0] + [0.1] * 5)
    assert ((batch["chip"][2:, ..., 3] > 0.35) * batch["mask"][2:, ..., 0]).sum() == 0


def test_unlabelled_chips_from_scenes_and_arrays(cli):
    write_raster("s.tif", lake(size=128), names=FIVE)
    np.save("chips.npy", np.full((3, 4, 64, 64), 1250, "uint16"))
    result = cli("scenes", "chips.npy", "s.tif", "--bands=B08,B04,B03,B02", "--scale=10000", "--out=r", "--json").json
    assert (result["counts"], result["bands"]) == ({"train": 7}, FIVE[:4])
    np.testing.assert_allclose(first("r")["chip"][[0, 3], 0, 0, 3], [0.125, 0.3], atol=0.004)


def test_an_epoch_shows_each_example_once_and_small_sets_more(monkeypatch):
    monkeypatch.setattr(store, "SHARD_BYTES", 100_000)
    large = write_records("a", (Example(np.full((64, 64, 1), 0.1), "", i) for i in range(20)), ("B04",), {})
    small = write_records("b", (Example(np.full((64, 64, 2), 0.2), "", 50 + i) for i in range(2)), ("B02", "B04"), {})
    assert len(large.shards("train")) == 3

    def epoch(seed):
        batches = epoch_dataset(
            [large, small], ("B02", "B04"), 4, seed, lambda batch, _: (batch["label"], batch["chip"][:, 0, 0]), 0.2
        )
        return [
            (int(label), *pixel.round(3).tolist())
            for batch in batches.as_numpy_iterator()
            for label, pixel in zip(*batch, strict=True)
        ]

    assert np.array(sorted(epoch(1))) == pytest.approx(
        np.array([(i, 0, 0.1) for i in range(20)] + [(i, 0.2, 0.2) for i in (50, 50, 51, 51)])
    )
    assert epoch(1) == epoch(1) != epoch(2)


def test_a_corrupt_shard_is_refused():
    records = write_records("r", [Example(np.full((64, 64, 1), 0.1), "")], ("B04",), {})
    shard = Path(records.shards("train")[0])
    shard.write_bytes(shard.read_bytes().replace(b"\xe8\x03", b"\xe9\x03", 1))
    with pytest.raises(S2btError, match="corrupt"):
        first("r")


def test_regions_of_many_scenes_keep_few_files_open(cli, monkeypatch):
    days, counts = [f"2024-01-{day:02}" for day in range(1, 13)], []
    for day in days:
        write_raster(f"scenes/{day}.tif", lake(size=80), names=FIVE)
    Path("l.csv").write_text("\n".join(["date;wkt;label", *(f"{d};{pixel_box(30, 30, 40, 40)};1" for d in days)]))
    serialised = Example.serialised

    def counting(example):
        counts.append(sum(file.path.endswith(".tif") and "/2024-01-" in file.path for file in Process().open_files()))
        return serialised(example)

    monkeypatch.setattr(Example, "serialised", counting)
    cli("rois", "--labels=l.csv", "--scenes=scenes", "--out=records")
    assert len(counts) == 12
    assert max(counts) <= 2
