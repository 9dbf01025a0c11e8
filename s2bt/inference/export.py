"""A model as a TF Serving version: a SavedModel with its preprocessing inside, and a warm-up file."""

import json
import shutil
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from s2bt import storage
from s2bt.bands import Bands
from s2bt.errors import S2btError
from s2bt.grid import CHIP
from s2bt.inference.forward import WHOLE_CHIP
from s2bt.inference.frozen import frozen_network
from s2bt.models.folder import Model, load_model
from s2bt.models.networks import probabilities


def _write_warmup(path: Path, requests: dict[str, dict[str, np.ndarray]]) -> None:
    from tensorflow_serving.apis import prediction_log_pb2

    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature, inputs in requests.items():
            entry = prediction_log_pb2.PredictionLog()
            entry.predict_log.request.model_spec.signature_name = signature
            for name, value in inputs.items():
                entry.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(value))
            writer.write(entry.SerializeToString())


def _write_version(folder: Path, model: Model, bands: Bands) -> None:
    network = frozen_network(model, bands, policy="float32")

    def region(chips: Any, mask: Any) -> dict[str, Any]:
        regions = WHOLE_CHIP if model.head and not model.head.region else mask[..., None]
        outputs = network([chips, tf.convert_to_tensor(regions)], training=False)[:, 0]
        if not model.head:
            return {"embedding": outputs}
        return {"score": probabilities(outputs)[:, 0] if model.head.outputs == 1 else probabilities(outputs)}

    chips = tf.TensorSpec((None, CHIP, CHIP, len(bands)), name="chips")
    archive = keras.export.ExportArchive()
    archive.track(network)
    archive.add_endpoint("serving_default", lambda chips: region(chips, WHOLE_CHIP[..., 0]), [chips])
    archive.add_endpoint("region", region, [chips, tf.TensorSpec((None, CHIP, CHIP), name="mask")])
    archive.write_out(str(folder), verbose=False)
    extra = folder / "assets.extra"
    extra.mkdir()
    sample = {"chips": np.full((1, CHIP, CHIP, len(bands)), 0.1, np.float32)}
    _write_warmup(
        extra / "tf_serving_warmup_requests",
        {"serving_default": sample, "region": sample | {"mask": WHOLE_CHIP[..., 0]}},
    )
    about = {"kind": model.kind, "bands": bands, "classes": model.head and model.head.classes, "chip_size": CHIP}
    (extra / "s2bt.json").write_text(json.dumps(about, indent=1), encoding="utf-8")


def export(model: storage.PathLike | Model | None, out: storage.PathLike, bands: Bands = ()) -> Path:
    """Writes the next `out/<version>/`. An encoder takes `bands`, by default all that it can."""
    loaded, folder = load_model(model), Path(out)
    if loaded.head and bands and bands != loaded.head.bands:
        raise S2btError(f"This classifier takes {', '.join(loaded.head.bands)}. Leave out --bands.")
    taken = loaded.head.bands if loaded.head else bands or loaded.encoder.accepted
    loaded.input_bands(taken, "--bands")
    with storage.locked(folder):
        # The server takes any numbered folder as a version, so the number comes last.
        staging = folder / storage.STAGING
        shutil.rmtree(staging, ignore_errors=True)
        try:
            _write_version(staging, loaded, taken)
            version = 1 + max((int(path.name) for path in folder.iterdir() if path.name.isdecimal()), default=0)
            return staging.rename(folder / str(version))
        finally:
            shutil.rmtree(staging, ignore_errors=True)
