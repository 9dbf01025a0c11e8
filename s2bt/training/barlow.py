"""The Barlow Twins loss (Zbontar et al. 2021)."""

from typing import Any

import tensorflow as tf
from keras import ops


def barlow_loss(first: Any, second: Any, off_diagonal: float) -> Any:
    """The loss of the whole batch, in float32, on every replica.

    The DxD cross-correlation is never formed: the sum of its squares is that of the product of the two NxN Gram
    matrices. So replicas exchange embeddings, not the matrix.
    """
    a, b = (_standardised(_from_all_replicas(ops.cast(view, "float32"))) for view in (first, second))
    count = ops.cast(ops.shape(a)[0], "float32")
    diagonal = ops.mean(a * b, axis=0)
    squares = ops.sum(ops.matmul(a, ops.transpose(a)) * ops.matmul(b, ops.transpose(b))) / count**2
    return ops.sum(ops.square(1 - diagonal)) + off_diagonal * (squares - ops.sum(ops.square(diagonal)))


def _from_all_replicas(rows: Any) -> Any:
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        return rows
    # A sum of one-hot placements gathers, and is differentiable under every strategy.
    place = tf.one_hot(context.replica_id_in_sync_group, context.num_replicas_in_sync)[:, None, None]
    return tf.reshape(context.all_reduce("SUM", place * rows[None]), (-1, rows.shape[-1]))


def _standardised(rows: Any) -> Any:
    centred = rows - ops.mean(rows, axis=0)
    return centred * ops.rsqrt(ops.mean(ops.square(centred), axis=0) + 1e-5)
