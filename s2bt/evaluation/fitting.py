"""A classifier head fitted to stored features, in seconds."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from s2bt.evaluation import splits

SEARCH_UP_TO = 1500  # With more labels than this the settings matter little, and the usual ones serve.
USUAL = (100.0, 1.0)
_SETTINGS = [(strength, share) for share in (1.0, 0.3, 0.1) for strength in (10.0, 100.0, 1000.0)]


@dataclass(frozen=True)
class FittedHead:
    mean: np.ndarray
    spread: np.ndarray
    layers: list[tuple[np.ndarray, np.ndarray]]  # Kernels and biases, with ReLU between them.
    setting: tuple[float, float] = USUAL

    @classmethod
    def of(cls, weights: dict[str, np.ndarray]) -> "FittedHead":
        """The head in a classifier's weights."""
        names = [*(f"head.hidden{n}" for n in range(len(weights)) if f"head.hidden{n}/bias" in weights), "head.out"]
        layers = [(weights[f"{name}/kernel"], weights[f"{name}/bias"]) for name in names]
        return cls(weights["head.scale/moving_mean"], np.sqrt(weights["head.scale/moving_variance"] + 1e-8), layers)

    def weights(self) -> dict[str, np.ndarray]:
        """Under the names of a classifier's layers."""
        weights = {"head.scale/moving_mean": self.mean, "head.scale/moving_variance": self.spread**2}
        for depth, (kernel, bias) in enumerate(self.layers, start=1):
            name = "head.out" if depth == len(self.layers) else f"head.hidden{depth - 1}"
            weights |= {f"{name}/kernel": kernel, f"{name}/bias": bias}
        return weights

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        x = (features - self.mean) / self.spread
        for depth, (kernel, bias) in enumerate(self.layers):
            x = (np.maximum(x, 0) if depth else x) @ kernel + bias
        return special.expit(x) if x.shape[1] == 1 else special.softmax(x, axis=1)


def threads_for(rows: int) -> Any:
    """A context that keeps a small fit on one thread: more of them only wait for each other."""
    return threadpool_limits(1 if rows <= SEARCH_UP_TO else None)


def standardiser(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean and spread. A feature that barely varies among the labels is not blown up."""
    spread = features.std(axis=0)
    return features.mean(axis=0), np.maximum(spread, 0.05 * np.median(spread) + 1e-4)


def fit_with(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    statistics: int,
    setting: tuple[float, float],
    hidden: tuple[int, ...],
) -> FittedHead:
    strength, share = setting
    mean, spread = standardiser(features)
    learned = features.shape[1] - statistics
    if not hidden:  # Each group gets a set total weight, so that a few statistics are not drowned by the many features.
        spread = spread * np.repeat([np.sqrt(learned) / share, np.sqrt(statistics)], [learned, statistics]).astype("f4")
    x, weights = (features - mean) / spread, np.ones(len(labels))
    if classes == 2:  # A soft label is one example of each class, weighted.
        weights = np.concatenate([1 - labels, labels])
        x, labels = np.concatenate([x, x])[weights > 0], np.repeat([0, 1], len(x))[weights > 0]
        weights = weights[weights > 0]
    # A faint example of every class keeps the outputs in place when a fold lacks one.
    x = np.concatenate([x, np.zeros((classes, x.shape[1]), x.dtype)])
    labels, weights = np.append(labels, np.arange(classes)).astype(int), np.append(weights, np.full(classes, 1e-3))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if hidden:
            epochs = int(np.clip(200_000 // len(x), 15, 200))
            network = MLPClassifier(hidden, alpha=1.0, max_iter=epochs, random_state=0).fit(x, labels, weights)
            return FittedHead(mean, spread, list(zip(network.coefs_, network.intercepts_, strict=True)))
        linear = LogisticRegression(C=strength, max_iter=1000).fit(x, labels, weights)
    return FittedHead(mean, spread, [(linear.coef_.T, linear.intercept_)], setting)


def _log_loss(probabilities: np.ndarray, labels: np.ndarray) -> float:
    if probabilities.shape[1] == 1:
        p = np.clip(probabilities[:, 0], 1e-4, 1 - 1e-4)
        return -float(np.sum(labels * np.log(p) + (1 - labels) * np.log(1 - p)))
    return -float(np.log(probabilities[np.arange(len(labels)), labels.astype(int)] + 1e-4).sum())


def fit_head(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    groups: np.ndarray,
    statistics: int = 0,
    hidden: tuple[int, ...] = (),
) -> FittedHead:
    """The last `statistics` columns are band statistics, and the others come from the encoder.

    For a linear head on few labels, the penalty and the encoder's weight are those that best predict held-out `groups`.
    """
    folds = splits.by_group(groups, 3) or splits.by_group(np.arange(len(labels)), 3)
    mixed = 0 < statistics < features.shape[1]

    def held_out_loss(setting: tuple[float, float]) -> float:
        heads = (fit_with(features[train], labels[train], classes, statistics, setting, ()) for train, _ in folds)
        return sum(
            _log_loss(head.probabilities(features[test]), labels[test])
            for head, (_, test) in zip(heads, folds, strict=True)
        )

    search = not hidden and len(labels) <= SEARCH_UP_TO
    with threads_for(len(labels)):
        setting = min(_SETTINGS if mixed else _SETTINGS[:3], key=held_out_loss) if search else USUAL
        return fit_with(features, labels, classes, statistics, setting, hidden)
