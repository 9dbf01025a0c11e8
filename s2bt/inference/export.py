"""A model as a TF Serving version: a SavedModel with its preprocessing inside, a warm-up file, and server configs."""

import json
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from s2bt import storage
from s2bt.bands import Bands
from s2bt.errors import S2btError
from s2bt.grid import CHIP
from s2bt.inference.classify import usual_cell
from s2bt.inference.forward import WHOLE_CHIP
from s2bt.inference.frozen import frozen_network
from s2bt.inference.options import NAME, REGIONS, check_name
from s2bt.models.folder import Model, Segmenter, load_any
from s2bt.models.networks import probabilities
from s2bt.models.spec import MULTIPLE

IMAGE = "tensorflow/serving:2.20.0"

Endpoints = dict[str, tuple[Callable[..., Any], list[tf.TensorSpec]]]


def _chip_endpoints(network: Any, model: Model, bands: Bands) -> Endpoints:
    def run(chips: Any, masks: Any) -> Any:
        outputs = network([chips, tf.convert_to_tensor(masks)], training=False)
        return probabilities(outputs) if model.head else outputs

    def region(chips: Any, mask: Any) -> dict[str, Any]:
        outputs = run(chips, WHOLE_CHIP if model.head and not model.head.region else mask[..., None])[:, 0]
        return (
            {"score": outputs[:, 0] if model.head.outputs == 1 else outputs} if model.head else {"embedding": outputs}
        )

    chips, pixels = tf.TensorSpec((None, CHIP, CHIP, len(bands)), name="chips"), (None, CHIP, CHIP)
    endpoints: Endpoints = {
        "serving_default": (lambda chips: region(chips, WHOLE_CHIP[..., 0]), [chips]),
        "region": (region, [chips, tf.TensorSpec(pixels, name="mask")]),
    }
    if model.head and model.head.region:
        numbers = tf.TensorSpec(pixels, tf.int32, "numbers")
        endpoints["regions"] = (
            lambda chips, numbers: {"score": run(chips, tf.one_hot(numbers, REGIONS))},
            [chips, numbers],
        )
    return endpoints


def _pixel_endpoints(network: Any, model: Segmenter) -> Endpoints:
    def run(images: Any) -> dict[str, Any]:
        height, width = tf.unstack(tf.shape(images)[1:3])
        padded = tf.pad(images, [[0, 0], [0, -height % MULTIPLE], [0, -width % MULTIPLE], [0, 0]], "SYMMETRIC")
        logits = network(padded, training=False)[:, :height, :width]
        return {"classes": tf.gather(model.spec.numbers, tf.argmax(logits, -1)), "score": tf.nn.softmax(logits)}

    return {"serving_default": (run, [tf.TensorSpec((None, None, None, len(model.spec.bands)), name="images")])}


def _about(model: Model | Segmenter, bands: Bands) -> dict[str, Any]:
    about = {"kind": model.kind, "format": 2, "bands": bands, "identity": model.identity}
    if isinstance(model, Segmenter):
        units = "as stored" if model.spec.raw else "reflectance"
        return about | {"classes": model.spec.classes, "numbers": model.spec.numbers, "units": units}
    about |= {"classes": model.head and model.head.classes, "chip_size": CHIP}
    return about | ({"region": model.head.region, "cell": usual_cell(model)} if model.head else {})


def _write_warmup(path: Path, endpoints: Endpoints) -> None:
    from tensorflow_serving.apis import prediction_log_pb2

    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature, (_, inputs) in endpoints.items():
            entry = prediction_log_pb2.PredictionLog()
            entry.predict_log.request.model_spec.signature_name = signature
            for spec in inputs:
                sample = np.full([1, *(side or CHIP for side in spec.shape[1:])], 0.1).astype(spec.dtype.as_numpy_dtype)
                entry.predict_log.request.inputs[spec.name].CopyFrom(tf.make_tensor_proto(sample))
            writer.write(entry.SerializeToString(deterministic=True))


def _write_version(folder: Path, model: Model | Segmenter, bands: Bands) -> None:
    network, about = frozen_network(model, bands, policy="float32"), json.dumps(_about(model, bands), indent=1)
    endpoints = (
        _pixel_endpoints(network, model) if isinstance(model, Segmenter) else _chip_endpoints(network, model, bands)
    )
    archive = keras.export.ExportArchive()
    archive.track(network)
    # A batching server needs an output row for each input row, so `about` takes a list of any numbers.
    asking = (lambda rows: {"about": tf.fill(tf.shape(rows), about)}, [tf.TensorSpec((None,), tf.int32, "any")])
    for name, (function, inputs) in (endpoints | {"about": asking}).items():
        archive.add_endpoint(name, function, inputs)
    archive.write_out(str(folder), verbose=False)
    extra = folder / "assets.extra"
    extra.mkdir()
    _write_warmup(extra / "tf_serving_warmup_requests", endpoints)
    (extra / "s2bt.json").write_text(about, encoding="utf-8")


def _server_flags(name: str) -> list[str]:
    root = f"/models/{name}"
    return [
        f"--model_config_file={root}/models.config",
        "--enable_batching",
        f"--batching_parameters_file={root}/batching.config",
    ]


def docker_line(out: storage.PathLike, name: str = NAME) -> str:
    ports = ["-p", "127.0.0.1:8500:8500", "-p", "127.0.0.1:8501:8501"]
    return shlex.join(
        [
            "docker",
            "run",
            "--rm",
            *ports,
            "-v",
            f"{Path(out).absolute()}:/models/{name}:ro",
            IMAGE,
            *_server_flags(name),
        ]
    )


def _configs(name: str, pixels: bool) -> dict[str, str]:
    batching = {"max_batch_size": 256, "batch_timeout_micros": 2000, "max_enqueued_batches": 64, "num_batch_threads": 4}
    # Images of different sizes cannot share a batch.
    batching |= {"enable_large_batch_splitting": "true", "max_execution_batch_size": 1 if pixels else 64}  # type: ignore[dict-item]
    model = f'    name: "{name}"\n    base_path: "/models/{name}"\n    model_platform: "tensorflow"\n'
    service = {
        "image": IMAGE,
        "command": _server_flags(name),
        "ports": ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"],
        "volumes": [f".:/models/{name}:ro"],
        "restart": "unless-stopped",
    }
    return {
        "models.config": f"model_config_list {{\n  config {{\n{model}  }}\n}}\n",
        "batching.config": "".join(f"{key} {{ value: {value} }}\n" for key, value in batching.items()),
        "compose.yaml": "services:\n  serving:\n" + "".join(f"    {k}: {json.dumps(v)}\n" for k, v in service.items()),
    }


def _check_folder(folder: Path, kind: str, name: str) -> None:
    for path in folder.glob("[0-9]*/assets.extra/s2bt.json"):
        if f'"kind": "{kind}"' not in path.read_text("utf-8", "replace"):
            raise S2btError(f"{folder} serves another kind of model than a {kind}. Use another --out.")
    if (config := folder / "models.config").exists() and f"/models/{name}" not in config.read_text("utf-8", "replace"):
        raise S2btError(f"{config} does not serve /models/{name}. Give its --name, or use another --out.")


def export(
    model: storage.PathLike | Model | Segmenter | None, out: storage.PathLike, bands: Bands = (), name: str = NAME
) -> Path:
    """Writes the next `out/<version>/`, and configs where there are none. An encoder takes `bands`, by default all."""
    check_name(name)
    loaded, folder = load_any(model), Path(out)
    own = loaded.spec.bands if isinstance(loaded, Segmenter) else loaded.head and loaded.head.bands
    if own and bands and bands != own:
        raise S2btError(f"This {loaded.kind} takes {', '.join(own)}. Leave out --bands.")
    if isinstance(loaded, Model) and not own:
        loaded.input_bands(own := bands or loaded.encoder.accepted, "--bands")
    assert own
    with storage.locked(folder):
        _check_folder(folder, loaded.kind, name)
        # The server takes any numbered folder as a version, so the number comes last.
        staging = folder / storage.STAGING
        shutil.rmtree(staging, ignore_errors=True)
        try:
            _write_version(staging, loaded, own)
            for file, text in _configs(name, isinstance(loaded, Segmenter)).items():
                if not (folder / file).exists():
                    with storage.output_file(folder / file) as partial:
                        partial.write_text(text, encoding="utf-8")
            storage.sync(*(path for path in staging.rglob("*") if path.is_file()))
            version = 1 + max((int(path.name) for path in folder.iterdir() if path.name.isdecimal()), default=0)
            return staging.rename(folder / str(version))
        finally:
            shutil.rmtree(staging, ignore_errors=True)
