"""A logistic regression on each pixel's own values, to compare a network with."""

import warnings

import numpy as np

from s2bt.bands import with_differences
from s2bt.models.folder import Segmenter
from s2bt.models.weights import Weights


def fit_baseline(features: np.ndarray, labels: np.ndarray, classes: int) -> Weights:
    """On standardised features."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    features, labels = np.vstack([features, np.zeros((classes, features.shape[1]))]), np.append(labels, range(classes))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = LogisticRegression().fit(features, labels)
    first = ((int(classes == 2), 0),)  # With two classes there is one logit, the second's.
    return {
        "baseline/kernel": np.pad(fitted.coef_.T, ((0, 0), *first)),
        "baseline/bias": np.pad(fitted.intercept_, first),
    }


def baseline_classes(model: Segmenter, values: np.ndarray) -> np.ndarray:
    features = (with_differences(values, model.spec.bands) - np.array(model.spec.mean, "f4")) / np.array(
        model.spec.std, "f4"
    )
    return (features @ model.weights["baseline/kernel"] + model.weights["baseline/bias"]).argmax(axis=-1)
