"""One training of a segmenter on stored crops, through the shared loop."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from s2bt.models.spec import MULTIPLE, SegmenterSpec
from s2bt.models.unets import build_segmenter
from s2bt.models.weights import Weights, assign, weights_of
from s2bt.records.augment import augment
from s2bt.records.dataset import Batch, epoch_dataset
from s2bt.records.store import RecordSet
from s2bt.segmentation import scores
from s2bt.segmentation.options import Segmenting
from s2bt.training import loop
from s2bt.training.recipes import Schedule

LEAST_STEPS = 20  # In an epoch. Fewer crops than that needs are shown several times.
PROBE_PIXELS = 1.5e6


def fit_segmenter(
    spec: SegmenterSpec,
    start: Weights,
    records: RecordSet,
    unit: np.ndarray,
    how: Segmenting,
    schedule: Schedule,
    identity: Any,
    folder: Path,
    stage: int,
) -> tuple[Weights, loop.History]:
    """The records hold values divided by `unit`. Held-out crops are only logged: they never steer training."""
    classes, count = len(spec.classes), records.counts["train"]
    passes = -(-LEAST_STEPS * schedule.batch_size // count)
    with loop.replicas(schedule):
        network = build_segmenter(spec)
        assign(network, start, fresh=("up", "down"))
        size = loop.batch_size(schedule, count * passes)

        def view(batch: Batch, seed: tf.Tensor) -> tuple[Any, ...]:
            targets = tf.one_hot(tf.cast(batch["mask"][..., 0], tf.int32), classes)  # All 0 where unlabelled.
            return augment(batch["chip"] * unit, targets, seed, how.views, spec.bands)

        def loss(batch: tuple[Any, ...]) -> Any:
            logits = network(batch[0], training=True)
            logs = logits - tf.reduce_logsumexp(logits, axis=-1, keepdims=True)
            return -tf.reduce_sum(batch[1] * logs) / tf.maximum(tf.reduce_sum(batch[1]), 1.0)

        predict = tf.function(lambda images: network(images, training=False), reduce_retracing=True, autograph=False)
        every = int(records.counts.get("val", 0) * records.side**2 // PROBE_PIXELS) + 1
        held = list(itertools.islice(records.batches("val", 8, every), 100)) if "val" in records.counts else []
        inner = np.s_[:, : records.side // MULTIPLE * MULTIPLE, : records.side // MULTIPLE * MULTIPLE]

        def probe(epoch: int) -> dict[str, float]:
            found = (np.argmax(predict(batch["chip"][inner] * unit), axis=-1) for batch in held)
            tallies = [scores.tally(b["mask"][inner], each, classes) for b, each in zip(held, found, strict=True)]
            summary = scores.summarise(tallies, spec.classes) if tallies else {}
            return {name: summary[name] for name in ("accuracy", "mean_iou") if summary}

        task = loop.Task(
            variables=network.weights,
            loss=loss,
            dataset=lambda seed: epoch_dataset([records], records.bands, size, seed, view, passes=passes),
            steps_per_epoch=count * passes // size,
            identity=identity,
            probe=probe,
            stage=stage,
        )
        history = loop.fit_or_refuse(task, schedule, folder)
        return weights_of(network), history
