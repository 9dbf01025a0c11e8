"""LARS, and the warm-up and cosine schedule."""

from typing import Any

import keras
from keras import ops

from s2bt.training.recipes import Schedule


class LARS(keras.optimizers.Optimizer):
    """Layer-wise adaptive rate scaling (You et al. 2017), as Barlow Twins uses it.

    Biases and norms, the 1-D variables, get neither decay nor adaptation, and `bias_ratio` times the learning rate.
    """

    def __init__(self, learning_rate: Any, bias_ratio: float, decay: float, momentum: float, trust: float) -> None:
        super().__init__(learning_rate=learning_rate, name="lars")
        self.bias_ratio, self.kernel_decay, self.momentum, self.trust = bias_ratio, decay, momentum, trust

    def build(self, variables: list[Any]) -> None:
        if not self.built:
            super().build(variables)
            self.velocities = [self.add_variable_from_reference(variable, "velocity") for variable in variables]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if len(variable.shape) > 1:
            gradient = gradient + self.kernel_decay * variable
            size, step = (ops.sqrt(ops.sum(ops.square(value))) for value in (variable, gradient))
            gradient = gradient * ops.where((size > 0) & (step > 0), self.trust * size / step, 1.0)
        else:
            learning_rate = learning_rate * self.bias_ratio
        velocity = self.velocities[self._get_variable_index(variable)]
        moved = self.momentum * velocity + gradient
        self.assign(velocity, moved)
        self.assign_sub(variable, learning_rate * moved)


def warmup_cosine(peak: float, warmup: int, total: int) -> Any:
    """Rises from 0 to `peak` over `warmup` steps, then falls to a thousandth of it at `total`."""
    decay = max(total - warmup, 1)
    if not warmup:
        return keras.optimizers.schedules.CosineDecay(peak, decay, alpha=0.001)
    return keras.optimizers.schedules.CosineDecay(0.0, decay, alpha=0.001, warmup_target=peak, warmup_steps=warmup)


def build_optimizer(schedule: Schedule, steps_per_epoch: int, variables: list[Any]) -> Any:
    lars = schedule.optimizer == "lars"
    peak = schedule.learning_rate * (schedule.batch_size / 256 if lars else 1)
    total = schedule.epochs * steps_per_epoch
    rate = warmup_cosine(peak, min(round(schedule.warmup_epochs * steps_per_epoch), total // 2), total)
    if lars:
        ratio = schedule.bias_learning_rate / max(schedule.learning_rate, 1e-30)
        optimizer = LARS(rate, ratio, schedule.weight_decay, schedule.momentum, schedule.trust)
    else:
        optimizer = keras.optimizers.AdamW(rate, weight_decay=schedule.weight_decay)
        optimizer.exclude_from_weight_decay([variable for variable in variables if len(variable.shape) < 2])
    if keras.config.dtype_policy().compute_dtype == "float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    optimizer.build(variables)
    return optimizer
