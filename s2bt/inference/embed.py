"""Vectors of images, of scenes' chips, and of record sets."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from s2bt import bands as band_names
from s2bt import progress, storage
from s2bt.bands import Bands
from s2bt.errors import S2btError
from s2bt.grid import CHIP
from s2bt.imagery.chips import Chips, Cutter, all_small
from s2bt.imagery.images import find_inputs, read_images
from s2bt.imagery.scene import Scene, closed_scene
from s2bt.imagery.source import Hints
from s2bt.inference.forward import Forward, Forwards
from s2bt.models.folder import Model, load_model

if TYPE_CHECKING:
    from s2bt.records.store import RecordSet


@dataclass(frozen=True)
class Embedded:
    """A batch of chips and their vectors."""

    ids: list[str]
    vectors: np.ndarray
    chips: np.ndarray
    bands: Bands
    centres: np.ndarray
    date: str = ""
    observed: np.ndarray | None = None


def _common(have: Bands, only: Bands, holder: object) -> Bands:
    band_names.require(have, only, holder, "The index")
    return only or have


def embed_images(paths: Sequence[Path], forwards: Forwards, hints: Hints, only: Bands = ()) -> Iterator[Embedded]:
    for batch, chips, have, centres in progress.ahead(read_images(paths, hints)):
        bands = _common(have, only, batch[0])
        chips = chips[..., band_names.positions(have, bands)]
        yield Embedded([str(path) for path in batch], forwards(bands, batch[0])(chips)[:, 0], chips, bands, centres)


def _data_masks(block: Chips) -> np.ndarray:
    """Pooling leaves out what was not observed."""
    return block.observed[:1, ..., None] if block.observed.all() else block.observed[..., None]


def embed_scene(scene: Scene, forwards: Forwards, stride: int, only: Bands = ()) -> Iterator[Embedded]:
    """A chip's id is `<scene>:<row>:<column>`, its top left corner on the scene's 10 m grid."""
    bands = forwards.model.input_bands(_common(scene.bands, only, scene), scene)
    for block in Cutter(scene, bands, stride):
        vectors = forwards(bands, scene)(block.values, _data_masks(block))[:, 0]
        yield Embedded(block.ids(scene), vectors, block.values, bands, block.centres, scene.day, block.observed)


def embed(
    locations: Sequence[storage.PathLike],
    out: storage.PathLike | None = None,
    encoder: storage.PathLike | Model | None = None,
    hints: Hints = Hints(),
    stride: int = CHIP,
) -> dict[str, np.ndarray]:
    """`ids`, `embeddings`, `lon`, `lat` and `date` of each image and each clear chip, also saved as .npz at `out`."""
    images, sources = find_inputs(locations)
    forwards = Forwards(load_model(encoder).without_head())

    def without_pixels(batches: Iterator[Embedded]) -> list[Embedded]:
        return [dataclasses.replace(batch, chips=np.empty(0), observed=None) for batch in batches]

    def of_scene(scene: Scene) -> list[Embedded]:
        with scene:
            return without_pixels(embed_scene(scene, forwards, stride))

    scenes = [closed_scene(source, hints) for source in sources]
    found = without_pixels(embed_images(images, forwards, hints))
    results = (progress.overlapped if all_small(scenes) else map)(of_scene, scenes)
    found += [batch for batches in progress.bar(results, "Scenes", len(scenes), "scene") for batch in batches]
    if not found:
        raise S2btError("No chip is clear enough to embed. Give --noclouds to take cloudy ones too.")
    lon, lat = np.concatenate([batch.centres for batch in found]).T
    arrays = {
        "ids": np.array([name for batch in found for name in batch.ids]),
        "embeddings": np.concatenate([batch.vectors for batch in found]),
        "lon": lon,
        "lat": lat,
        "date": np.array([batch.date for batch in found for _ in batch.ids]),
    }
    if out:
        with storage.output_file(out) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
    return arrays


def run_on_records(forward: Forward, records: "RecordSet", split: str, region: bool = True) -> dict[str, np.ndarray]:
    """The split's fields, with each example's `outputs` in place of its pixels."""
    parts = []
    total = -(-records.counts.get(split, 0) // 128)
    for batch in progress.bar(records.batches(split), f"{records.folder.name}/{split}", total, "batch"):
        chips, masks = batch.pop("chip"), batch.pop("mask")
        outputs = forward(chips, masks) if region and records.regions else forward(chips)
        parts.append(batch | {"outputs": outputs[:, 0]})
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
