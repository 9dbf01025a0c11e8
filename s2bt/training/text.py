"""Pretraining an encoder to predict the vectors of its images' texts (Uzkent et al. 2019)."""

import dataclasses
import hashlib
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from s2bt import bands as band_names
from s2bt import storage
from s2bt.errors import S2btError
from s2bt.imagery.source import Hints
from s2bt.models.folder import Model, load_model, stage_model
from s2bt.models.networks import build_encoder, build_linear, whole_chip
from s2bt.models.spec import TextSpec
from s2bt.models.weights import Weights, assign, weights_of
from s2bt.records.augment import augment
from s2bt.records.dataset import Batch, epoch_dataset
from s2bt.records.options import Augmentation
from s2bt.records.store import Example, RecordSet, write_records
from s2bt.text import vectors as text_vectors
from s2bt.text.options import Matching, Pairing
from s2bt.text.pairs import Pair, Pairs
from s2bt.training import loop
from s2bt.training.recipes import TEXT_SCHEDULE, TEXT_VIEWS, Schedule


def matching_loss(images: Any, texts: Any, how: Matching) -> Any:
    """One minus the cosine; or the cross-entropy of finding each image's text, and each text's image, in the batch."""
    images = tf.math.l2_normalize(tf.cast(images, tf.float32), axis=1)
    if how.loss == "cosine":
        return tf.reduce_mean(1 - tf.reduce_sum(images * texts, axis=1))
    logits = tf.matmul(images, texts, transpose_b=True) / how.temperature
    return -sum(tf.reduce_mean(tf.linalg.diag_part(tf.nn.log_softmax(logits, axis))) for axis in (0, 1)) / 2


def _store(pairs: Pairs, start: Model, folder: Path) -> tuple[RecordSet, list[Pair]]:
    """Records whose label is the number of their pair, and the pairs without their pixels."""
    found = iter(pairs)
    first = next(found, None)
    if first is None:
        causes = ", ".join(f"{count} {cause}" for cause, count in (+pairs.skipped).items())
        raise S2btError(f"{pairs.file} gives no pair to train on ({causes}). Check its paths, texts and --distance.")
    bands, kept = start.input_bands(first.bands, "the first image"), []

    def examples() -> Iterator[Example]:
        for number, pair in enumerate(itertools.chain([first], found)):
            holder = f"the image of pair {number + 1}"
            chips = band_names.pick(
                np.stack(pair.chips), pair.bands, bands, holder, "A set with the first image's bands"
            )
            kept.append(dataclasses.replace(pair, chips=[]))
            yield from (Example(chip, "", number) for chip in chips)

    return write_records(folder, examples(), bands, {}), kept


def _given_vectors(pairs: list[Pair]) -> np.ndarray:
    vectors: list[np.ndarray] = []
    for pair in pairs:
        try:
            vectors.append(np.load(pair.vector or "").astype(np.float32).ravel())
        except (ValueError, EOFError, OSError):
            raise S2btError(f"{pair.vector or 'A row'} is not an .npy array of numbers. Give each row one.") from None
        if vectors[-1].shape != vectors[0].shape or not np.isfinite(vectors[-1]).all():
            raise S2btError(f"{pair.vector} is not {len(vectors[0])} finite numbers, as the first is. Make it again.")
    return text_vectors.unit(np.array(vectors))


def _targets(pairs: list[Pair], how: Matching, seed: int) -> tuple[np.ndarray, TextSpec | None, Weights]:
    """Every text's vector in turn, and what a search needs to make more. Given vectors allow no search."""
    if any(pair.vector for pair in pairs):
        return _given_vectors(pairs), None, {}
    texts = [text for pair in pairs for text in pair.texts]
    if how.text_model == "minilm":
        return text_vectors.sentence_vectors(texts), TextSpec("minilm"), {}
    vectors, vocabulary, words = text_vectors.doc2vec(texts, seed)
    return vectors, TextSpec("doc2vec", vocabulary), {"text.words/vectors": words}


def _projection(linear: Any) -> Weights:
    """The norm and the dense layer as one kernel and bias."""
    gamma, beta, mean, variance, kernel, bias = linear.get_weights()
    gain = gamma / np.sqrt(variance + 1e-5)
    return {"text.out/kernel": gain[:, None] * kernel, "text.out/bias": (beta - mean * gain) @ kernel + bias}


def pretrain_text(
    pairs: storage.PathLike,
    out: storage.PathLike,
    scenes: Sequence[storage.PathLike] = (),
    how: Matching = Matching(),
    pairing: Pairing = Pairing(),
    schedule: Schedule = TEXT_SCHEDULE,
    views: Augmentation = TEXT_VIEWS,
    hints: Hints = Hints(),
) -> Model:
    """With `scenes`, `pairs` is a table of geolocated articles. Running it again resumes it."""
    source, start = Pairs(pairs, scenes, pairing, hints), load_model(how.init).without_head()
    with storage.output_folder(out, "encoder") as output, tempfile.TemporaryDirectory() as scratch:
        records, kept = _store(source, start, Path(scratch))
        targets, text, weights = _targets(kept, how, schedule.seed)
        counts = np.array([1 if pair.vector else len(pair.texts) for pair in kept])
        made_from = {
            "pairs": len(kept),
            "texts": len(targets),
            "skipped": dict(+source.skipped),
            "start": start.identity,
        }
        made_from |= {
            key: value for part in (how, pairing, schedule, views) for key, value in dataclasses.asdict(part).items()
        }
        table, firsts = tf.constant(targets), np.cumsum(counts) - counts

        def view(batch: Batch, seed: tf.Tensor) -> tuple[Any, ...]:
            """Each image with one of its texts."""
            pair, (pixels, choice) = tf.cast(batch["label"], tf.int64), tf.unstack(tf.random.split(seed))
            draw = tf.random.stateless_uniform(tf.shape(pair), choice, 0, 1 << 30, tf.int64)
            chosen = tf.gather(firsts, pair) + draw % tf.gather(counts, pair)
            return augment(batch["chip"], None, pixels, views, records.bands)[0], tf.gather(table, chosen)

        with loop.replicas(schedule):
            encoder = build_encoder(start.encoder, records.bands)
            assign(encoder, start.weights)
            linear = build_linear(encoder.output.shape[-1], targets.shape[1], "glorot_uniform")
            size = loop.batch_size(schedule, records.counts["train"])
            task = loop.Task(
                variables=[*encoder.weights, *linear.weights],
                loss=lambda batch: matching_loss(
                    linear(whole_chip(encoder, batch[0], True), training=True), batch[1], how
                ),
                dataset=lambda seed: epoch_dataset([records], records.bands, size, seed, view),
                steps_per_epoch=records.counts["train"] // size,
                identity=[made_from, hashlib.sha256(repr(kept).encode()).hexdigest()],
            )
            made_from["history"] = loop.fit_or_refuse(task, schedule, output.folder)
            weights |= weights_of(encoder) | (_projection(linear) if text else {})
        output.commit(stage_model(Model(start.encoder, weights, None, made_from, text), output))
        loop.finish(output.folder)
    return load_model(out)
