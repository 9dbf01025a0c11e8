"""Every writing command, killed, out of disk space and beside another run; and the limits, under a memory cap."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio
import safetensors.numpy
from PIL import Image

from s2bt import storage
from s2bt.errors import S2btError
from s2bt.models.folder import WEIGHTS
from tests.makers import (
    FIVE,
    PLANTS,
    QUICK,
    SMALL,
    UTM,
    contents,
    disc,
    lake,
    north_up,
    pixel_box,
    serve_item,
    write_raster,
    write_sites,
)

COMMANDS = ["eurosat", "rois", "scenes", "pretrain", "pretrain-text", "train", "evaluate", "classify", "export",
            "embed", "index", "detect", "monitor", "train-segmenter", "segment"]  # fmt: skip
KILLS = int(os.environ.get("S2BT_KILLS", "2"))  # Of each command.


def faulty(fault, amount, name, *flags):
    module = [f"data_prep.{name}"] if name in ("eurosat", "rois", "scenes") else ["s2bt", name]
    command = [
        sys.executable,
        "-B",
        Path(__file__).with_name("faulty.py"),
        fault,
        str(amount),
        *module,
        *map(str, flags),
    ]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


@pytest.fixture
def command(request, valley, valley_records, tiny, classifier, segment_data, segmenter, server):
    days = [lake((PLANTS, disc(100, 100, 9 * day))) for day in range(1, 4)]
    for day, values in enumerate(days):
        write_raster(f"s/2024-05-1{day}.tif", values, names=FIVE)
    server.set(items=[serve_item(server, f"2024-05-1{day}", values) for day, values in enumerate(days)])
    write_sites("sites.geojson", {"Alba": pixel_box(20, 20, 180, 180)})
    for number in range(20):
        kind, pixels = ("Forest", "River")[number % 2], np.random.default_rng(number).integers(99, size=(64, 64, 3))
        Path("e", kind).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype("uint8")).save(f"e/{kind}/{kind}_{number}.jpg")
    rows = (f"{path},a {path.parent.name} seen from above\n" for path in sorted(Path("e").rglob("*.jpg")))
    Path("pairs.csv").write_text("image,text\n" + "".join(rows))
    flags = {
        "eurosat": ["--source=e", "--splits=hash"],
        "rois": [f"--labels={valley.labels}", f"--scenes={valley.scenes}"],
        "scenes": ["s"],
        "pretrain": [f"--records={valley_records}", *SMALL, "--epochs=3"],
        "pretrain-text": ["--pairs=pairs.csv", f"--init={tiny}", "--text_model=doc2vec", "--epochs=2"],
        "train": [f"--records={valley_records}", f"--encoder={tiny}"],
        "evaluate": [f"--data={segment_data}", f"--model={segmenter}"],
        "classify": ["s", f"--model={classifier}"],
        "export": [f"--model={tiny}"],
        "embed": ["s", f"--encoder={tiny}"],
        "index": ["s", f"--encoder={tiny}"],
        "detect": ["s", "--sites=sites.geojson"],
        "monitor": ["--sites=sites.geojson", "--since=2024-01-01", f"--catalog={server.url}"],
        "train-segmenter": [f"--data={segment_data}", *QUICK, "--epochs=2"],
        "segment": ["s", f"--model={segmenter}", "--polygons"],
    }[request.param]
    return [request.param, *flags, "--out=out/v.npz" if request.param == "embed" else "--out=out"]


class Close:
    """Numbers that equal others within rounding: sums on several threads vary in their last digits."""

    def __init__(self, values):
        self.values = values

    def __eq__(self, other):
        return np.allclose(self.values, other.values, rtol=1e-3, atol=1e-4)


def result():
    """Without a SavedModel's own files, which TensorFlow orders differently in each process."""
    found = {name: digest for name, digest in contents("out").items() if not re.search(r"\.pb$|variables", name)}
    if WEIGHTS in found and "manifest.json" in found:
        manifest = json.loads(Path("out/manifest.json").read_text())
        losses = [epoch["loss"] for epoch in manifest["made_from"].pop("history", [])]
        weights = sorted(safetensors.numpy.load_file(f"out/{WEIGHTS}").items())
        found |= {
            "manifest.json": (manifest, Close(losses)),
            WEIGHTS: Close(np.hstack([w.ravel() for _, w in weights])),
        }
    return found


def restart():
    shutil.rmtree("out", ignore_errors=True)
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")


def whole_or_refused(expected):
    """A folder that opens holds only whole files. An index may hold fewer scenes."""
    try:
        manifest = storage.read_manifest("out", storage.kind_of("out"))
    except S2btError:
        return True
    found = result()
    return all(found[name] == expected[name] for name in manifest["files"])


@pytest.mark.parametrize("command", COMMANDS, indirect=True)
def test_after_a_kill_or_a_full_disk_a_rerun_ends_as_an_undisturbed_run(command):
    restart()
    changes = int(faulty("kill", 0, *command).stdout.split()[-1])
    expected, largest = result(), max(path.stat().st_size for path in Path("out").rglob("*") if path.is_file())
    assert len(expected) > 1
    assert (WEIGHTS in expected) == (command[0] in ("pretrain", "pretrain-text", "train", "train-segmenter", "index"))
    if command[0] != "embed":  # One file, replaced whole, needs no lock.
        with storage.locked(Path("out")):
            assert "Another run" in faulty("kill", 0, *command).stderr
        assert result() == expected
    restart()
    full = faulty("full", largest // 2, *command)
    assert (full.returncode, "Traceback" in full.stderr, "free space" in full.stderr) == (1, False, True), full.stderr
    assert whole_or_refused(expected)
    moments = random.Random(command[0])
    for number in range(KILLS):  # Each run carries on from the last. One that has less left to do may end by itself.
        killed = faulty("kill", moments.randint(changes // 2 * number // KILLS + 1, changes - 1), *command)
        assert killed.returncode in (-9, 0), killed.stderr
        assert whole_or_refused(expected)
    if not Path("out/1").exists():  # Each whole export is a new version.
        assert faulty("kill", 0, *command).returncode == 0
    assert {name: digest for name, digest in result().items() if not name.startswith(("2/", storage.LOCK))} == expected


def huge_raster():
    size = {"width": 150_000, "height": 150_000, "count": 4, "dtype": "uint16", "blockxsize": 4096, "blockysize": 4096}
    with rasterio.open("x.tif", "w", crs=UTM, transform=north_up(), tiled=True, sparse_ok=True, **size):
        return ["x.tif"], "pixels on a side"


def many_rows():
    Path("x.csv").write_text("lon,lat\n" + "1,2\n" * 5_000_000)
    return ["ok.tif", "--sites=x.csv"], "rows"


def many_vertices():
    angles = np.linspace(0, 6.28, 1_000_001)
    write_sites("x.geojson", {"a": pixel_box(0, 0, 1, 1).__class__(np.round(np.c_[np.cos(angles), np.sin(angles)], 6))})
    return ["ok.tif", "--sites=x.geojson"], "vertices"


def zip_bomb():
    with zipfile.ZipFile("x.zip", "w", zipfile.ZIP_DEFLATED) as archive, archive.open("B04.jp2", "w") as file:
        for _ in range(300):
            file.write(bytes(1 << 20))
    return ["x.zip"], "past the limits"


@pytest.mark.parametrize("make", [huge_raster, many_rows, many_vertices, zip_bomb])
def test_past_a_limit_the_refusal_needs_little_memory(make):
    write_raster("ok.tif", lake(), names=FIVE)
    flags, message = make()
    # The limit counts the 64 MB that `machine.keep_memory` reserves and does not touch.
    refused = faulty("memory", 700, "detect", *flags, "--out=out")
    assert (refused.returncode, message in refused.stderr) == (1, True), refused.stderr
    assert not Path("out").exists()
