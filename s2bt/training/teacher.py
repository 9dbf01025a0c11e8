"""Distillation from the starting encoder, run once on enlarged chips.

An ImageNet network describes a 64-pixel chip better at twice the size, and four times slower. Predicting those
vectors gives the encoder some of the gain at no cost in use, and keeps it from forgetting what it started with.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from s2bt.evaluation.fitting import standardiser
from s2bt.inference.embed import run_on_records
from s2bt.inference.forward import Forward
from s2bt.models.folder import Model
from s2bt.records.store import RecordSet


class Teacher:
    """Standardised vectors of every training example, by its `key`. They take 3 kB an example."""

    def __init__(self, start: Model, size: int, sets: Sequence[RecordSet]) -> None:
        model = Model(dataclasses.replace(start.encoder, resize=size, spectral=0), start.weights)
        parts = [run_on_records(Forward(model, each.bands, each.folder), each, "train", region=False) for each in sets]
        keys, first = np.unique(np.concatenate([part["key"] for part in parts]), return_index=True)
        vectors = np.concatenate([part["outputs"] for part in parts])[first]
        mean, spread = standardiser(vectors)
        self.width = vectors.shape[1]
        with tf.device("CPU:0"):
            self._keys, self._vectors = tf.constant(keys), tf.constant((vectors - mean) / spread, tf.float16)

    def __call__(self, keys: Any) -> Any:
        return tf.cast(tf.gather(self._vectors, tf.searchsorted(self._keys, keys)), tf.float32)
