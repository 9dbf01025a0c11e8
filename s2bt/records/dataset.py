"""One epoch of record sets as a shuffled, batched tf.data pipeline. The order depends only on the seed."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from s2bt import bands as band_names
from s2bt import machine
from s2bt.bands import Bands
from s2bt.records.store import RecordSet, untuned

SHUFFLE_BYTES = 1 << 30

Batch = dict[str, tf.Tensor]  # `chip`, `mask`, `label` and `key`.


def repeats(sets: Sequence[RecordSet], min_share: float) -> list[int]:
    """How often each set is shown in an epoch, so that a small one is about `min_share` of the largest."""
    counts = [records.counts.get("train", 0) for records in sets]
    return [max(1, round(min_share * max(counts) / max(count, 1))) for count in counts]


def _examples(records: RecordSet, bands: Bands, times: int, seed: int) -> tf.data.Dataset:
    shards = tf.data.Dataset.from_tensor_slices(records.shards("train")).shuffle(1 << 20, seed)
    serialised = shards.interleave(tf.data.TFRecordDataset, cycle_length=32)
    buffer = SHUFFLE_BYTES // (2 * records.side**2 * len(records.bands))
    placing = tf.one_hot(band_names.positions(bands, records.bands), len(bands))

    def parse(batch: tf.Tensor) -> Batch:
        parsed = records.parse(batch)
        chips = parsed["chip"] if records.bands == bands else tf.tensordot(parsed["chip"], placing, 1)
        return {"chip": chips} | {name: parsed[name] for name in ("mask", "label", "key")}

    return serialised.shuffle(buffer, seed).repeat(times).batch(32).map(parse).unbatch()


def epoch_dataset(
    sets: Sequence[RecordSet],
    bands: Bands,
    batch_size: int,
    seed: int,
    prepare: Callable[[Batch, tf.Tensor], Any],
    min_share: float = 0.0,
    passes: int = 1,
) -> tf.data.Dataset:
    """Full batches of `prepare(batch, seed)`. Bands that a set lacks are 0."""
    times = [count * passes for count in repeats(sets, min_share)]
    parts = [_examples(records, bands, count, seed) for records, count in zip(sets, times, strict=True)]
    turns = tf.repeat(
        tf.range(len(sets), dtype=tf.int64), [r.counts["train"] * n for r, n in zip(sets, times, strict=True)]
    )
    order = tf.data.Dataset.from_tensor_slices(tf.random.experimental.stateless_shuffle(turns, (seed, 0)))
    batches = tf.data.Dataset.choose_from_datasets(parts, order).batch(batch_size, drop_remainder=True)
    prepared = batches.enumerate().map(
        lambda step, batch: prepare(batch, tf.stack([tf.cast(seed, tf.int64), step])),
        num_parallel_calls=min(machine.cores(), 16),
    )
    return untuned(prepared.prefetch(2))
