"""What a pixel's own values say: their statistics, and a logistic regression to compare a network with."""

import warnings

import numpy as np

from s2bt import bands as band_names
from s2bt.bands import Bands
from s2bt.models.folder import Segmenter
from s2bt.models.weights import Weights


def pixel_features(values: np.ndarray, bands: Bands) -> np.ndarray:
    """The bands and their normalised differences, as a network's first layer has them."""
    sides = ((values[..., bands.index(band)].clip(0) for band in pair) for pair in band_names.differences(bands))
    return np.concatenate([values, *(((a - b) / (a + b + 0.01))[..., None] for a, b in sides)], axis=-1)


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
    features = (pixel_features(values, model.spec.bands) - np.float32(model.spec.mean)) / np.float32(model.spec.std)
    return (features @ model.weights["baseline/kernel"] + model.weights["baseline/bias"]).argmax(axis=-1)
