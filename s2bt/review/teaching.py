"""From answers to a fitted head, a classifier folder and a table of labels."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from s2bt import storage
from s2bt.errors import S2btError
from s2bt.evaluation import metrics, splits
from s2bt.evaluation.fitting import FittedHead, fit_head, fit_with, threads_for
from s2bt.imagery.write import write_csv
from s2bt.labels.regions import BINARY
from s2bt.labels.verdicts import Verdict
from s2bt.models.folder import Model, stage_model
from s2bt.models.spec import HeadSpec
from s2bt.review.pool import Pool, Spot
from s2bt.training.recipes import Head


@dataclass(frozen=True)
class Fit:
    head: FittedHead
    spots: Sequence[Spot]
    logits: np.ndarray  # Of every cell of the pool.
    held_out: dict[str, Any] | None  # `by` what, with `metrics.summarise`'s fields. None if too few can be.


def head_spec(pool: Pool) -> HeadSpec:
    return HeadSpec(pool.store.bands, BINARY, region=pool.fine, statistics=pool.fine, context=pool.fine)


def _folds(pool: Pool, spots: Sequence[Spot], dates: np.ndarray) -> tuple[str, list[splits.Fold]]:
    if len(set(dates)) > 1:
        return "dates", splits.by_group(dates)
    if all("wkt" in spot.about for spot in spots):
        return "places", splits.by_place(*pool.store.places[pool.rows[[spot.chip for spot in spots]]].T)
    return "images", splits.by_group(np.arange(len(spots)))


def refit(pool: Pool, yes: Sequence[Spot], no: Sequence[Spot]) -> Fit:
    """Each fold is fitted anew, with the penalty that was chosen on all the labels."""
    if not (yes and no):
        raise S2btError("A model needs both kinds of example. Accept one region and reject one first.")
    spots, labels, width = [*yes, *no], np.repeat([1.0, 0.0], [len(yes), len(no)]), head_spec(pool).statistics_width
    features, dates = np.array([pool.features(s) for s in spots]), np.array([s.about.get("date", "") for s in spots])
    head = fit_head(features, labels, 2, dates, width)
    by, folds = _folds(pool, spots, dates)
    folds = [(train, test) for train, test in folds if len(set(labels[train])) == 2]
    with threads_for(len(labels)):
        found = [
            fit_with(features[a], labels[a], 2, width, head.setting, ()).probabilities(features[b]) for a, b in folds
        ]
    held_out = None
    if found:
        truth = labels[np.concatenate([test for _, test in folds])].astype(int)
        held_out = metrics.summarise(truth, metrics.decide(np.concatenate(found)), 2) | {"by": by}
    return Fit(head, spots, pool.logits(head), held_out)


def save_classifier(pool: Pool, fit: Fit, out: Path) -> None:
    encoder = pool.store.encoder()
    placed = [(spot.about, sheet) for spot in fit.spots if (sheet := pool.sheet(spot.chip))]
    centres = np.reshape(
        [sheet.grid.centred_on(shapely.from_wkt(about["wkt"])).centre for about, sheet in placed], (-1, 2)
    )
    made_from = {
        "encoder": encoder.identity,
        "records": {"labels": "s2bt review"},
        "examples": len(fit.spots),
        "head": dataclasses.asdict(Head(pooling="region" if pool.fine else "chip", statistics=pool.fine)),
        "places": splits.place_marks([about["date"] for about, _ in placed], *centres.T),
        "held_out": fit.held_out,
    }
    model = Model(encoder.encoder, encoder.weights | fit.head.weights(), head_spec(pool), made_from)
    with storage.output_folder(out, "classifier") as output:
        output.commit(stage_model(model, output))


def save_labels(verdicts: Sequence[Verdict], out: Path) -> list[Path]:
    """`regions.csv` for `data_prep.rois`, and `images.csv` for `s2bt train`, whichever have rows."""
    answers = [(v.about, int(v.answer == "yes"), v.note) for v in verdicts if v.answer in ("yes", "no")]
    tables: dict[str, tuple[list[str], list[list[Any]]]] = {
        "regions.csv": (
            ["geometry", "label", "date", "scene", "note"],
            [
                [about["wkt"], label, about["date"], about["scene"], note]
                for about, label, note in answers
                if "wkt" in about
            ],
        ),
        "images.csv": (
            ["class", "image", "note"],
            [[BINARY[label], about["image"], note] for about, label, note in answers if "image" in about],
        ),
    }
    if not answers:
        raise S2btError("There are no labels yet. Accept or reject a region first.")
    names = [name for name, (_, rows) in tables.items() if rows]
    with storage.output_folder(out, "labels") as output:
        for name in names:
            write_csv(output.path(name), *tables[name])
        output.commit({})
    return [out / name for name in names]
