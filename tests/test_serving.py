import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
import requests
import tensorflow as tf
import yaml
from google.protobuf import text_format
from scipy import special
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2
from tensorflow_serving.config import model_server_config_pb2

from s2bt import bands
from s2bt.inference.export import export
from s2bt.inference.forward import Forward
from s2bt.models.folder import load_model, load_segmenter
from s2bt.records.store import RecordSet
from s2bt.segmentation.predict import Predictor
from s2bt.training.classifier import train
from tests.makers import FIVE, PLANTS, blobs, box, lake, mat_image, write_raster


@pytest.fixture(autouse=True)
def _exact(monkeypatch):
    monkeypatch.setenv("S2BT_PRECISION", "float32")


@pytest.fixture(scope="module")
def served(classifier, tiny, segmenter, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for name, model in {"s2bt": classifier, "vectors": tiny, "pixels": segmenter}.items():
        export(model, folder / name, name=name)
    command = [sys.executable, Path(__file__).with_name("serving.py"), folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        rpc, rest = process.stdout.readline().split()
        yield SimpleNamespace(folder=folder, grpc=f"127.0.0.1:{rpc}", rest=f"http://127.0.0.1:{rest}")
        process.kill()


def predict(served, name, signature="", **inputs):
    body = {"signature_name": signature, "inputs": {key: array.tolist() for key, array in inputs.items()}}
    return requests.post(f"{served.rest}/v1/models/{name}:predict", json=body).json()["outputs"]


def test_every_kind_of_export_gives_the_live_models_outputs(served, classifier, tiny, segmenter, valley_records):
    batch = next(RecordSet.open(valley_records).batches("train", 6))
    chips, masks, live = batch["chip"][..., :4], batch["mask"], Forward(load_model(classifier), bands.TEN_METRE, "")
    np.testing.assert_allclose(predict(served, "s2bt", chips=chips), live(chips)[:, 0, 0], atol=1e-4)
    np.testing.assert_allclose(
        predict(served, "s2bt", "region", chips=chips, mask=masks[..., 0]), live(chips, masks)[:, 0, 0], atol=1e-4
    )
    chips = np.random.default_rng(0).random((2, 64, 64, 13), np.float32) / 4
    np.testing.assert_allclose(
        predict(served, "vectors", chips=chips), Forward(load_model(tiny), bands.ALL, "")(chips)[:, 0], atol=1e-4
    )
    image = np.moveaxis(mat_image(blobs(9))[:, :70, :90], 0, -1) / np.float32(10000)
    found, logits = (
        predict(served, "pixels", images=image[None]),
        Predictor(load_segmenter(segmenter), True).logits(image),
    )
    np.testing.assert_allclose(found["score"][0], special.softmax(logits, -1), atol=1e-4)
    assert np.mean(found["classes"][0] == blobs(9)[:70, :90]) > 0.95
    about = json.loads(predict(served, "pixels", "about", any=np.zeros(1, int))[0])
    assert (about["bands"], about["classes"]) == (FIVE, ["water", "mat"])


@pytest.mark.parametrize("name", ["s2bt", "vectors", "pixels"])
def test_an_export_has_plain_ops_a_warm_up_that_runs_and_configs_that_parse(served, name):
    folder = served.folder / name
    (graph,) = saved_model_pb2.SavedModel.FromString((folder / "1/saved_model.pb").read_bytes()).meta_graphs
    assert not [
        op.name
        for op in graph.meta_info_def.stripped_op_list.op
        if op.name.startswith("_") or "PyFunc" in op.name or ">" in op.name
    ]
    for record in tf.data.TFRecordDataset(
        str(folder / "1/assets.extra/tf_serving_warmup_requests")
    ).as_numpy_iterator():
        request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
        assert predict(
            served,
            name,
            request.model_spec.signature_name,
            **{k: tf.make_ndarray(v) for k, v in request.inputs.items()},
        )
    (config,) = text_format.Parse(
        (folder / "models.config").read_text(), model_server_config_pb2.ModelServerConfig()
    ).model_config_list.config
    assert yaml.safe_load((folder / "compose.yaml").read_text())["services"]["serving"]["volumes"] == [
        f".:{config.base_path}:ro"
    ]


def test_versions_count_up_and_edited_configs_stay(cli, tiny, classifier):
    assert cli("export", f"--model={tiny}", "--out=s", "--json").json["out"] == str(Path("s/1"))
    Path("s/batching.config").write_text("mine")
    assert cli("export", f"--model={tiny}", "--out=s", "--json").json["out"] == str(Path("s/2"))
    assert Path("s/batching.config").read_text() == "mine"
    assert "another kind" in cli("export", f"--model={classifier}", "--out=s", status=1).err
    assert "cannot name" in cli("export", "--out=t", '--name=a"b', status=1).err


@pytest.mark.parametrize("protocol", ["grpc", "rest"])
def test_a_server_scores_as_the_local_model_does_through_passing_faults(served, classifier, valley, cli, protocol):
    server = f"--server={getattr(served, protocol)}"
    flags = [f"--rois={valley.labels}", f"--scenes={valley.scenes}", "--out=s.csv", "--json"]
    local = cli("classify", f"--model={classifier}", *flags).json["scores"]
    (served.folder / "faults").write_text("busy hang pass busy")
    np.testing.assert_allclose(cli("classify", server, "--deadline=2", *flags).json["scores"], local, atol=2e-3)
    image = lake((PLANTS, box(40, 40, 90, 90)))[:, :100, :130]
    image[:, :10] = 0
    write_raster("lake.tif", image, names=FIVE)
    for out, source in (("here", f"--model={classifier}"), ("there", server)):
        cli("classify", "lake.tif", source, "--cell=4", f"--out={out}")
    with rasterio.open("here/lake.tif") as here, rasterio.open("there/lake.tif") as there:
        np.testing.assert_allclose(there.read(), here.read(), atol=2e-3)


@pytest.mark.parametrize("protocol", ["grpc", "rest"])
def test_a_wrong_or_failing_server_is_named_and_nothing_is_written(served, valley_records, tiny, cli, protocol):
    address = getattr(served, protocol)
    write_raster("lake.tif", lake()[:, :64, :64], names=FIVE)
    write_raster("rgb.tif", lake()[:3], names=FIVE[:3])
    train(valley_records, "other", tiny, bands=bands.RGB)
    for faults, flags, message in (
        ("", ["rgb.tif", f"--server={address}"], "needs B08"),
        ("", ["lake.tif", f"--server={address}", "--model=other"], "is not --model (B02, B03, B04;"),
        ("", ["lake.tif", f"--server={address}/vectors"], "kind 'encoder'"),
        ("", ["lake.tif", f"--server={address}/nothing"], "Servable not found"),
        ("pass garbage", ["lake.tif", f"--server={address}"], "not TF Serving's"),
        ("pass" + " busy" * 6, ["lake.tif", f"--server={address}"], "failed"),
    ):
        (served.folder / "faults").write_text(faults)
        assert message in cli("classify", *flags, "--out=m", status=1).err
        assert not Path("m").exists()
