import contextlib
import io
import json
import os
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from data_prep import eurosat, rois, scenes
from s2bt import bands, storage
from s2bt.cli.command import run
from s2bt.cli.main import COMMANDS
from s2bt.imagery import access
from s2bt.jobs.simulation import simulate
from s2bt.models.folder import Model, stage_model
from s2bt.models.networks import build_encoder
from s2bt.models.spec import EncoderSpec
from s2bt.models.weights import weights_of
from s2bt.records.prepare import records_from_regions
from s2bt.retrieval.build import build_index
from s2bt.training.classifier import train
from tests.makers import FIVE, QUICK, X0, blobs, mat_image, north_up, write_raster
from tests.server import Server

# Two logical processors, for the replica tests. It has to be said before TensorFlow's first operation.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("S2BT_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setattr(access, "BACKOFF_S", 0.001)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("S2BT_DATA"):
        pytest.skip("S2BT_DATA names no folder of real data")
    return Path(os.environ["S2BT_DATA"])


def run_command(name, *arguments, status=0):
    """Runs a command as its entry point does, and checks its exit status."""
    function = (COMMANDS | {"eurosat": eurosat.main, "rois": rois.main, "scenes": scenes.main})[name]
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as stop:
        run(name, function, [str(argument) for argument in arguments])
    assert stop.value.code == status, err.getvalue()
    parsed = json.loads(out.getvalue()) if "--json" in arguments and out.getvalue() else None
    return SimpleNamespace(out=out.getvalue(), err=err.getvalue(), json=parsed)


@pytest.fixture(scope="session")
def cli():
    return run_command


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "served") as running:
        yield running


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a small untrained encoder with the bundled one's structure."""
    spec = EncoderSpec(bands.RGB, (0.1,) * 3, (0.05,) * 3, blocks=(1, 1), width=8, pooled=(1, 2), spectral=8)
    keras.utils.set_random_seed(0)
    folder = tmp_path_factory.mktemp("tiny")
    with storage.output_folder(folder, "encoder") as output:
        output.commit(stage_model(Model(spec, weights_of(build_encoder(spec, bands.ALL))), output))
    return folder


@pytest.fixture(scope="session")
def valley(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("valley"))


@pytest.fixture(scope="session")
def valley_records(valley, tmp_path_factory):
    return records_from_regions(valley.labels, tmp_path_factory.mktemp("records"), [valley.scenes]).folder


@pytest.fixture(scope="session")
def classifier(valley_records, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    train(valley_records, folder, tiny, bands=bands.TEN_METRE)
    return folder


@pytest.fixture(scope="session")
def segment_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("segment_data")
    for seed in range(5):
        place = north_up(x=X0 + 2000 * seed)
        write_raster(folder / f"images/{seed}.tif", mat_image(blobs(seed)), place, names=FIVE)
        write_raster(folder / f"masks/{seed}.tif", blobs(seed).astype("uint8"), place)
    return folder


@pytest.fixture(scope="session")
def segmenter(segment_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("segmenter")
    run_command("train-segmenter", f"--data={segment_data}", f"--out={folder}", "--classes=water:0,mat:1", *QUICK)
    return folder


@pytest.fixture(scope="session")
def flood_data(tmp_path_factory):
    """Speckled radar everywhere, and true masks only for the test split."""
    folder = tmp_path_factory.mktemp("flood_data")
    for seed, split in enumerate(["train"] * 5 + ["test"]):
        radar = np.where(blobs(seed), 90, 150) + np.random.default_rng(seed).normal(0, 40, (96, 96))
        files = {
            "s2_after": np.where(blobs(seed)[..., None], (10, 20, 45), (70, 110, 30)),
            "s1_after": radar.clip(1, 255),
        }
        for name, array in (files | ({"masks": blobs(seed) * 255} if split == "test" else {})).items():
            (folder / split / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array.astype("uint8")).save(folder / split / name / f"{seed}<i>.png")
    return folder


@pytest.fixture(scope="session")
def flood_model(flood_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("flood_model")
    run_command(
        "train-segmenter", "--config=flood", "--refine=kmeans", f"--data={flood_data}", f"--out={folder}", *QUICK
    )
    return folder


@pytest.fixture(scope="session")
def valley_index(valley, tiny, tmp_path_factory):
    return build_index([valley.scenes], tmp_path_factory.mktemp("valley_index"), tiny).folder
