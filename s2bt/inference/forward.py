"""The one batched forward path, in this machine's fastest runtime and number format."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from s2bt import bands as band_names
from s2bt import machine, progress
from s2bt.bands import Bands
from s2bt.grid import CHIP
from s2bt.inference import lite
from s2bt.models.folder import Model, Segmenter
from s2bt.models.spec import HeadSpec

BATCH = 64
WHOLE_CHIP = np.ones((1, CHIP, CHIP, 1), np.float32)
INT8_FROM = 1e6  # Weights. A smaller encoder gains less than its conversion costs.


def _suits_int8(model: Model) -> bool:
    """Never a classifier: its scores are to be those that it was fitted to, and that its export gives."""
    large = machine.wanted() == "int8" or sum(array.size for array in model.weights.values()) >= INT8_FROM
    if model.head or model.encoder.dense or model.encoder.resize or not large:
        return False
    return machine.int8(converted=lite.shipped_files(model)[0].exists())


class Forward:
    """An encoder's vectors, or a classifier's probabilities, for chips with the bands `have`.

    An encoder can read `only` some of the bands, or give the features that a `head` is fitted to, never in int8.
    """

    def __init__(
        self, model: Model, have: Bands, holder: object, only: Bands = (), head: HeadSpec | None = None
    ) -> None:
        self.bands = head.bands if head else only or model.input_bands(have, holder)
        self._picked = band_names.positions(have, self.bands)
        self._whole = bool(model.head and not model.head.region)
        run = lite.encoder(model, self.bands) if not head and _suits_int8(model) else None
        self.int8 = run is not None
        self._batch = lite.BATCH if run else max(8, BATCH * CHIP**2 // (model.encoder.resize or CHIP) ** 2)
        if run is None:
            from s2bt.inference import frozen

            run = frozen.function(model, self.bands, head)
        self._run = run

    def __call__(self, chips: np.ndarray, regions: np.ndarray = WHOLE_CHIP) -> np.ndarray:
        """(N, K, outputs), for K masks of each chip (N, 64, 64, K) or of all alike (1, 64, 64, K). In int8, K is 1."""
        chips = chips if chips.shape[-1] == len(self.bands) else chips[..., self._picked]
        regions = WHOLE_CHIP if self._whole else regions

        def run(start: int) -> np.ndarray:
            batch = chips[part := np.s_[start : start + self._batch]]
            if not (self.int8 or batch.flags.c_contiguous):
                batch = np.stack(list(np.moveaxis(batch, -1, 0)), -1)  # The quickest way to interleave a scene's bands.
            return self._run(batch, (regions[part] if len(regions) > 1 else regions).astype(np.float32))

        starts = range(0, len(chips), self._batch)
        return np.concatenate(list(progress.in_order(run, starts) if self.int8 else map(run, starts)))


class Forwards:
    """A model's forward paths, built once for each set of bands that it meets."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._built: dict[Bands, Forward] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Forwards, (self.model,)

    def __call__(self, have: Bands, holder: object) -> Forward:
        with self._lock:
            if have not in self._built:
                self._built[have] = Forward(self.model, have, holder)
        return self._built[have]


def pixel_forward(model: Segmenter, side: int) -> tuple[Callable[[np.ndarray], np.ndarray], int]:
    """From one image (1, H, W, bands) to its logits, and the side that the image must have, or 0 for any.

    With a `side`, LiteRT runs it, unless it is mostly large convolutions and the machine has bfloat16.
    """
    light = model.spec.network == "separable" or not machine.bfloat16()
    if side and light and machine.lite() and (run := lite.segmenter(model, side)):
        return run, side
    from s2bt.inference import frozen

    return frozen.function(model), 0
