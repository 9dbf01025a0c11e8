"""Embedding a scene or some images as the content of an index's segment."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from s2bt.bands import NIR, Bands
from s2bt.grid import CELL, CHIP
from s2bt.imagery.pictures import NO_DATA, brightness, jpeg, render
from s2bt.imagery.scene import Scene
from s2bt.imagery.source import Hints
from s2bt.inference.embed import Embedded, embed_images, embed_scene
from s2bt.inference.forward import Forwards

_AVERAGE = np.repeat(np.eye(CHIP // CELL, dtype=np.float32), CELL, axis=1) / CELL


@dataclass(frozen=True)
class Segment:
    ids: list[str]
    centres: np.ndarray
    vectors: np.ndarray
    cells: np.ndarray
    pictures: dict[str, list[bytes]]  # `jpegs`, and `infrared` if there is that band.


def cell_means(chips: np.ndarray, observed: np.ndarray | None) -> np.ndarray:
    """(N, 8, 8, bands): the mean of each cell's observed pixels, or NaN if they are under a quarter."""

    def means(values: np.ndarray) -> np.ndarray:
        return np.moveaxis(_AVERAGE @ np.moveaxis(values, -1, 1) @ _AVERAGE.T, 1, -1)

    if observed is None or observed.all():
        return means(chips)
    share = means(observed[..., None].astype(np.float32))
    return means(chips * observed[..., None]) / np.where(share >= 0.25, share, np.nan)


def _segment(batches: Iterable[Embedded]) -> Segment | None:
    ids, arrays = [], []
    pictures: dict[str, list[bytes]] = {}
    for batch in batches:
        ids += batch.ids
        arrays.append((batch.centres, batch.vectors.astype("f2"), cell_means(batch.chips, batch.observed).astype("f2")))
        layers = {"jpegs": render(batch.chips, batch.bands)}
        if NIR in batch.bands:
            infrared = batch.chips[..., batch.bands.index(NIR)]
            layers["infrared"] = np.where(infrared == 0, np.uint8(NO_DATA), brightness(infrared, infrared=True))
        for name, layer in layers.items():
            pictures.setdefault(name, []).extend(jpeg(picture, 80) for picture in layer)
    if not ids:
        return None
    centres, vectors, cells = map(np.concatenate, zip(*arrays, strict=True))
    return Segment(ids, centres, vectors, cells, pictures)


def of_images(forwards: Forwards, bands: Bands, hints: Hints, paths: Sequence[str]) -> Segment | None:
    return _segment(embed_images([Path(path) for path in paths], forwards, hints, bands))


def of_scene(forwards: Forwards, bands: Bands, job: tuple[Scene, int]) -> Segment | None:
    """`job` is the scene and its stride. None if no chip is clear."""
    with job[0] as scene:
        return _segment(embed_scene(scene, forwards, job[1], bands))
