"""Barlow Twins pretraining of an encoder."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from s2bt import bands as band_names
from s2bt import storage
from s2bt.bands import Bands
from s2bt.errors import S2btError
from s2bt.evaluation import probes
from s2bt.models.folder import Model, load_model, stage_model
from s2bt.models.layers import select_bands
from s2bt.models.networks import build_encoder, build_linear, build_projector, whole_chip
from s2bt.models.spec import EncoderSpec
from s2bt.models.weights import Weights, assign, weights_of
from s2bt.records.augment import augment
from s2bt.records.dataset import Batch, epoch_dataset, repeats
from s2bt.records.options import Augmentation
from s2bt.records.store import RecordSet
from s2bt.training import loop, workers
from s2bt.training.barlow import barlow_loss
from s2bt.training.recipes import Pretraining, Schedule
from s2bt.training.teacher import Teacher

PROBE_CHIPS = 2000
COLLAPSED_RANK = 1.5


def pretrain(
    records: Sequence[storage.PathLike],
    out: storage.PathLike,
    recipe: Pretraining = Pretraining(),
    schedule: Schedule = Schedule(),
    views: Augmentation = Augmentation(),
    bands: Bands = (),
    strategy: tf.distribute.Strategy | None = None,
) -> Model:
    """Trains on the train splits of `records`, or on only `bands` of them. Running it again resumes it.

    Without a `strategy` it uses the workers of TF_CONFIG, or else every GPU.
    """
    strategy = strategy or workers.from_environment()
    with workers.own_folder(out, strategy) as folder:
        return _pretrain(records, folder, recipe, schedule, views, bands, strategy)


def _pretrain(
    records: Sequence[storage.PathLike],
    out: storage.PathLike,
    recipe: Pretraining,
    schedule: Schedule,
    views: Augmentation,
    bands: Bands,
    strategy: tf.distribute.Strategy | None,
) -> Model:
    sets = [RecordSet.open(folder) for folder in records]
    have = band_names.ordered(band for each in sets for band in each.bands)
    band_names.require(have, bands, "the records", "--bands")
    spec, weights = _starting_point(recipe, sets[0], bands or have)
    for each in sets:
        spec.usable(each.bands, each.folder)
    used = spec.usable(bands or have, "--bands")
    made_from = {
        "records": [{"counts": each.counts, **each.manifest["made_from"]} for each in sets],
        "bands": used,
        **{key: value for part in (recipe, schedule, views) for key, value in dataclasses.asdict(part).items()},
    }
    if recipe.teacher_size and not weights:
        raise S2btError("--teacher_size needs a trained start. Give --init=imagenet, or leave it out.")
    with storage.output_folder(out, "encoder") as output, contextlib.ExitStack() as stack:
        teacher = Teacher(Model(spec, weights), recipe.teacher_size, sets) if recipe.teacher_size else None
        stack.enter_context(loop.replicas(schedule, strategy))
        encoder = build_encoder(spec, used)
        assign(encoder, weights, fresh=("spectral.",) if weights else ("",))
        projector = build_projector(encoder.output.shape[-1], recipe.projector)
        pupil = teacher and build_linear(encoder.output.shape[-1], teacher.width, "zeros")
        examples = sum(s.counts.get("train", 0) * n for s, n in zip(sets, repeats(sets, recipe.min_share), strict=True))
        size = loop.batch_size(schedule, examples)

        def prepare(batch: Batch, seed: tf.Tensor) -> tuple[Any, ...]:
            return *two_views(batch, seed, views, used), *([teacher(batch["key"])] if teacher else [])

        task = loop.Task(
            variables=[*encoder.weights, *projector.weights, *(pupil.weights if pupil else [])],
            loss=twin_loss(encoder, projector, recipe.off_diagonal, pupil, recipe.teacher_weight),
            dataset=lambda seed: epoch_dataset(sets, used, size, seed, prepare, recipe.min_share),
            steps_per_epoch=examples // size,
            identity=[made_from, [each.manifest["files"] for each in sets]],
            probe=_probe(encoder, sets[0], used, recipe.probe_every, schedule.epochs),
        )
        try:
            outcome: dict[str, Any] = {"history": loop.fit(task, schedule, output.folder)}
        except loop.Diverged as error:
            if output.previous:
                loop.finish(output.folder)
                raise S2btError(f"{error}. The encoder in {out} is unchanged. Lower --learning_rate.") from None
            outcome = {"stopped": str(error)}
        output.commit(
            stage_model(Model(spec, weights_of(encoder), None, made_from | outcome), output, recipe.half_weights)
        )
        loop.finish(output.folder)
    if "stopped" in outcome:
        raise S2btError(f"{outcome['stopped']}, and {out} holds it. Lower --learning_rate.")
    return load_model(out)


def two_views(batch: Batch, seed: tf.Tensor, views: Augmentation, bands: Bands) -> tuple[Any, ...]:
    return tuple(augment(batch["chip"], None, part, views, bands)[0] for part in tf.unstack(tf.random.split(seed)))


def twin_loss(
    encoder: Any, projector: Any, off_diagonal: float, pupil: Any = None, weight: float = 0
) -> Callable[[Any], Any]:
    """Barlow Twins on a batch's two views. With a `pupil` layer, also its squared error on the teacher's vectors."""

    def loss(batch: Any) -> Any:
        vectors = [whole_chip(encoder, view, training=True) for view in batch[:2]]
        first, second = (projector(vector, training=True) for vector in vectors)
        total = barlow_loss(first, second, off_diagonal)
        for vector in vectors if pupil else ():
            error = tf.cast(pupil(vector, training=True), tf.float32) - batch[2]
            total += weight / 2 * tf.reduce_mean(tf.reduce_sum(tf.square(error), axis=1))
        return total

    return loss


def _starting_point(recipe: Pretraining, records: RecordSet, have: Bands) -> tuple[EncoderSpec, Weights]:
    if recipe.init not in ("random", "imagenet"):
        model = load_model(recipe.init).without_head()
        return model.encoder, model.weights
    if not recipe.stages or max(recipe.stages) > len(recipe.blocks):
        raise S2btError(f"--stages must name stages from 1 to {len(recipe.blocks)}, as --blocks has.")
    # With a spectral branch the ResNet sees RGB alone, so that every other band is optional.
    seen = band_names.RGB if recipe.spectral else have
    band_names.require(records.bands, seen, records.folder, "The encoder")
    sample = _sample(records, seen)[0]
    pixels = sample[(sample != 0).any(axis=-1)].astype(float)
    mean, std = (tuple(value.round(5).tolist()) for value in (pixels.mean(axis=0), pixels.std(axis=0) + 1e-3))
    shape = {"pooled": recipe.stages, "spectral": recipe.spectral, "root": recipe.root}
    if recipe.init == "random":
        return dataclasses.replace(EncoderSpec(seen, mean, std, 1.0, recipe.blocks, recipe.width), **shape), {}  # type: ignore[arg-type]
    model = load_model("imagenet")
    if set(seen) == set(band_names.RGB):
        return dataclasses.replace(model.encoder, **shape), model.weights  # type: ignore[arg-type]
    # Visible bands keep their kernels. The others start silent or, with no visible band, share the kernels' sum.
    kernel = model.weights["conv1/kernel"]
    visible = set(seen) & set(band_names.RGB)
    other = kernel.sum(axis=2, keepdims=True) * (0 if visible else 1 / len(seen))
    stem = np.concatenate([kernel, other], axis=2)[:, :, band_names.positions(band_names.RGB, seen)]
    return dataclasses.replace(EncoderSpec(seen, mean, std), **shape), model.weights | {"conv1/kernel": stem}  # type: ignore[arg-type]


def _sample(records: RecordSet, bands: Bands) -> tuple[np.ndarray, np.ndarray]:
    """Chips and labels spread evenly over the train split."""
    batches = list(records.batches("train", every=records.counts.get("train", 0) // PROBE_CHIPS + 1))
    chips = np.concatenate([select_bands(batch["chip"], records.bands, bands) for batch in batches])
    return chips, np.concatenate([batch["label"] for batch in batches])


def _probe(encoder: Any, records: RecordSet, bands: Bands, every: int, last: int) -> Callable[[int], dict[str, float]]:
    """Rank, and kNN accuracy where there are labels. Labels are only logged: they never steer training."""
    chips, labels = _sample(records, bands)
    embed = tf.function(
        lambda batch: whole_chip(encoder, batch, training=False), reduce_retracing=True, autograph=False
    )

    def probe(epoch: int) -> dict[str, float]:
        if epoch % every and epoch != last:
            return {}
        vectors = np.concatenate([embed(chips[start : start + 128]) for start in range(0, len(chips), 128)])
        scores = {"rank": probes.effective_rank(vectors) if np.isfinite(vectors).all() else 0.0}
        if scores["rank"] < COLLAPSED_RANK and len(chips) >= 16:
            raise loop.Diverged(f"The embedding collapsed to rank {scores['rank']:.1f} in epoch {epoch}")
        if records.classes:
            scores["knn"] = probes.leave_one_out_knn(vectors, np.rint(labels).astype(int))
        return scores

    return probe
