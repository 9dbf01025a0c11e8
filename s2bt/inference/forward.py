"""The one batched forward path: norms folded, in this machine's fastest number format."""

from typing import Any

import numpy as np
import tensorflow as tf

from s2bt import bands as band_names
from s2bt.bands import Bands
from s2bt.grid import CHIP
from s2bt.models.folder import Model
from s2bt.models.networks import build_classifier, build_encoder, probabilities
from s2bt.models.precision import precision
from s2bt.models.weights import assign, fold_norms

BATCH = 64
WHOLE_CHIP = np.ones((1, CHIP, CHIP, 1), np.float32)


def frozen_network(model: Model, bands: Bands, statistics: bool = False, policy: str = "auto") -> Any:
    with precision(policy):
        if model.head:
            network = build_classifier(model.encoder, model.head, folded=True)
        else:
            network = build_encoder(model.encoder, bands, statistics, folded=True)
    assign(network, fold_norms(model.weights))
    return network


class Forward:
    """An encoder's vectors, or a classifier's probabilities, for chips with the bands `have`.

    An encoder can append band `statistics` to its vectors, and can read `only` some of the bands.
    """

    def __init__(self, model: Model, have: Bands, holder: object, statistics: bool = False, only: Bands = ()) -> None:
        self.bands = only or model.input_bands(have, holder)
        self._picked = band_names.positions(have, self.bands)
        self._whole = bool(model.head and not model.head.region)
        self._batch = max(8, BATCH * CHIP**2 // (model.encoder.resize or CHIP) ** 2)
        network = frozen_network(model, self.bands, statistics)

        def run(chips: Any, regions: Any) -> Any:
            outputs = network([chips, regions], training=False)
            return probabilities(outputs) if model.head else outputs

        shapes = (None, CHIP, CHIP, len(self.bands)), (None, CHIP, CHIP, None)
        self._run = tf.function(run, input_signature=[tf.TensorSpec(shape) for shape in shapes], autograph=False)

    def __call__(self, chips: np.ndarray, regions: np.ndarray = WHOLE_CHIP) -> np.ndarray:
        """(N, K, outputs), for K masks of each chip (N, 64, 64, K) or of all alike (1, 64, 64, K)."""
        chips = chips if chips.shape[-1] == len(self.bands) else chips[..., self._picked]
        regions = WHOLE_CHIP if self._whole else regions.astype(np.float32, copy=False)
        parts = [np.s_[start : start + self._batch] for start in range(0, len(chips), self._batch)]
        return np.concatenate([self._run(chips[p], regions[p] if len(regions) > 1 else regions).numpy() for p in parts])


class Forwards:
    """A model's forward paths, built once for each set of bands that it meets."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._built: dict[Bands, Forward] = {}

    def __call__(self, have: Bands, holder: object) -> Forward:
        if have not in self._built:
            self._built[have] = Forward(self.model, have, holder)
        return self._built[have]
