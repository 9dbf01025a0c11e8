"""Running converted copies of networks in LiteRT. A copy is made once, checked against Keras, and cached.

With a cached copy, or the bundled encoder's own, TensorFlow is not even imported.
"""

import functools
import logging
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from s2bt import __version__, machine, progress
from s2bt import bands as band_names
from s2bt.bands import Bands
from s2bt.cache import cached
from s2bt.grid import CHIP
from s2bt.models.folder import BUNDLED, Model, Segmenter

BATCH = 16
LEAST_COSINE = 0.96  # Of `agreement`.
SHIPPED = BUNDLED.with_name("int8")
log = logging.getLogger(__name__)

Run = Callable[..., np.ndarray]


class _Graph:
    """One converted network, with an interpreter for each thread that calls it."""

    def __init__(self, content: bytes) -> None:
        self._content, self._own = content, threading.local()

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """Outputs come narrowest first."""
        if not hasattr(self._own, "interpreter"):
            from ai_edge_litert.interpreter import Interpreter

            with progress.without_native_logs():
                made = self._own.interpreter = Interpreter(model_content=self._content, num_threads=1)
                made.allocate_tensors()
            outputs = sorted(made.get_output_details(), key=lambda each: each["shape"][-1])
            self._own.tensors = [[each["index"] for each in side] for side in (made.get_input_details(), outputs)]
        interpreter, (entries, exits) = self._own.interpreter, self._own.tensors
        for index, values in zip(entries, inputs, strict=True):
            interpreter.tensor(index)()[...] = values
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in exits]


def _copy(key: object, parts: int, convert: Callable[[], Sequence[bytes]]) -> list[bytes] | None:
    """None if `convert` gives nothing, as it does for a copy that fails its check. That verdict is cached too."""

    @functools.cache
    def converted() -> Sequence[bytes]:
        log.info("Converting the network for speed. This is done once.")
        return convert() or [b""] * parts

    def part(number: int) -> bytes:
        array = cached("networks", (key, __version__, number), lambda: np.frombuffer(converted()[number], np.uint8))
        return array.tobytes()

    found = [part(number) for number in range(parts)]
    machine.return_memory()
    return found if all(found) else None


def _frozen() -> Any:
    from s2bt.inference import frozen

    return frozen


def _joined(parts: Sequence[bytes], model: Model, bands: Bands) -> Run:
    """One copy serves any bands, since the encoder reads an absent band as zeros."""
    (before, trunk, after), accepted, own = map(_Graph, parts), model.encoder.accepted, threading.local()
    places = band_names.positions(accepted, bands)

    def run(chips: np.ndarray, regions: np.ndarray) -> np.ndarray:
        full = chips
        if chips.shape != (BATCH, CHIP, CHIP, len(accepted)) or not chips.flags.c_contiguous or bands != accepted:
            if not hasattr(own, "chips"):
                own.chips = np.zeros((BATCH, CHIP, CHIP, len(accepted)), np.float32)
            full = own.chips
            for chip, target in zip(chips, full, strict=False):
                target[..., places] = chip
        x, *spectra = before(full)
        regions = regions if len(regions) in (1, BATCH) else np.resize(regions, (BATCH, *regions.shape[1:]))
        return after(regions, *spectra, *trunk(x))[0][: len(chips)]

    return run


def agreement(model: Model, parts: Sequence[bytes]) -> float:
    """The median cosine between standardised int8 and float32 vectors, of chips that calibration did not see."""
    from s2bt.models.quantise import painted_chips

    bands, chips = model.encoder.accepted, painted_chips(3 * BATCH, model.encoder, seed=1)
    run, whole = _joined(parts, model, bands), np.ones((1, CHIP, CHIP, 1), np.float32)
    exact = _frozen().function(model, bands, policy="float32")(chips, whole)[:, 0]
    found = np.concatenate([run(part, whole)[:, 0] for part in np.split(chips, 3)])
    spread = exact.std(axis=0) + 0.05 * exact.std(axis=0).mean()
    a, b = ((vectors - exact.mean(axis=0)) / spread for vectors in (exact, found))
    return float(np.median(np.vecdot(a, b) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)))


def convert_encoder(model: Model) -> list[bytes]:
    """Empty if the copy does not agree with the network."""
    parts = _frozen().lite_encoder(model, BATCH)
    return parts if agreement(model, parts) >= LEAST_COSINE else []


def shipped_files(model: Model) -> list[Path]:
    """They exist for the bundled encoder. `recipes/int8.py` makes them."""
    return [SHIPPED / f"{model.identity}-{part}.tflite" for part in ("before", "trunk", "after")]


def encoder(model: Model, bands: Bands) -> Run | None:
    """An int8 encoder, for at most BATCH chips with one mask each."""
    shipped = [path.read_bytes() for path in shipped_files(model) if path.exists()]
    parts = shipped or _copy((model.identity, BATCH), 3, lambda: convert_encoder(model))
    return _joined(parts, model, bands) if parts else None


def segmenter(model: Segmenter, side: int) -> Run | None:
    """A float32 segmenter, for one square tile."""

    def convert() -> list[bytes]:
        content, count = _frozen().lite_segmenter(model, side), len(model.spec.bands)
        noise = np.random.default_rng(0).normal(model.spec.mean[:count], model.spec.std[:count], (1, side, side, count))
        exact = _frozen().function(model, policy="float32")(tile := noise.astype(np.float32))
        return [content] if np.abs(_Graph(content)(tile)[0] - exact).max() <= 1e-3 * (1 + np.abs(exact).max()) else []

    if not (parts := _copy((model.identity, side), 1, convert)):
        return None
    graph = _Graph(parts[0])
    return lambda tile: graph(tile)[0]
