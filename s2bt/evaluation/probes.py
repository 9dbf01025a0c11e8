"""How good frozen vectors are: linear, kNN, retrieval and few-label probes, on standardised features."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from s2bt.evaluation.fitting import threads_for

FEW_LABELS = (20, 50, 140, 500)
DRAWS = 10


def effective_rank(vectors: np.ndarray) -> float:
    """The exponential of the entropy of the centred singular values; 0 when all vectors are equal."""
    values = np.linalg.svd(vectors - vectors.mean(axis=0, dtype=float).astype(vectors.dtype), compute_uv=False)
    shares = values[values > 1e-6] / max(values.sum(), 1e-6)
    return float(np.exp(-(shares * np.log(shares)).sum())) if len(shares) else 0.0


def _vote(neighbours: np.ndarray) -> np.ndarray:
    """The commonest label in each row; the nearest wins a tie."""
    votes = (neighbours[:, :, None] == neighbours[:, None, :]).sum(axis=2)
    return neighbours[np.arange(len(neighbours)), votes.argmax(axis=1)]


def leave_one_out_knn(vectors: np.ndarray, labels: np.ndarray, k: int = 5) -> float:
    search = NearestNeighbors(n_neighbors=min(k, len(labels) - 1), metric="cosine")
    nearest = search.fit(StandardScaler().fit_transform(vectors)).kneighbors(return_distance=False)
    return float(np.mean(_vote(labels[nearest]) == labels))


def _linear(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    # The penalty grows with the width, so that 20 statistics and 2,000 features are both fitted fairly.
    with threads_for(len(train)):
        return LogisticRegression(C=100 / train.shape[1], max_iter=1000).fit(train, labels).predict(test)


def probe(
    train: np.ndarray,
    train_labels: np.ndarray,
    test: np.ndarray,
    test_labels: np.ndarray,
    few: tuple[int, ...] = FEW_LABELS,
) -> tuple[dict[str, float], np.ndarray]:
    """Scores on `test`, and the linear probe's classes. Few-label scores average seeded, class-balanced draws."""
    scaler = StandardScaler().fit(train)
    train, test = scaler.transform(train), scaler.transform(test)
    search = NearestNeighbors(n_neighbors=min(10, len(train)), metric="cosine").fit(train)
    nearest = train_labels[search.kneighbors(test, return_distance=False)]
    predicted = _linear(train, train_labels, test)
    scores = {
        "linear": np.mean(predicted == test_labels),
        "knn_5": np.mean(_vote(nearest[:, :5]) == test_labels),
        "precision_at_10": np.mean(nearest == test_labels[:, None]),
    }
    members = [np.flatnonzero(train_labels == label) for label in np.unique(train_labels)]
    random = np.random.default_rng(0)
    for count in (count for count in few if len(members) <= count < len(train)):
        draws = [
            np.concatenate([random.permutation(m)[: count // len(members)] for m in members]) for _ in range(DRAWS)
        ]
        scores[f"labels_{count}"] = np.mean([_linear(train[d], train_labels[d], test) == test_labels for d in draws])
    return {name: float(score) for name, score in scores.items()}, predicted
