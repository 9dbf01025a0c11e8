"""Settings of the training commands. Importing them needs no TensorFlow."""

from dataclasses import dataclass

from s2bt.options import Options, option
from s2bt.records.options import Augmentation

PRECISIONS = ("auto", "float32", "mixed_bfloat16", "mixed_float16")


@dataclass(frozen=True)
class Schedule(Options):
    epochs: int = option(10, "Passes over the training records.", 0)
    batch_size: int = option(128, "Chips a step, over all replicas.", 2)
    optimizer: str = option("adamw", "The optimizer.", choices=("adamw", "lars"))
    learning_rate: float = option(3e-4, "Peak learning rate. LARS scales it by batch_size / 256.", 0)
    bias_learning_rate: float = option(0.0048, "LARS's peak learning rate for biases and norms.", 0)
    weight_decay: float = option(0.05, "Decay of kernels; biases and norms have none.", 0)
    momentum: float = option(0.9, "LARS's momentum.", 0, 1)
    trust: float = option(0.001, "LARS's trust coefficient.", 0)
    warmup_epochs: float = option(0.5, "Epochs of linear warm-up before the cosine decay.", 0)
    precision: str = option("auto", "Number format; auto is this machine's fastest.", choices=PRECISIONS)
    seed: int = option(0, "Seed of the weights, the order and the views.", 0, 2**20)


@dataclass(frozen=True)
class Pretraining(Options):
    init: str = option("bundled", "Start from: bundled, imagenet, random, or any encoder that --encoder takes.")
    stages: tuple[int, ...] = option((2, 3), "Residual stages to pool (random or imagenet start).", 1, 4)
    blocks: tuple[int, ...] = option((3, 4, 6, 3), "Blocks in each stage (random start).", 1, 64)
    width: int = option(64, "Channels of the first convolution (random start).", 4, 256)
    spectral: int = option(0, "Channels of a branch for optional bands (random or imagenet start).", 0, 2048)
    root: bool = option(False, "Take square roots of the pooled features (random or imagenet start).")
    projector: tuple[int, ...] = option((2048, 2048), "Widths of the projector's layers.", 2, 32768)
    off_diagonal: float = option(0.0051, "Barlow Twins' lambda: the weight of redundancy.", 0)
    teacher_size: int = option(0, "Also learn the start's vectors of chips enlarged to this size; 0 for none.", 0, 512)
    teacher_weight: float = option(0.5, "Weight of the squared error on the teacher's vectors.", 0)
    min_share: float = option(0.0, "Repeat each small record set up to this share of the largest.", 0, 1)
    probe_every: int = option(1, "Epochs between kNN and rank probes.", 1)
    half_weights: bool = option(False, "Store kernels as float16, at half the size.")


@dataclass(frozen=True)
class Head(Options):
    fit: str = option(
        "cached",
        "cached: fit on stored features, in seconds. augmented: gradient steps on augmented views, as the paper does. "
        "finetune: the same, and the encoder learns too.",
        choices=("cached", "augmented", "finetune"),
    )
    pooling: str = option("region", "Pool over the labelled region or the whole chip.", choices=("region", "chip"))
    statistics: bool = option(True, "Add band statistics to the encoder's features.")
    hidden: tuple[int, ...] = option((), "Widths of hidden layers; none is a linear head.", 1, 32768)


HEAD_SCHEDULE = Schedule(batch_size=32, learning_rate=1e-4)
HEAD_VIEWS = Augmentation(view_size=64, min_area=1.0, max_area=1.0)
TEXT_SCHEDULE = Schedule(epochs=15, batch_size=64, learning_rate=5e-4, warmup_epochs=1)
TEXT_VIEWS = Augmentation(view_size=64, min_area=0.6, max_area=1.0)
