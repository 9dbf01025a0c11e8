"""The model folder: a manifest with the specs, and safetensors weights. Opening one needs no TensorFlow."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from s2bt import storage
from s2bt.bands import Bands
from s2bt.bands import require as require_bands
from s2bt.errors import S2btError
from s2bt.grid import CHIP
from s2bt.models import imported
from s2bt.models.spec import EncoderSpec, HeadSpec, SegmenterSpec, TextSpec, from_json, to_json
from s2bt.models.weights import Weights

BUNDLED = Path(__file__).parents[1] / "bundled" / "encoder"
WEIGHTS = "weights.safetensors"


def _digest(spec: EncoderSpec | SegmenterSpec, weights: Weights) -> str:
    digest = hashlib.sha256(json.dumps(to_json(spec), sort_keys=True).encode())
    for name in sorted(weights):
        digest.update(np.ascontiguousarray(weights[name], np.float32).data)
    return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Model:
    """An encoder or, with a head, a classifier."""

    encoder: EncoderSpec
    weights: Weights = field(repr=False)
    head: HeadSpec | None = None
    made_from: dict[str, Any] = field(default_factory=dict)
    text: TextSpec | None = None

    @property
    def kind(self) -> str:
        return "classifier" if self.head else "encoder"

    @cached_property
    def identity(self) -> str:
        """A digest of the encoder's spec and of all the weights."""
        return _digest(self.encoder, self.weights)

    def without_head(self) -> "Model":
        weights = {name: array for name, array in self.weights.items() if not name.startswith("head.")}
        return Model(self.encoder, weights, text=self.text)

    def input_bands(self, have: Bands, holder: object) -> Bands:
        """The bands this model reads from imagery that has `have`."""
        if self.head is None:
            return self.encoder.usable(have, holder)
        require_bands(have, self.head.bands, holder, "The classifier")
        return self.head.bands


@dataclass(frozen=True)
class Segmenter:
    """A network that gives each pixel a class."""

    spec: SegmenterSpec
    weights: Weights = field(repr=False)
    made_from: dict[str, Any] = field(default_factory=dict)
    kind = "segmenter"

    @cached_property
    def identity(self) -> str:
        return _digest(self.spec, self.weights)

    @property
    def parameters(self) -> int:
        """The network's, with its norms' statistics."""
        return sum(array.size for name, array in self.weights.items() if not name.startswith("baseline/"))


def _stage_weights(weights: Weights, output: storage.Output, half: bool = False) -> None:
    """A convolution's kernel is stored as float16 if that loses nothing, or if `half`."""
    arrays = {}
    for name, array in weights.items():
        halved = array.ndim == 4 and (half or np.array_equal(array.astype(np.float16), array))
        arrays[name] = np.ascontiguousarray(array, np.float16 if halved else np.float32)
    output.path(WEIGHTS).write_bytes(safetensors.numpy.save(arrays))


def stage_segmenter(model: Segmenter, output: storage.Output) -> storage.Manifest:
    _stage_weights(model.weights, output)
    return {"bands": model.spec.bands, "segmenter": to_json(model.spec), "made_from": model.made_from}


def stage_model(model: Model, output: storage.Output, half: bool = False) -> storage.Manifest:
    """Stages the weights and returns the manifest's fields."""
    _stage_weights(model.weights, output, half)
    return {
        "bands": model.head.bands if model.head else model.encoder.accepted,
        "chip_size": CHIP,
        "encoder": to_json(model.encoder),
        "head": model.head and to_json(model.head),
        "text": model.text and to_json(model.text),
        "made_from": model.made_from,
    }


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[Weights]:
    try:
        yield {name: w.astype(np.float32) for name, w in safetensors.numpy.load_file(folder / WEIGHTS).items()}
    except (safetensors.SafetensorError, KeyError, TypeError, AttributeError) as error:
        raise S2btError(f"The model in {folder} is damaged ({error}). Copy or make it again.") from None


def read_model(folder: Path, manifest: storage.Manifest) -> Model:
    with _opened(folder) as weights:
        head = HeadSpec(**from_json(manifest["head"])) if manifest["head"] else None
        text = TextSpec(**from_json(manifest["text"])) if manifest.get("text") else None
        return Model(EncoderSpec(**from_json(manifest["encoder"])), weights, head, manifest["made_from"], text)


def load_segmenter(source: "storage.PathLike | Segmenter") -> Segmenter:
    if isinstance(source, Segmenter):
        return source
    manifest = storage.read_manifest(source, Segmenter.kind, only=WEIGHTS)
    with _opened(Path(source)) as weights:
        fields = from_json(manifest["segmenter"])
        fields["encoder"] = fields["encoder"] and EncoderSpec(**from_json(fields["encoder"]))
        return Segmenter(SegmenterSpec(**fields), weights, manifest["made_from"])


def load_model(source: "storage.PathLike | Model | None" = None) -> Model:
    """A model folder, a published encoder by name, or a PyTorch ResNet50 file. None is the bundled encoder."""
    if isinstance(source, Model):
        return source
    name = str(source or "bundled")
    path = BUNDLED if name == "bundled" else Path(name)
    if path.is_file() or (name in imported.PUBLISHED and not path.exists()):
        return Model(*imported.import_network(name), made_from={"imported": path.name})
    return read_model(path, storage.read_manifest(path, "encoder", "classifier"))


def load_any(source: "storage.PathLike | Model | Segmenter | None") -> Model | Segmenter:
    if isinstance(source, Model | Segmenter):
        return source
    return load_segmenter(source) if source and storage.kind_of(source) == Segmenter.kind else load_model(source)


def load_classifier(source: "storage.PathLike | Model | None") -> tuple[Model, HeadSpec]:
    model = load_model(source)
    if model.head is None:
        raise S2btError("That model is an encoder, which has no classes. Make a classifier with `s2bt train`.")
    return model, model.head
