"""Labels that a simulated reviewer needs for 97% on Ibirité: `python -m benchmarks.clicks DATA WORK`.

The reviewer sees four fifths of the dates, clicks one mat, judges its look-alikes, clicks open water, and then
works through the unsure queue. Answers come from the publisher's masks. The score is on the rows of rois.csv of
the other dates, in the five folds that `s2bt evaluate` uses.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from benchmarks.accuracy import PLANET
from s2bt.evaluation.splits import by_group
from s2bt.grid import Grid
from s2bt.imagery.raster import Raster
from s2bt.labels.sites import area_of
from s2bt.models.folder import load_model
from s2bt.records.prepare import records_from_regions
from s2bt.retrieval.build import build_index
from s2bt.retrieval.search import Index
from s2bt.review.pool import Pool
from s2bt.review.regions import Regions
from s2bt.review.teaching import head_spec
from s2bt.training.classifier import head_inputs

GOAL, MOST = 0.97, 100


def _share(data: Path, grid: Grid, outline: Any, date: str) -> float:
    """How much of a region the publisher calls mat."""
    window = grid.around(outline)
    with Raster(str(data / f"ibirite/masks/classificado_macrofitas_{date}.tif")) as mask:
        mats = mask.read([1], window, lambda values: (values == 1).astype(np.float32), "nearest")[0]
    return float(np.nan_to_num(mats)[window.mask(outline)].mean())


def session(data: Path, regions: Regions, test: dict[str, np.ndarray], seed: int) -> list[tuple[int, float]]:
    """The answers given so far, skips included, and the accuracy, after each page."""
    pool, random, water = regions.pool, np.random.default_rng(seed), area_of(data / "ibirite/outline")
    sheets, curve = list(pool.sheets.values()), []

    def verdict(item: str) -> str:
        about = regions.spot(item).about
        share = _share(data, sheets[0].grid, shapely.from_wkt(about["wkt"]), about["date"])
        return "yes" if share >= 0.7 else "no" if share <= 0.3 else "skip"

    def click(wanted: str) -> str:
        while True:
            point, date = (
                shapely.Point(random.uniform(*np.reshape(water.bounds, (2, 2)))),
                sheets[random.integers(len(sheets))].date,
            )
            if (
                water.contains(point)
                and pool.find(point, date)
                and verdict(item := regions.pick(point, date)) == wanted
            ):
                return item

    def judge(items: list[str]) -> None:
        for item in items:
            regions.answer("reviewer", item, verdict(item))

    judge(regions.like(click("yes")))
    judge([click("no")])
    while (count := len(regions.answers())) <= MOST:
        found = regions.refit().head.probabilities(test["outputs"])[:, 0] >= 0.5
        curve.append((count, float(np.mean(found == test["label"]))))
        judge(regions.unsure("reviewer"))
    return curve


def curves(data: Path, work: Path, runs: int = 5) -> np.ndarray:
    """(runs, pages, 2): the answers in each fold, and the accuracy over all the folds."""
    folder = data / "ibirite"
    build_index([folder / "scenes"], work / "index", hints=PLANET)
    records = records_from_regions(folder / "rois.csv", work / "rois", [folder / "scenes"], hints=PLANET)
    index = Index(work / "index")
    rows, found = head_inputs(load_model(), head_spec(Pool(index)), records, "train"), []
    for seed in range(runs):
        folds = []
        for _, test in by_group(rows["date"]):
            pool = Pool(index, ~np.isin(index.store.dates, rows["date"][test].astype("M8[D]")))
            with tempfile.TemporaryDirectory() as out:
                curve = session(data, Regions(pool, Path(out)), {key: rows[key][test] for key in rows}, seed)
            folds.append(np.multiply(curve, len(test) / len(rows["date"])))
        found.append(np.sum(folds, axis=0))
    return np.array(found)


if __name__ == "__main__":
    every = curves(Path(sys.argv[1]), Path(sys.argv[2]))
    for each in every:
        print("  ".join(f"{count:.0f}: {100 * accuracy:.1f}" for count, accuracy in each))
    print(
        "Answers to 97%:",
        sorted(next((round(n) for n, accuracy in each if accuracy >= GOAL), np.inf) for each in every),
    )
