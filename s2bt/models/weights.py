"""Weights as named arrays: `<layer>/<variable>`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from s2bt.errors import S2btError

Weights = dict[str, np.ndarray]


def _variables(network: Any) -> Iterator[tuple[str, Any]]:
    return ((f"{layer.name}/{variable.name}", variable) for layer in network.layers for variable in layer.weights)


def weights_of(network: Any) -> Weights:
    return {name: variable.numpy() for name, variable in _variables(network)}


def assign(network: Any, weights: Weights, fresh: tuple[str, ...] = ()) -> None:
    """Sets every variable, except absent ones whose names start with one of `fresh`."""
    for name, variable in _variables(network):
        if name not in weights and name.startswith(fresh):
            continue
        if name not in weights or weights[name].shape != tuple(variable.shape):
            raise S2btError(f"The weights do not fit the network at {name}. Copy or make the model again.")
        variable.assign(weights[name].astype(np.float32))


def fold_norms(weights: Weights) -> Weights:
    """Merges each batch norm into the convolution before it, for a network built with `folded`. A DenseNet's stay."""
    folded = dict(weights)
    for name in weights:
        norm, _, variable = name.partition("/")
        if variable == "gamma" and not norm.startswith("features."):
            conv = norm.replace("bn", "conv").replace("downsample.1", "downsample.0")
            gain = weights[name] / np.sqrt(weights[f"{norm}/moving_variance"] + 1e-5)
            folded[f"{conv}/kernel"] = weights[f"{conv}/kernel"] * gain
            folded[f"{conv}/bias"] = weights[f"{norm}/beta"] - weights[f"{norm}/moving_mean"] * gain
    return folded
