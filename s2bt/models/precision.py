"""The number format that this machine computes fastest in."""

import contextlib
from collections.abc import Iterator

import keras
import tensorflow as tf

from s2bt import machine


def fastest() -> str:
    if machine.wanted() != "float32" and (gpus := tf.config.list_physical_devices("GPU")):
        capability = min(tf.config.experimental.get_device_details(gpu).get("compute_capability", (0,)) for gpu in gpus)
        return "mixed_bfloat16" if capability >= (8,) else "mixed_float16" if capability >= (7,) else "float32"
    return "mixed_bfloat16" if machine.bfloat16() else "float32"


@contextlib.contextmanager
def precision(name: str) -> Iterator[None]:
    """Networks built inside compute in this Keras policy, or in the fastest for `auto`."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(fastest() if name == "auto" else name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
