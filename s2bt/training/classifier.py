"""Teaching an encoder a target: a head on its features, or the whole network."""

import dataclasses
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from s2bt import bands as band_names
from s2bt import storage
from s2bt.bands import Bands
from s2bt.errors import S2btError
from s2bt.evaluation import splits
from s2bt.evaluation.fitting import FittedHead, fit_head, standardiser
from s2bt.inference.embed import run_on_records
from s2bt.inference.forward import Forward
from s2bt.models.folder import Model, load_model, stage_model
from s2bt.models.layers import select_bands
from s2bt.models.networks import build_classifier
from s2bt.models.spec import HeadSpec
from s2bt.models.weights import Weights, assign, weights_of
from s2bt.records.augment import augment
from s2bt.records.dataset import Batch, epoch_dataset
from s2bt.records.images import labelled_records
from s2bt.records.options import Augmentation
from s2bt.records.store import RecordSet
from s2bt.training import loop
from s2bt.training.recipes import HEAD_SCHEDULE, HEAD_VIEWS, Head, Schedule

Rows = dict[str, np.ndarray]  # The fields of a split, with `outputs`: see `run_on_records`.


def head_spec(encoder: Model, records: RecordSet, head: Head, bands: Bands = ()) -> HeadSpec:
    if len(records.classes) < 2:
        cause = f"only the class '{records.classes[0]}'" if records.classes else "no labels"
        raise S2btError(f"{records.folder} has {cause}. Make records of two classes or more with data_prep.rois.")
    band_names.require(records.bands, bands, records.folder, "--bands")
    have = band_names.ordered(bands or records.bands)
    usable = encoder.encoder.usable(have, records.folder)
    return HeadSpec(
        have if head.statistics else usable, records.classes, head.pooling == "region", head.statistics, head.hidden
    )


def head_inputs(encoder: Model, spec: HeadSpec, records: RecordSet, split: str) -> Rows:
    forward = Forward(encoder, records.bands, records.folder, head=spec)
    return run_on_records(forward, records, split, spec.region)


def places_of(rows: Rows) -> list[str]:
    return splits.place_marks(rows["date"], rows["lon"], rows["lat"])


def dates_of(rows: Rows) -> np.ndarray:
    """What examples are held out by: their date or, without one, their scene."""
    return np.where(rows["date"] == "", rows["scene"], rows["date"])


def fit_cached(rows: Rows, spec: HeadSpec, chosen: Any = slice(None)) -> FittedHead:
    statistics = spec.statistics_width
    groups = dates_of(rows)[chosen]
    return fit_head(rows["outputs"][chosen], rows["label"][chosen], len(spec.classes), groups, statistics, spec.hidden)


def fit_by_steps(
    encoder: Model,
    spec: HeadSpec,
    records: RecordSet,
    rows: Rows,
    head: Head,
    schedule: Schedule,
    views: Augmentation,
    folder: Path,
) -> Weights:
    """Gradient steps on augmented views. Fine-tuning starts from the cached fit, which spares the encoder a shock."""
    finetune = head.fit == "finetune"
    start = fit_cached(rows, spec) if finetune else FittedHead(*standardiser(rows["outputs"]), [])
    with loop.replicas(schedule):
        network = build_classifier(encoder.encoder, spec)
        assign(network, encoder.weights | start.weights(), fresh=("head.",))
        for layer in network.layers:  # Norms keep their statistics: a few labels would spoil them.
            layer.trainable = layer.name.startswith(("head.out", "head.hidden")) or (
                finetune and isinstance(layer, keras.layers.Conv2D)
            )
        size = loop.batch_size(schedule, len(rows["label"]))

        def view(batch: Batch, seed: tf.Tensor) -> tuple[Any, ...]:
            chips, masks = augment(
                select_bands(batch["chip"], records.bands, spec.bands), batch["mask"], seed, views, spec.bands
            )
            return chips, masks if spec.region else tf.ones_like(masks), batch["label"]

        def loss(batch: tuple[Any, ...]) -> Any:
            chips, masks, labels = batch
            logits = network([chips, masks], training=True)[:, 0]
            if spec.outputs == 1:
                losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits[:, 0])
            else:
                losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.cast(labels, tf.int32), logits)
            return tf.reduce_mean(losses * tf.cast(tf.reduce_max(masks, axis=(1, 2, 3)) > 0, tf.float32))

        task = loop.Task(
            variables=network.weights,
            loss=loss,
            dataset=lambda seed: epoch_dataset([records], records.bands, size, seed, view),
            steps_per_epoch=len(rows["label"]) // size,
            identity=[
                encoder.identity,
                records.manifest,
                [dataclasses.asdict(p) for p in (spec, head, schedule, views)],
            ],
        )
        loop.fit_or_refuse(task, schedule, folder)
        return weights_of(network)


def train(
    records: storage.PathLike,
    out: storage.PathLike,
    encoder: storage.PathLike | Model | None = None,
    head: Head = Head(),
    schedule: Schedule = HEAD_SCHEDULE,
    views: Augmentation = HEAD_VIEWS,
    bands: Bands = (),
) -> Model:
    """Fits a classifier to the train split, on `bands` or on all that the records have."""
    base = load_model(encoder).without_head()
    with labelled_records(records) as labelled, storage.output_folder(out, "classifier") as output:
        spec = head_spec(base, labelled, head, bands)
        rows = head_inputs(base, spec, labelled, "train")
        if len(np.unique(np.rint(rows["label"]))) < 2:
            raise S2btError(f"Every label in {records} is of one class. Add examples of the other.")
        made_from = {
            "encoder": base.identity,
            "records": labelled.manifest["made_from"],
            "examples": len(rows["label"]),
        }
        made_from |= {"head": dataclasses.asdict(head), "places": places_of(rows) if labelled.regions else []}
        if head.fit == "cached":
            weights = base.weights | fit_cached(rows, spec).weights()
        else:
            weights = fit_by_steps(base, spec, labelled, rows, head, schedule, views, output.folder)
            made_from |= {"schedule": dataclasses.asdict(schedule), "views": dataclasses.asdict(views)}
        output.commit(
            stage_model(
                Model(base.encoder, weights, spec, made_from, base.text if head.fit == "cached" else None), output
            )
        )
        loop.finish(output.folder)
    return load_model(out)
