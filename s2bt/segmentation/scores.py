"""Scores of class maps, from a confusion matrix for each image, whose last row is the unlabelled pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from s2bt.evaluation.metrics import confusion


def tally(truth: np.ndarray, predicted: np.ndarray, classes: int, weights: np.ndarray | None = None) -> np.ndarray:
    """(classes + 1, classes + 1). Any value past the classes counts as the last."""
    truth, predicted = (np.minimum(each.ravel(), classes).astype(np.int64) for each in (truth, predicted))
    return confusion(truth, predicted, classes + 1, None if weights is None else weights.ravel())


def _ratio(part: Any, whole: Any) -> Any:
    return part / np.maximum(whole, 1e-12)


def _agreement(matrix: np.ndarray) -> tuple[float, float]:
    """Overall accuracy, and Cohen's kappa."""
    shares = _ratio(matrix, matrix.sum())
    accuracy, chance = np.trace(shares), shares.sum(axis=0) @ shares.sum(axis=1)
    return float(accuracy), float(_ratio(accuracy - chance, 1 - chance))


def summarise(tallies: Sequence[np.ndarray], classes: Sequence[str]) -> dict[str, Any]:
    """`image_f1` is the harmonic mean of class-weighted precision and recall, each averaged over the images."""
    labelled = np.array(tallies, float)
    everything = labelled.sum(axis=0)
    everything[-1, -1] = 0  # Neither labelled nor predicted.
    labelled[:, -1] = 0
    matrix = labelled.sum(axis=0)
    right, true, predicted = np.diag(matrix)[:-1], matrix.sum(axis=1)[:-1], matrix.sum(axis=0)[:-1]
    iou, f1, present = (
        _ratio(right, true + predicted - right),
        _ratio(2 * right, true + predicted),
        true + predicted > 0,
    )
    each = labelled[labelled.sum(axis=(1, 2)) > 0]
    weights, hits = _ratio(each.sum(axis=2), each.sum(axis=(1, 2))[:, None]), np.diagonal(each, 0, 1, 2)
    precision, recall = (_ratio((weights * _ratio(hits, each.sum(axis=axis))).sum(), len(each)) for axis in (1, 2))
    return {
        **dict(zip(("accuracy", "kappa"), _agreement(matrix), strict=True)),
        **dict(zip(("accuracy_with_unlabelled", "kappa_with_unlabelled"), _agreement(everything), strict=True)),
        "mean_iou": float(_ratio(iou.sum(), present.sum())),
        "mean_f1": float(_ratio(f1.sum(), present.sum())),
        "pooled_iou": float(_ratio(right.sum(), true.sum() + predicted.sum() - right.sum())),
        "pooled_f1": float(_ratio(2 * right.sum(), true.sum() + predicted.sum())),
        "image_f1": float(_ratio(2 * precision * recall, precision + recall)),
        "classes": {
            name: {"iou": float(iou[n]), "f1": float(f1[n]), "pixels": int(true[n])}
            for n, name in enumerate(classes)
            if present[n]
        },
        "confusion": everything[:, :-1].astype(int).tolist(),
    }
