"""A record set: a folder of TFRecord shards, a list for each split, and a manifest.

Each example has `chip` (64x64xbands of little-endian int16, reflectance x 10000, 0 where absent), `mask` (64x64 uint8,
the labelled region), `label` (a class number; for two classes, the probability of the second; -1 for none), `id`,
`scene`, `date` (ISO or empty), and `lon` and `lat` (the chip's centre, or NaN). A segmenter's crops have another
`chip_size`, and class numbers in `mask`.
"""

import collections
import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from s2bt import storage
from s2bt.bands import Bands
from s2bt.errors import S2btError
from s2bt.grid import CHIP

SCALE = 10000
WEAK_LABEL = 0.1  # The paper's label for a random chip.
SHARD_BYTES = 100 << 20
_TEXTS, _NUMBERS = ("chip", "mask", "id", "scene", "date"), ("label", "lon", "lat")


@dataclass(frozen=True)
class Example:
    chip: np.ndarray
    id: str
    label: float = -1
    mask: np.ndarray | None = None  # The whole chip when None.
    split: str = "train"
    scene: str = ""
    date: str = ""
    lon: float = math.nan
    lat: float = math.nan

    def serialised(self) -> bytes:
        mask = np.ones(self.chip.shape[:2], bool) if self.mask is None else self.mask
        pixels = np.clip(np.rint(self.chip * SCALE), -32768, 32767).astype("<i2")
        texts = (pixels.tobytes(), mask.astype(np.uint8).tobytes(), *(getattr(self, k).encode() for k in _TEXTS[2:]))
        example = tf.train.Example()
        for key, text in zip(_TEXTS, texts, strict=True):
            example.features.feature[key].bytes_list.value.append(text)
        for key in _NUMBERS:
            example.features.feature[key].float_list.value.append(getattr(self, key))
        return example.SerializeToString(deterministic=True)


@dataclass(frozen=True)
class RecordSet:
    folder: Path
    manifest: storage.Manifest

    @classmethod
    def open(cls, folder: storage.PathLike) -> "RecordSet":
        return cls(Path(folder), storage.read_manifest(folder, "records"))

    @property
    def bands(self) -> Bands:
        return tuple(self.manifest["bands"])

    @property
    def side(self) -> int:
        return self.manifest["chip_size"]

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.manifest["classes"])

    @property
    def regions(self) -> bool:
        """Whether the labels are of regions inside the chips."""
        return self.manifest["regions"]

    @property
    def counts(self) -> dict[str, int]:
        return {split: entry["count"] for split, entry in self.manifest["splits"].items()}

    def shards(self, split: str) -> list[str]:
        if split not in self.counts:
            raise S2btError(f"{self.folder} has no '{split}' split. It has {', '.join(self.counts)}.")
        return [str(self.folder / name) for name in self.manifest["splits"][split]["shards"]]

    def parse(self, serialised: tf.Tensor) -> dict[str, tf.Tensor]:
        """A batch of examples as tensors, with `chip` as reflectance and `mask` as (N, 64, 64, 1).

        `key` is a hash of the whole example.
        """
        schema = {
            key: tf.io.FixedLenFeature([], tf.string if key in _TEXTS else tf.float32) for key in _TEXTS + _NUMBERS
        }
        batch = tf.io.parse_example(serialised, schema)
        pixels = tf.reshape(tf.io.decode_raw(batch["chip"], tf.int16), (-1, self.side, self.side, len(self.bands)))
        mask = tf.reshape(tf.io.decode_raw(batch["mask"], tf.uint8), (-1, self.side, self.side, 1))
        batch["key"] = tf.strings.to_hash_bucket_fast(serialised, 1 << 62)
        return batch | {"chip": tf.cast(pixels, tf.float32) / SCALE, "mask": tf.cast(mask, tf.float32)}

    def batches(self, split: str, size: int = 128, every: int = 1) -> Iterator[dict[str, np.ndarray]]:
        """The split, or every nth example of it, in stored order."""
        dataset = tf.data.TFRecordDataset(self.shards(split)).shard(every, 0).batch(size).map(self.parse).prefetch(1)
        with readable(self.folder):
            for batch in untuned(dataset).as_numpy_iterator():
                yield batch | {key: np.array([text.decode() for text in batch[key]]) for key in _TEXTS[2:]}


def untuned(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Without tf.data's tuner: the end of a pass can wait up to a minute for its sleeping thread."""
    options = tf.data.Options()
    options.autotune.enabled = False
    # On several machines, each makes the same batches and takes its part of each.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return dataset.with_options(options)


@contextlib.contextmanager
def readable(holder: object) -> Iterator[None]:
    try:
        yield
    except tf.errors.DataLossError:
        raise S2btError(f"A shard in {holder} is corrupt. Copy or make the records again.") from None


def write_records(
    out: storage.PathLike,
    examples: Iterable[Example],
    bands: Bands,
    made_from: dict[str, Any],
    classes: Sequence[str] = (),
    regions: bool = False,
    side: int = CHIP,
) -> RecordSet:
    per_shard = max(1, SHARD_BYTES // (side * side * (2 * len(bands) + 1)))
    splits: dict[str, dict[str, Any]] = collections.defaultdict(lambda: {"count": 0, "shards": []})
    writers: dict[str, Any] = {}
    with storage.output_folder(out, "records") as output:
        with contextlib.ExitStack() as open_shards:
            for example in examples:
                split = splits[example.split]
                if split["count"] % per_shard == 0:
                    split["shards"].append(f"{example.split}-{len(split['shards']):05}.tfrecord")
                    path = str(output.path(split["shards"][-1]))
                    writers[example.split] = open_shards.enter_context(tf.io.TFRecordWriter(path))
                writers[example.split].write(example.serialised())
                split["count"] += 1
        if not splits:
            raise S2btError("No chip has enough clear pixels to store. Check the imagery with `s2bt inspect`.")
        fields = {"bands": bands, "chip_size": side, "classes": list(classes), "regions": regions, "splits": splits}
        output.commit(fields | {"made_from": made_from})
    return RecordSet.open(out)
