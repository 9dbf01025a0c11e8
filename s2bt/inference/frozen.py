"""Trained models as Keras networks with their norms folded, as TensorFlow functions, and converted for LiteRT."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from s2bt import machine, progress
from s2bt.bands import Bands
from s2bt.grid import CHIP
from s2bt.models import quantise
from s2bt.models.folder import Model, Segmenter
from s2bt.models.networks import build_classifier, build_encoder, encoder_parts, probabilities
from s2bt.models.precision import precision
from s2bt.models.spec import HeadSpec
from s2bt.models.unets import build_segmenter
from s2bt.models.weights import assign, fold_norms

CALIBRATION_CHIPS = 96


def frozen_network(
    model: Model | Segmenter, bands: Bands = (), head: HeadSpec | None = None, policy: str = "auto"
) -> Any:
    with precision(policy):
        if isinstance(model, Segmenter):
            network = build_segmenter(model.spec, folded=True)
        elif model.head:
            network = build_classifier(model.encoder, model.head, folded=True)
        else:
            network = build_encoder(model.encoder, bands, head, folded=True)
    assign(network, fold_norms(model.weights))
    return network


def function(
    model: Model | Segmenter, bands: Bands = (), head: HeadSpec | None = None, policy: str = "auto"
) -> Callable[..., np.ndarray]:
    """Arrays in, and vectors, probabilities or a segmenter's logits out."""
    network = frozen_network(model, bands, head, policy)

    def run(*inputs: Any) -> Any:
        outputs = network(inputs[0] if isinstance(model, Segmenter) else list(inputs), training=False)
        return probabilities(outputs) if isinstance(model, Model) and model.head else outputs

    side = None if isinstance(model, Segmenter) else CHIP
    signature = [tf.TensorSpec((None, side, side, each.shape[-1])) for each in network.inputs]
    traced = tf.function(run, input_signature=signature, autograph=False)
    return lambda *inputs: traced(*inputs).numpy()


def _converted(network: Any, shapes: Sequence[tuple[int, ...]], samples: np.ndarray | None = None) -> bytes:
    """A LiteRT model: in int8 if there are samples of its input, else in float32."""

    def run(*inputs: Any) -> Any:
        return network(list(inputs) if len(inputs) > 1 else inputs[0], training=False)

    traced = tf.function(run, autograph=False).get_concrete_function(*map(tf.TensorSpec, shapes))
    machine.return_memory()
    with progress.without_native_logs(), warnings.catch_warnings(action="ignore"):
        converter = tf.lite.TFLiteConverter.from_concrete_functions([convert_variables_to_constants_v2(traced)])
        if samples is not None:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: ([part] for part in samples.reshape(-1, *shapes[0]))
        return converter.convert()


def lite_encoder(model: Model, batch: int) -> list[bytes]:
    """The parts of `encoder_parts`, of which the ResNet is in int8."""
    with precision("float32"):
        parts = before, trunk, after = encoder_parts(model.encoder)
    folded = fold_norms(model.weights)
    for part in (trunk, after):
        assign(part, folded)
    samples = np.asarray(tf.nest.flatten(before(quantise.painted_chips(CALIBRATION_CHIPS, model.encoder, seed=0)))[0])
    quantise.prepare(trunk, model.encoder, samples)
    return [
        _converted(part, [(batch, *each.shape[1:]) for each in part.inputs], samples if part is trunk else None)
        for part in parts
    ]


def lite_segmenter(model: Segmenter, side: int) -> bytes:
    return _converted(frozen_network(model, policy="float32"), [(1, side, side, len(model.spec.bands))])
