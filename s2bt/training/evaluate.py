"""Honest scores of a classifier or an encoder, beside baselines. A model is never scored on what it was trained on."""

import dataclasses
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from s2bt import progress, storage
from s2bt.bands import Bands, positions
from s2bt.errors import S2btError
from s2bt.evaluation import metrics, probes, splits
from s2bt.evaluation.baselines import region_indices
from s2bt.evaluation.fitting import FittedHead, fit_head, standardiser
from s2bt.inference.embed import run_on_records
from s2bt.inference.forward import Forward
from s2bt.models.folder import Model, load_model
from s2bt.models.layers import BandStatistics
from s2bt.models.networks import build_encoder
from s2bt.models.spec import HeadSpec, from_json
from s2bt.models.weights import weights_of
from s2bt.records.images import labelled_records
from s2bt.records.options import Augmentation
from s2bt.records.store import WEAK_LABEL, Example, RecordSet, write_records
from s2bt.training.classifier import Rows, dates_of, fit_by_steps, fit_cached, head_inputs, head_spec, places_of
from s2bt.training.recipes import Head, Schedule

Predict = Callable[[np.ndarray, np.ndarray], np.ndarray]  # Probabilities at test positions, given train positions.


@dataclass(frozen=True)
class Evaluation:
    classes: tuple[str, ...]
    scores: dict[str, dict[str, dict[str, Any]]]  # By what was held out, then by method. The model comes first.
    vectors: np.ndarray  # Standardised, of the examples scored, for the t-SNE plot.
    labels: np.ndarray
    notes: tuple[str, ...] = ()


def _standardised(vectors: np.ndarray) -> np.ndarray:
    mean, spread = standardiser(vectors)
    return (vectors - mean) / spread


def _baseline_features(records: RecordSet, split: str, bands: Bands) -> dict[str, np.ndarray]:
    layer, parts = BandStatistics(bands), []
    for batch in records.batches(split):
        chips = batch["chip"][..., positions(records.bands, bands)]
        indices = region_indices(batch["chip"], batch["mask"], records.bands) if records.regions else {}
        parts.append(
            {name: v[:, None] for name, v in indices.items()}
            | {"band statistics": layer(chips, batch["mask"]).numpy()[:, 0]}
        )
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _cross_validated(
    predict: Predict, folds: list[splits.Fold], labels: np.ndarray, classes: int
) -> dict[str, Any] | None:
    """Scores pooled over the folds that have two classes to learn from. Weak labels train, but are not scored."""
    hard, firm = np.rint(labels).astype(int), ~np.isclose(labels, WEAK_LABEL)
    usable = [(train, test[firm[test]]) for train, test in folds if len(set(hard[train])) > 1 and firm[test].any()]
    if not usable:
        return None
    predicted = [metrics.decide(predict(train, test)) for train, test in progress.bar(usable, "Folds", unit="fold")]
    return metrics.summarise(hard[np.concatenate([test for _, test in usable])], np.concatenate(predicted), classes)


def _refitting(model: Model, spec: HeadSpec, records: RecordSet, rows: Rows) -> Predict:
    """Trains the model's head anew, by the recipe that made it."""
    head = Head(**from_json(model.made_from["head"])) if model.head else Head()
    if head.fit == "cached":
        return lambda train, test: fit_cached(rows, spec, train).probabilities(rows["outputs"][test])
    if head.fit == "finetune":
        raise S2btError(
            "This model was fine-tuned on these regions, so its encoder has seen them all. "
            "Evaluate it on records of other dates."
        )
    schedule, views = (
        Schedule(**from_json(model.made_from["schedule"])),
        Augmentation(**from_json(model.made_from["views"])),
    )
    encoder = model.without_head()
    batches = list(records.batches("train"))
    chips, masks = (np.concatenate([batch[key] for batch in batches]) for key in ("chip", "mask"))

    def predict(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        with tempfile.TemporaryDirectory() as scratch:
            examples = (Example(chips[i], "", float(rows["label"][i]), masks[i, ..., 0]) for i in train)
            subset = write_records(Path(scratch, "records"), examples, records.bands, {}, spec.classes, regions=True)
            seen = {key: column[train] for key, column in rows.items()}
            weights = fit_by_steps(encoder, spec, subset, seen, head, schedule, views, Path(scratch))
        return Forward(Model(encoder.encoder, weights, spec), records.bands, records.folder)(chips[test], masks[test])[
            :, 0
        ]

    return predict


def _on_regions(model: Model, spec: HeadSpec, records: RecordSet) -> Evaluation:
    rows = head_inputs(model.without_head(), spec, records, "train")
    labels, classes = rows["label"], len(spec.classes)
    groups = dates_of(rows)
    protocols = splits.protocols(groups, rows["lon"], rows["lat"])
    methods: dict[str, Predict] = {}
    for name, x in _baseline_features(records, "train", spec.bands).items():
        methods[name] = lambda train, test, x=x: fit_head(
            x[train], labels[train], classes, groups[train]
        ).probabilities(x[test])  # type: ignore[misc]
    firm = ~np.isclose(labels, WEAK_LABEL)
    scores: dict[str, Any] = {}
    if model.head and not set(model.made_from["places"]) & set(places_of(rows)):
        outputs = FittedHead.of(model.weights).probabilities(rows["outputs"])
        own = metrics.summarise(np.rint(labels[firm]).astype(int), metrics.decide(outputs[firm]), classes)
        folds = protocols["dates"] or protocols["places"]
        rivals = {name: _cross_validated(method, folds, labels, classes) for name, method in methods.items()}
        scores["regions that the model was not trained on"] = {"model": own} | {k: v for k, v in rivals.items() if v}
        notes = ["The model is scored as it is. The baselines are fitted to these records' other dates or places."]
    else:
        methods = {"model": _refitting(model, spec, records, rows)} | methods
        notes = ["The head is fitted anew for each fold, without the regions that it is scored on."]
        for name, folds in protocols.items():
            found = {method: _cross_validated(predict, folds, labels, classes) for method, predict in methods.items()}
            if found["model"]:
                scores[f"held-out {name}"] = found
                if left := int(firm.sum()) - found["model"]["count"]:
                    notes.append(f"With {name} held out, {left} regions had too few others to learn from.")
            else:
                notes.append(f"There are too few {name} to hold any out.")
    if not scores:
        raise S2btError(f"{records.folder} is of one date and one place, so nothing can be held out. Label more.")
    head = fit_cached(rows, spec)  # The plot weighs the features as the head does.
    return Evaluation(spec.classes, scores, (rows["outputs"] - head.mean) / head.spread, labels, tuple(notes))


def _on_split(model: Model, spec: HeadSpec, records: RecordSet, split: str) -> Evaluation:
    rows = head_inputs(model.without_head(), spec, records, split)
    truth, classes, vectors = rows["label"].astype(int), len(spec.classes), rows["outputs"]
    scores = {
        "model": metrics.summarise(truth, metrics.decide(FittedHead.of(model.weights).probabilities(vectors)), classes)
    }
    if split != "train" and "train" in records.counts:
        labels = np.concatenate([batch["label"] for batch in records.batches("train")])
        train, test = (_baseline_features(records, part, spec.bands)["band statistics"] for part in ("train", split))
        fitted = fit_head(train, labels, classes, np.arange(len(labels)))
        scores["band statistics"] = metrics.summarise(truth, metrics.decide(fitted.probabilities(test)), classes)
    return Evaluation(
        spec.classes,
        {"all the images" if split == "train" else f"the {split} split": scores},
        _standardised(vectors),
        truth,
    )


def _probe_table(model: Model, spec: HeadSpec, records: RecordSet, split: str) -> Evaluation:
    keras.utils.set_random_seed(0)
    untrained = Model(model.encoder, weights_of(build_encoder(model.encoder, model.encoder.accepted)))
    # The encoder is probed as `embed` runs it. The untrained one is not worth converting.
    forwards = {
        "encoder": Forward(model, records.bands, records.folder, model.input_bands(spec.bands, records.folder)),
        "untrained encoder": Forward(
            untrained, records.bands, records.folder, head=dataclasses.replace(spec, statistics=False)
        ),
    }
    rows = {name: [run_on_records(run, records, part) for part in ("train", split)] for name, run in forwards.items()}
    features = {name: [part["outputs"] for part in parts] for name, parts in rows.items()}
    features["band statistics"] = [
        _baseline_features(records, part, spec.bands)["band statistics"] for part in ("train", split)
    ]
    train_labels, labels = (part["label"].astype(int) for part in rows["encoder"])
    scores: dict[str, Any] = {}
    for name, (train, test) in progress.bar(features.items(), "Probes"):
        found, predicted = probes.probe(train, train_labels, test, labels)
        scores[name] = metrics.summarise(labels, predicted, len(spec.classes)) | {"probes": found}
    return Evaluation(spec.classes, {f"the {split} split": scores}, _standardised(features["encoder"][1]), labels)


def evaluate(
    model: storage.PathLike | Model | None, records: storage.PathLike, split: str = "val", bands: Bands = ()
) -> Evaluation:
    """Regions are cross-validated by date and place. Other records are scored on `split`: an encoder, by probes."""
    loaded = load_model(model)
    with labelled_records(records, hold_out=loaded.head is None) as labelled:
        return _evaluate(loaded, labelled, records, split, bands)


def _evaluate(loaded: Model, labelled: RecordSet, records: object, split: str, bands: Bands) -> Evaluation:
    spec = loaded.head or head_spec(loaded, labelled, Head(), bands)
    loaded.input_bands(labelled.bands, records)
    if labelled.classes != spec.classes:
        raise S2btError(f"The model's classes are {', '.join(spec.classes)}, but those of {records} are "
                        f"{', '.join(labelled.classes) or 'missing'}. Use records with the same classes.")  # fmt: skip
    if labelled.regions:
        return _on_regions(loaded, spec, labelled)
    if split == "train":
        raise S2btError("Models and probes are fitted to the train split. Give --split=val or --split=test.")
    if (
        loaded.head
        and list(labelled.counts) == ["train"]
        and labelled.manifest["made_from"] != loaded.made_from["records"]
    ):
        split = "train"  # Other images than it was trained on, with no splits of their own.
    labelled.shards(split)
    result = (_on_split if loaded.head else _probe_table)(loaded, spec, labelled, split)
    if labelled.manifest["made_from"].get("splits") == "hash":
        return dataclasses.replace(result, notes=("This is not EuroSAT's standard split, so published scores differ.",))
    return result
