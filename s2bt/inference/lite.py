"""Running converted copies of networks in LiteRT. A copy is made once, checked against Keras, and cached.

With a cached copy, TensorFlow is not even imported.
"""

import functools
import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from s2bt import __version__, machine, progress
from s2bt.bands import Bands
from s2bt.cache import cached
from s2bt.models.folder import Model, Segmenter

BATCH = 16
LEAST_COSINE = 0.96  # Median, between standardised int8 and float32 vectors of chips that calibration did not see.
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


def _copy(
    key: object,
    parts: int,
    convert: Callable[[], Sequence[bytes]],
    join: Callable[..., Run],
    agrees: Callable[[Run], bool],
) -> Run | None:
    """None if the copy does not agree with the network. That verdict is cached too, as empty parts."""

    @functools.cache
    def checked() -> Sequence[bytes]:
        log.info("Converting the network for speed. This is done once.")
        made = convert()
        return made if agrees(join(*map(_Graph, made))) else [b""] * parts

    def part(number: int) -> bytes:
        return cached(
            "networks", (key, __version__, number), lambda: np.frombuffer(checked()[number], np.uint8)
        ).tobytes()

    found = [part(number) for number in range(parts)]
    machine.return_memory()
    return join(*map(_Graph, found)) if all(found) else None


def _frozen() -> Any:
    from s2bt.inference import frozen

    return frozen


def encoder(model: Model, bands: Bands) -> Run | None:
    """An int8 encoder, for at most BATCH chips with one mask each."""

    def join(before: _Graph, trunk: _Graph, after: _Graph) -> Run:
        def run(chips: np.ndarray, regions: np.ndarray) -> np.ndarray:
            full = [
                each if len(each) in (1, BATCH) else np.resize(each, (BATCH, *each.shape[1:]))
                for each in (chips, regions)
            ]
            return after(*full, *trunk(*before(full[0])))[0][: len(chips)]

        return run

    def agrees(run: Run) -> bool:
        from s2bt.models.quantise import painted_chips

        chips = painted_chips(3 * BATCH, model.encoder, bands, seed=1)
        whole = np.ones((1, *chips.shape[1:3], 1), np.float32)
        exact = _frozen().function(model, bands, policy="float32")(chips, whole)[:, 0]
        found = np.concatenate([run(part, whole)[:, 0] for part in np.split(chips, 3)])
        spread = exact.std(axis=0) + 0.05 * exact.std(axis=0).mean()
        a, b = ((vectors - exact.mean(axis=0)) / spread for vectors in (exact, found))
        return np.median((a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)) >= LEAST_COSINE

    return _copy((model.identity, bands, BATCH), 3, lambda: _frozen().lite_encoder(model, bands, BATCH), join, agrees)


def segmenter(model: Segmenter, side: int) -> Run | None:
    """A float32 segmenter, for one square tile."""

    def agrees(run: Run) -> bool:
        count = len(model.spec.bands)
        noise = np.random.default_rng(0).normal(model.spec.mean[:count], model.spec.std[:count], (1, side, side, count))
        exact = _frozen().function(model, policy="float32")(tile := noise.astype(np.float32))
        return bool(np.abs(run(tile) - exact).max() <= 1e-3 * (1 + np.abs(exact).max()))

    def join(graph: _Graph) -> Run:
        return lambda tile: graph(tile)[0]

    return _copy((model.identity, side), 1, lambda: _frozen().lite_segmenter(model, side), join, agrees)
