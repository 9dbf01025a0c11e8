"""Preparing a ResNet for 8-bit arithmetic, with no data: what it computes stays the same, and rounds better."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import linalg, ndimage

from s2bt.grid import CHIP
from s2bt.models.spec import EncoderSpec


def painted_chips(count: int, spec: EncoderSpec, seed: int) -> np.ndarray:
    """Overlapping plain and striped rectangles, from calm to busy, around the encoder's own band statistics."""
    bands = spec.accepted
    random, chips = np.random.default_rng(seed), np.zeros((count, CHIP, CHIP, len(bands)))
    rows, columns = np.mgrid[:CHIP, :CHIP]

    def colour() -> np.ndarray:
        return random.normal() + 0.35 * random.normal(size=len(bands))

    for chip in chips:
        turn, loose, size = random.uniform(0, np.pi), random.choice([0, np.pi]), random.uniform(0.5, 3.5)
        for _ in range(int(np.exp(random.uniform(0, 6.5 - size)))):
            angle, (y, x) = turn + loose * random.uniform(), random.uniform(0, CHIP, 2)
            along = (columns - x) * np.cos(angle) + (rows - y) * np.sin(angle)
            across = (rows - y) * np.cos(angle) - (columns - x) * np.sin(angle)
            inside = (abs(along) < np.exp(random.uniform(0, size + 1))) & (
                abs(across) < np.exp(random.uniform(0, size))
            )
            chip[inside & (np.sin(along * random.choice([0, 0, 0, 0.7, 1.5])) >= 0)] = colour()
        chip += random.normal(size=(CHIP, CHIP, 1)) * random.uniform() + 0.1 * random.normal(size=chip.shape)
        chip[:] = ndimage.gaussian_filter(chip, (0.6, 0.6, 0)) * np.exp(random.uniform(-2.5, 0.8)) + 0.8 * colour()
    known = dict(zip(spec.bands, zip(spec.mean, spec.std, strict=True), strict=True))
    mean, std = np.transpose([known.get(band, (0.2, 0.08)) for band in bands])
    return np.maximum(chips * std + 0.8 * mean, 1e-4).astype(np.float32)


def _shared_channels(spec: EncoderSpec) -> list[tuple[list[str], list[str]]]:
    """The convolutions that write each set of channels, and those that read it."""
    groups = [(["conv1"], ["layer1.0.conv1", "layer1.0.downsample.0"])]
    for stage, count in enumerate(spec.blocks[: max(spec.pooled)], start=1):
        blocks = [f"layer{stage}.{block}" for block in range(count)]
        groups += [([f"{block}.conv{n}"], [f"{block}.conv{n + 1}"]) for block in blocks for n in (1, 2)]
        if stage not in spec.pooled:
            after = f"layer{stage + 1}.0"
            writers = [f"{blocks[0]}.downsample.0", *(f"{block}.conv3" for block in blocks)]
            groups.append((writers, [*(f"{block}.conv1" for block in (*blocks[1:], after)), f"{after}.downsample.0"]))
    return groups


def _inputs_of(trunk: Any, names: list[str], samples: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
    probe = keras.Model(trunk.input, {name: trunk.get_layer(name).input for name in names})
    for start in range(0, len(samples), 24):
        yield {name: np.asarray(values) for name, values in probe(samples[start : start + 24]).items()}


def _extremes(trunk: Any, names: list[str], samples: np.ndarray) -> dict[str, np.ndarray]:
    """Some of the smallest and largest values that each channel of these layers' inputs takes."""
    parts = [
        {name: [values.min(axis=(0, 1, 2)), values.max(axis=(0, 1, 2))] for name, values in part.items()}
        for part in _inputs_of(trunk, names, samples)
    ]
    return {name: np.concatenate([part[name] for part in parts]) for name in names}


def _equalise(trunk: Any, spec: EncoderSpec, samples: np.ndarray) -> None:
    """One scale serves all of a tensor's channels, so weak channels are made louder, and their readers deafer."""
    groups = _shared_channels(spec)
    inputs = _extremes(trunk, [name for _, readers in groups for name in readers], samples)
    for writers, readers in groups:
        kernels = [np.abs(trunk.get_layer(name).kernel.numpy()) for name in readers]
        weight = np.max([(kernel / (kernel.max(axis=(0, 1, 2)) + 1e-12)).max(axis=(0, 1, 3)) for kernel in kernels], 0)
        peak = np.max([inputs[name].max(axis=0) for name in readers], axis=0) + 1e-9
        scale = np.sqrt(np.maximum(peak / peak.max(), 0.02) / np.maximum(weight, 0.02))
        for variable in (variable for name in writers for variable in trunk.get_layer(name).weights):
            variable.assign(variable.numpy() / scale)
        for kernel in (trunk.get_layer(name).kernel for name in readers):
            kernel.assign(kernel.numpy() * scale[:, None])


def _round_early_kernels(trunk: Any, samples: np.ndarray) -> None:
    """Each rounding error is passed on to weights whose inputs are alike (GPTQ, Frantar et al. 2022).

    The first layers need it: on calm water their large terms must cancel.
    """
    names = [layer.name for layer in trunk.layers if layer.name.startswith(("conv1", "layer1."))]
    sums: dict[str, Any] = dict.fromkeys(names, 0.0)
    for name, values in (each for part in _inputs_of(trunk, names, samples) for each in part.items()):
        size = [1, *trunk.get_layer(name).kernel.shape[:2], 1]
        patches = tf.image.extract_patches(values, size, [1, 2, 2, 1], [1] * 4, "VALID").numpy()
        patches = patches.reshape(-1, patches.shape[-1])
        sums[name] += (patches.T @ patches).astype(float)
    for name, moments in sums.items():
        kernel = trunk.get_layer(name).kernel
        spread = linalg.cholesky(linalg.inv(moments + (1e-3 * np.diag(moments).mean() + 1e-9) * np.eye(len(moments))))
        rows = kernel.numpy().reshape(len(moments), -1).astype(float)
        step, largest = np.abs(rows).max(axis=0) / 127 + 1e-12, np.abs(rows) == np.abs(rows).max(axis=0)
        for i in range(len(rows)):
            # The largest weight stays at 127 steps, so that the converter finds the same step.
            rounded = np.where(largest[i], 127 * np.sign(rows[i]), np.rint(rows[i] / step).clip(-127, 127)) * step
            rows[i + 1 :] -= np.outer(spread[i, i + 1 :] / spread[i, i], rows[i] - rounded)
            rows[i] = rounded
        kernel.assign(rows.reshape(kernel.shape))


def _set_limits(trunk: Any, samples: np.ndarray) -> None:
    names = [layer.name for layer in trunk.layers if layer.name.startswith("limits.")]
    blocks = dict.fromkeys(name.split(".", 1)[1].rpartition(".")[0] for name in names)
    values = _extremes(trunk, names + [f"{block}.conv1" for block in blocks], samples)
    for block in blocks:
        # Real imagery excites the deep layers' features more than painted chips do.
        room = 3.0 if block >= "layer3" else 1.2
        for name in (f"limits.{block}.1", f"limits.{block}.2"):
            trunk.get_layer(name).span = (0.0, room * float(values[name].max()) + 1e-6)
        # Of two terms that are added before a ReLU, neither matters below minus the other's largest value.
        terms = [f"limits.{block}.3", f"limits.{block}.shortcut"]
        peaks = [max(float(values.get(name, values[f"{block}.conv1"]).max()), 1e-6) for name in terms]
        peaks = [max(peak, max(peaks) / 100) for peak in peaks]  # LiteRT's quick sum refuses terms of unlike scales.
        for name, own, other in zip(terms, peaks, peaks[::-1], strict=True):
            if name in values:
                trunk.get_layer(name).span = (min(max(float(values[name].min()), -other), 0.0), 1.2 * own)


def prepare(trunk: Any, spec: EncoderSpec, samples: np.ndarray) -> None:
    """Changes the weights of a folded ResNet, given samples of its input."""
    _equalise(trunk, spec, samples)
    _round_early_kernels(trunk, samples)
    _set_limits(trunk, samples)
