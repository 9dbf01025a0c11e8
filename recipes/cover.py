"""Trains the bundled cover network: `python -m recipes.cover CHIPS.npy SPECTRA.csv`. It takes about three minutes.

CHIPS.npy is (N, 12, 64, 64) L2A chips x 10000. SPECTRA.csv is the Bonaire table of labelled pixels.
"""

import csv
import sys
from collections.abc import Iterator

import numpy as np
import safetensors.numpy

from recipes.planting import Spectra, muddied, open_water, plant, spectra_in
from s2bt import bands
from s2bt.detection import cover

SCENES, CALIBRATION_SCENES, WIDTHS, EPOCHS = 14000, 1500, (64, 48), 20


def _bonaire(path: str, kinds: tuple[str, ...], least_nir: float) -> np.ndarray:
    with open(path, encoding="utf-8") as file:  # noqa: PTH123
        pixels = np.array([[float(row[b]) for b in cover.BANDS] for row in csv.DictReader(file) if row["C"] in kinds])
    return pixels[pixels[:, 2] > least_nir]


def _scenes(
    random: np.random.Generator, chips: list[np.ndarray], spectra: Spectra, count: int
) -> Iterator[tuple[np.ndarray, ...]]:
    """(image, water, true cover). Half are open water throughout, made by shuffling a chip's water over its land."""
    for _ in range(count):
        image = chips[random.integers(len(chips))].copy()
        water = open_water(image)
        if random.random() < 0.5:
            image[:, ~water] = image[:, water][:, random.integers(water.sum(), size=(~water).sum())]
            water = np.ones_like(water)
        image, truth = plant(random, muddied(random, image, water), water, spectra, small=random.random() < 0.25)
        if random.random() < 0.15:  # The haze of L1C.
            image = image * 0.9 + (random.uniform(0.02, 0.05) * np.array([1, 0.55, 0.25], np.float32))[:, None, None]
        yield image.astype(np.float32), water, truth


def _fit(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    import keras

    keras.utils.set_random_seed(0)
    mean, spread = x.mean(axis=0), x.std(axis=0)
    model = keras.Sequential([*(keras.layers.Dense(width, "relu") for width in WIDTHS), keras.layers.Dense(1)])
    rate = keras.optimizers.schedules.CosineDecay(6e-3, EPOCHS * len(x) // 2048)
    model.compile(
        keras.optimizers.Adam(rate), keras.losses.BinaryCrossentropy(from_logits=True), steps_per_execution=50
    )
    model.fit((x - mean) / spread, (y + 0.02) / 1.04, sample_weight=weights, batch_size=2048, epochs=EPOCHS, verbose=2)
    (kernel, bias), *rest = [layer.get_weights() for layer in model.layers]
    return [(kernel / spread[:, None], bias - (mean / spread) @ kernel), *rest]


def main(chips_path: str, bonaire_path: str) -> None:
    random = np.random.default_rng(0)
    images = list(np.load(chips_path)[:, bands.positions(bands.L2A, cover.BANDS)].astype(np.float32) / 10000)
    found = spectra_in(images)
    floating = _bonaire(bonaire_path, ("Sf", "Vm"), 0.22)
    plants = np.concatenate([found.plants, random.choice(floating, len(found.plants) // 8)])
    spectra = Spectra(plants, np.concatenate([found.others, _bonaire(bonaire_path, ("Lb", "Ls"), 0.1)]))
    wet = [image for image in images if open_water(image).mean() > 0.1]
    rows, targets, weights = [], [], []
    for image, water, truth in _scenes(random, wet[len(wet) // 5 :], spectra, SCENES):
        seen = np.ones_like(water)
        for positions, x in cover.features(image, seen, cover.Water(image, seen), water):
            chosen = random.permutation(len(positions))[:200]
            rows.append(x[chosen])
            targets.append(truth.ravel()[positions[chosen]])
            weights.append(np.full(len(chosen), (len(positions) / len(chosen)) ** 0.5))
    weight = np.concatenate(weights)
    layers = _fit(np.concatenate(rows), np.concatenate(targets), weight / weight.mean())

    # The range is calibrated on water that the network has not seen.
    network, errors = cover.Network(layers, 1, ""), []
    for image, water, truth in _scenes(random, wet[: len(wet) // 5], spectra, CALIBRATION_SCENES):
        found_cover = cover.estimate(image, np.ones_like(water), water, network=network)
        doubt = cover.doubt(found_cover.sum(), (found_cover * (1 - found_cover)).sum())
        errors.append(abs(found_cover.sum() - truth.sum()) / max(doubt, 1))
    arrays = {"spread": np.array([np.quantile(errors, 0.9)])}
    for depth, (kernel, bias) in enumerate(layers):
        arrays |= {f"kernel{depth}": kernel, f"bias{depth}": bias}
    cover.WEIGHTS.write_bytes(
        safetensors.numpy.save({k: np.ascontiguousarray(v, np.float32) for k, v in arrays.items()})
    )
    print(f"Wrote {cover.WEIGHTS} from {len(weight):,} pixels of {len(wet)} chips; spread {arrays['spread'][0]:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
