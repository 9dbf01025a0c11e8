"""Training on several machines, as TF_CONFIG describes them. Only the first, the chief, writes to the output."""

import contextlib
import functools
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from s2bt import storage
from s2bt.errors import S2btError


@functools.cache
def from_environment() -> tf.distribute.Strategy | None:
    """Waits for the other workers. It must come before TensorFlow's first operation."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if sum(map(len, config.get("cluster", {}).values())) < 2:
            return None
        if not 0 <= config["task"]["index"] < len(config["cluster"][config["task"]["type"]]):
            raise ValueError("its task is not in its cluster")
        return tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise S2btError(
            f"TF_CONFIG cannot be used ({error}). Write it as in docs/production.md, or unset it."
        ) from None
    except tf.errors.OpError as error:
        raise S2btError(
            f"Cannot join the workers of TF_CONFIG ({error.message[:100]}). Check their addresses."
        ) from None


@contextlib.contextmanager
def own_folder(out: storage.PathLike, strategy: tf.distribute.Strategy | None) -> Iterator[Path]:
    """`out` for the chief. The others take every step that it takes, in a folder that is then thrown away."""
    try:
        if strategy is None or strategy.extended.should_checkpoint:
            yield Path(out)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                yield Path(scratch)
    except (
        tf.errors.UnavailableError,
        tf.errors.AbortedError,
        tf.errors.CancelledError,
        tf.errors.DeadlineExceededError,
    ):
        raise S2btError("A worker was lost. Start them all again: training resumes from the last epoch.") from None


def several() -> bool:
    return isinstance(tf.distribute.get_strategy(), tf.distribute.MultiWorkerMirroredStrategy)


def from_chief(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The chief's values of arrays that have the same shapes on every worker."""
    strategy = tf.distribute.get_strategy()
    if not several():
        return list(arrays)

    def shared(array: np.ndarray) -> np.ndarray:
        parts = strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(array.ravel() * (context.replica_id_in_sync_group == 0), tf.float64)
        )
        return strategy.reduce("SUM", parts, axis=None).numpy().astype(array.dtype).reshape(array.shape)

    return [shared(array) for array in arrays]


def text_from_chief(text: str) -> str:
    content = np.frombuffer(text.encode(), np.uint8)
    (length,) = from_chief([np.array(len(content))])
    return from_chief([np.resize(content, int(length))])[0].tobytes().decode()
