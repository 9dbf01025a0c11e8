"""Classification scores with 95% intervals."""

from typing import Any

import numpy as np

RESAMPLES = 1000


def confusion(truth: np.ndarray, predicted: np.ndarray, classes: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Counts, or sums of `weights`, with a row for each true class."""
    return np.bincount(truth * classes + predicted, weights, minlength=classes**2).reshape(classes, classes)


def f1_score(matrix: np.ndarray) -> float:
    """Of the second class if there are two, else the mean over the classes that occur."""
    totals = matrix.sum(axis=0) + matrix.sum(axis=1)
    scores = 2 * np.diag(matrix) / np.maximum(totals, 1)
    return float(scores[1] if len(matrix) == 2 else scores[totals > 0].mean())


def decide(probabilities: np.ndarray) -> np.ndarray:
    return (probabilities[:, 0] >= 0.5).astype(int) if probabilities.shape[1] == 1 else probabilities.argmax(axis=1)


def summarise(truth: np.ndarray, predicted: np.ndarray, classes: int) -> dict[str, Any]:
    """Accuracy with Wilson's interval, and F1 with a bootstrap one. Both take the examples as independent."""
    from scipy import stats

    matrix, count = confusion(truth, predicted, classes), len(truth)
    interval = stats.binomtest(int(np.trace(matrix)), count).proportion_ci(method="wilson")
    draws = np.random.default_rng(0).multinomial(count, matrix.ravel() / count, RESAMPLES)
    return {
        "count": count,
        "accuracy": float(np.trace(matrix) / count),
        "accuracy_interval": [float(interval.low), float(interval.high)],
        "f1": f1_score(matrix),
        "f1_interval": np.percentile([f1_score(draw.reshape(matrix.shape)) for draw in draws], [2.5, 97.5]).tolist(),
        "confusion": matrix.tolist(),
    }
