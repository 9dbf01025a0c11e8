"""Timings inside one process: `python -m benchmarks.rates NAME WORK [WORD]`. The last line printed is the figure."""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from benchmarks.inputs import TILE_CHIPS
from s2bt import bands
from s2bt.inference.forward import Forward
from s2bt.models.folder import Model, load_model
from s2bt.models.spec import EncoderSpec
from s2bt.models.weights import weights_of
from s2bt.retrieval.search import Index, Query

PAPER = EncoderSpec(bands.ALL, (0.15,) * 13, (0.08,) * 13)


def _seconds(work: Callable[[], object], repeats: int) -> float:
    work()
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - started) / repeats


def _chips(count: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(0.02, 0.3, (count, 64, 64, 13)).astype(np.float32)


def forward(work: Path, which: str) -> float:
    """Chips a second. The paper's network has random weights."""
    from s2bt.models.networks import build_encoder

    model = Model(PAPER, weights_of(build_encoder(PAPER, bands.ALL))) if which == "paper" else load_model()
    run, chips = Forward(model, bands.ALL, ""), _chips(1024)
    return len(chips) / _seconds(lambda: run(chips), 4)


def stock_keras(work: Path) -> float:
    """Seconds for as many chips as a tile has, from the rate of a shorter run."""
    import keras

    network, chips = keras.applications.ResNet50(False, None, input_shape=(64, 64, 13), pooling="avg"), _chips(2048)
    return TILE_CHIPS / len(chips) * _seconds(lambda: network.predict(chips, 256, 0), 1)


def pretraining(work: Path, part: str) -> float:
    """Images a second with the paper's recipe: the whole `step`, or only its `input`."""

    from s2bt.cli.command import Command
    from s2bt.models.networks import build_encoder, build_projector
    from s2bt.records.dataset import epoch_dataset
    from s2bt.records.options import Augmentation
    from s2bt.records.store import RecordSet
    from s2bt.training import loop
    from s2bt.training.optimizers import build_optimizer
    from s2bt.training.pretrain import twin_loss, two_views
    from s2bt.training.recipes import Pretraining, Schedule

    command = Command("", "", ["--config=paper"])
    settings: list[Any] = [command.settings(kind, "") for kind in (Pretraining, Schedule, Augmentation)]
    command.parse()
    recipe, schedule, views = (each() for each in settings)
    size, records = schedule.batch_size, RecordSet.open(work / "ms")
    batches = iter(
        epoch_dataset([records], bands.ALL, size, 0, lambda b, seed: two_views(b, seed, views, bands.ALL), passes=100)
    )
    if part == "input":
        return size / _seconds(lambda: next(batches), 30)
    with loop.replicas(schedule):
        encoder, projector = build_encoder(PAPER, bands.ALL), build_projector(2048, recipe.projector)
        variables = [*encoder.weights, *projector.weights]
        task = loop.Task(variables, twin_loss(encoder, projector, recipe.off_diagonal), lambda _: batches, 100, "")
        step = loop.step_function(task, build_optimizer(schedule, 100, [v for v in variables if v.trainable]))
        return size / _seconds(lambda: float(step(next(batches))), 4)


def search(work: Path, count: str) -> float:
    """Milliseconds a query through `Index.search`, which must reach a recall@10 of 0.95."""
    index, asked = Index(work / f"index{count}"), np.load(work / f"index{count}.npz")
    queries = [Query(vector, b"") for vector in asked["queries"]]
    found = [[hit.row for hit in index.search(query)] for query in queries]
    recall = np.mean([np.isin(rows, truth).mean() for rows, truth in zip(found, asked["truth"], strict=True)])
    print(f"recall@10 {recall:.3f}", file=sys.stderr)
    return (
        1000 * _seconds(lambda: [index.search(query) for query in queries], 2) / len(queries)
        if recall >= 0.95
        else np.inf
    )


def predict(work: Path) -> float:
    """Seconds that `model.predict` needs for the tiles that `segment` cuts, from the rate on a tenth of them."""
    from s2bt.models.folder import load_segmenter
    from s2bt.models.unets import build_segmenter
    from s2bt.models.weights import assign
    from s2bt.segmentation.predict import TILE, tile_starts

    model, count = load_segmenter(work / "mangrove"), len(tile_starts(10_000)) ** 2
    assign(network := build_segmenter(model.spec), model.weights)
    tiles = np.random.default_rng(0).uniform(0, 0.3, (count // 10, TILE, TILE, 4)).astype(np.float32)
    network.predict(tiles[:4], 4, 0)
    started = time.perf_counter()
    network.predict(tiles, 4, 0)
    return (time.perf_counter() - started) * count / len(tiles)


def review(work: Path, what: str) -> float:
    """Milliseconds, with 140 labels on a whole tile: the slowest of 20 clicks with their pictures, or a refit."""
    from s2bt.review.pictures import encoded
    from s2bt.review.server import open_review

    with tempfile.TemporaryDirectory() as out:
        regions, times = open_review(work / "tile_index", out).regions, []
        pool, random = regions.pool, np.random.default_rng(0)
        spots = [
            pool.cell(chip, int(pool.seen[chip].argmax()))
            for chip in random.integers(len(pool.rows), size=160).tolist()
        ]
        places = [(shapely.from_wkt(spot.about["wkt"]).centroid, spot.about["date"]) for spot in spots]
        for spot, place in zip(spots[:140], places, strict=False):
            regions.answer("", regions.pick(*place), "yes" if pool.spectrum(spot)[3] > 0.25 else "no")
        if what == "refit":
            started = time.perf_counter()
            regions.refit()
            return 1000 * (time.perf_counter() - started)
        for place in places[140:]:
            started = time.perf_counter()
            for card in regions.cards(regions.like(regions.pick(*place))):
                encoded(regions.painter.close_up(regions.spot(card["item"]), True))
            times.append(time.perf_counter() - started)
    return 1000 * max(times)


if __name__ == "__main__":
    print(globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:]))
