"""The one training loop: replicas, checkpoints, TensorBoard logs, and a stop when training goes wrong."""

import contextlib
import functools
import hashlib
import json
import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import safetensors.numpy
import tensorflow as tf

from s2bt import progress, storage
from s2bt.errors import S2btError
from s2bt.models.precision import precision
from s2bt.records.store import readable
from s2bt.training import workers
from s2bt.training.optimizers import build_optimizer
from s2bt.training.recipes import Schedule

CHECKPOINT = "checkpoint.safetensors"
log = logging.getLogger(__name__)

History = list[dict[str, float]]


class Diverged(S2btError):
    """Training went wrong. The network is back at its last good checkpoint."""


@dataclass(frozen=True)
class Task:
    variables: list[Any]  # All of the networks' weights, trainable or not.
    loss: Callable[[Any], Any]  # A replica's part of a batch to the loss; replicas' losses are averaged.
    dataset: Callable[[int], tf.data.Dataset]  # One epoch, from a seed.
    steps_per_epoch: int
    identity: Any  # Everything, as JSON, that a checkpoint must share with this run to be resumed.
    probe: Callable[[int], dict[str, float]] = lambda epoch: {}  # Scores after an epoch. May raise Diverged.
    stage: int = 0  # Trainings that follow each other in one folder have a checkpoint each.


@functools.cache
def mirrored(*devices: str) -> tf.distribute.Strategy:
    """One a process: a second strategy on the same devices reuses the first one's collective keys, and aborts."""
    return tf.distribute.MirroredStrategy(list(devices) or None)


@contextlib.contextmanager
def replicas(schedule: Schedule, strategy: tf.distribute.Strategy | None = None) -> Iterator[None]:
    """Build networks and call `fit` inside. Mirrors over the GPUs when there are several."""
    if strategy is None:
        several = len(tf.config.list_logical_devices("GPU")) > 1
        strategy = mirrored() if several else tf.distribute.get_strategy()
    keras.utils.set_random_seed(schedule.seed)
    with strategy.scope(), precision(schedule.precision):
        yield


def batch_size(schedule: Schedule, examples: int) -> int:
    """The schedule's batch, shrunk to the examples there are and to a multiple of the replicas."""
    count = tf.distribute.get_strategy().num_replicas_in_sync
    size = min(schedule.batch_size, examples) // count * count
    if size < 2:
        raise S2btError(f"{examples} training chips are too few for {count} replicas. Add more records.")
    return size


def step_function(task: Task, optimizer: Any) -> Callable[[Any], Any]:
    """One optimizer step on a distributed batch, returning the batch's loss."""
    strategy = tf.distribute.get_strategy()
    learning = [variable for variable in task.variables if variable.trainable]

    def replica_step(batch: Any) -> Any:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([variable.value for variable in learning])
            loss = task.loss(batch) / strategy.num_replicas_in_sync  # Optimizers sum the replicas' gradients.
            scaled = optimizer.scale_loss(loss)
        optimizer.apply(tape.gradient(scaled, [variable.value for variable in learning]), learning)
        return loss

    def step(batch: Any) -> Any:
        return strategy.reduce("SUM", strategy.run(replica_step, (batch,)), axis=None)

    return tf.function(step, autograph=False)


class _Checkpoint:
    """Weights, optimizer state and history at the end of an epoch, in one file that is replaced whole."""

    def __init__(self, path: Path, variables: list[Any], identity: Any) -> None:
        self.path, self.variables = path, variables
        self.identity = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()

    def save(self, history: History) -> None:
        arrays = {str(number): np.array(variable.numpy()) for number, variable in enumerate(self.variables)}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise Diverged("The weights are no longer finite")
        with storage.output_file(self.path) as partial:
            partial.write_bytes(
                safetensors.numpy.save(arrays, {"identity": self.identity, "history": json.dumps(history)})
            )

    def restore(self) -> History:
        """The chief's checkpoint, on every worker."""
        if workers.text_from_chief(self.identity) != self.identity:
            raise S2btError("The chief has other records or settings. Give every worker the same.")
        history = json.loads(workers.text_from_chief(json.dumps(self._read())))
        if history and workers.several():
            arrays = workers.from_chief([np.array(variable.value.values[0]) for variable in self.variables])
            for variable, array in zip(self.variables, arrays, strict=True):
                variable.assign(array)
        return history

    def _read(self) -> History:
        if not self.path.exists():
            return []
        try:
            with safetensors.safe_open(self.path, "numpy") as file:
                if (file.metadata() or {}).get("identity") != self.identity:
                    raise S2btError(
                        f"{self.path} is from an unfinished run with other records or settings. "
                        "Repeat that run's flags to resume it, delete the file, or use another --out."
                    )
                for number, variable in enumerate(self.variables):
                    variable.assign(file.get_tensor(str(number)))
                return json.loads(file.metadata()["history"])
        except safetensors.SafetensorError:
            raise S2btError(f"{self.path} is damaged. Delete it to start again.") from None


def fit(task: Task, schedule: Schedule, folder: Path) -> History:
    """Trains, resuming from `folder`'s checkpoint. Remove that with `finish` once the model is stored."""
    strategy = tf.distribute.get_strategy()
    optimizer = build_optimizer(schedule, task.steps_per_epoch, [v for v in task.variables if v.trainable])
    prefix = f"round{task.stage}-" * bool(task.stage)
    checkpoint = _Checkpoint(folder / f"{prefix}{CHECKPOINT}", [*task.variables, *optimizer.variables], task.identity)
    step = step_function(task, optimizer)
    history = checkpoint.restore()
    if history:
        log.info("Resuming after epoch %d of %d.", len(history), schedule.epochs)
    else:
        checkpoint.save(history)
    writer = tf.summary.create_file_writer(str(folder / "logs"))
    try:
        for epoch in range(len(history) + 1, schedule.epochs + 1):
            started, losses = time.monotonic(), []
            batches = strategy.experimental_distribute_dataset(task.dataset(schedule.seed * 1000 + epoch))
            with readable("the records"):
                for batch in progress.bar(batches, f"Epoch {epoch}/{schedule.epochs}", task.steps_per_epoch, "step"):
                    losses.append(float(step(batch)))
                    if not math.isfinite(losses[-1]):
                        raise Diverged(f"The loss became {losses[-1]} in epoch {epoch}")
            scores = {"loss": float(np.mean(losses)), **task.probe(epoch)}
            history.append(scores)
            checkpoint.save(history)
            with writer.as_default(step=task.stage * schedule.epochs + epoch):
                for name, value in (scores | {"learning_rate": float(optimizer.learning_rate)}).items():
                    tf.summary.scalar(name, value)
            writer.flush()
            summary = ", ".join(f"{name} {value:.4g}" for name, value in scores.items())
            log.info("Epoch %d/%d: %s (%.0f s)", epoch, schedule.epochs, summary, time.monotonic() - started)
    except Diverged as error:
        raise Diverged(f"{error}; the last good state is that after epoch {len(checkpoint.restore())}") from None
    finally:
        writer.close()
    return history


def fit_or_refuse(task: Task, schedule: Schedule, folder: Path) -> History:
    """`fit`, for a model that is of no use half trained."""
    try:
        return fit(task, schedule, folder)
    except Diverged as error:
        finish(folder)
        raise S2btError(f"{error}. No model was written. Lower --learning_rate.") from None


def finish(folder: Path) -> None:
    for path in [folder / CHECKPOINT, *folder.glob(f".*-{CHECKPOINT}"), *folder.glob(f"round[0-9]*-{CHECKPOINT}")]:
        path.unlink(missing_ok=True)
