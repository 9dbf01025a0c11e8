"""Better masks from noisy ones: fitted to the image's own clusters, or to a model's prediction."""

import warnings
from collections.abc import Iterator

import numpy as np
from scipy import ndimage, special

from s2bt.bands import BLUE, GREEN, NIR, RED, SWIR1, Bands
from s2bt.segmentation.legend import UNLABELLED
from s2bt.segmentation.options import Refining

CLUSTERS = range(4, 9)
SAMPLE = 3000
NEIGHBOURS = 12  # Within DBSCAN's radius of a core point.
WHITE = 0.18
SURE = 0.7  # A model's probability from which it may overrule a mask.


def _clusterings(pixels: np.ndarray, method: str) -> Iterator[np.ndarray]:
    """Each pixel's cluster under each setting to try. -1 is DBSCAN's noise."""
    from sklearn.cluster import DBSCAN, KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neighbors import KDTree

    sample = pixels[np.random.default_rng(0).integers(len(pixels), size=SAMPLE)]
    if method == "kmeans":
        for count in CLUSTERS:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                fitted = KMeans(count, n_init=1, random_state=0).fit(sample)
            yield fitted.predict(pixels)
        return
    tree = KDTree(sample)
    nearest, reach = tree.query(pixels)[1][:, 0], tree.query(sample, NEIGHBOURS)[0][:, -1]
    for radius in np.percentile(reach, (30, 50, 70, 85)):  # Places along the curve of neighbours' distances.
        yield DBSCAN(max(radius, 1e-3), min_samples=NEIGHBOURS).fit_predict(sample)[nearest]


def cloudy(colours: np.ndarray, bands: Bands) -> np.ndarray:
    """Which of (N, bands) colours are white. It takes the green, and the blue or the short-wave infrared."""
    telling = [bands.index(band) for band in (GREEN, BLUE, RED, NIR, SWIR1) if band in bands]
    return np.asarray((colours[:, telling] > WHITE).all(axis=1)) & (
        GREEN in bands and (BLUE in bands or SWIR1 in bands)
    )


def dry(colours: np.ndarray, bands: Bands) -> np.ndarray:
    """Which of (N, bands) colours are those of plants, soil or roofs, as far as the bands can tell."""
    band = dict(zip(bands, colours.T, strict=True))
    if {GREEN, SWIR1} <= band.keys():  # Water absorbs the short-wave infrared, however muddy it is.
        return band[SWIR1] > 1.1 * band[GREEN]
    if {GREEN, RED, NIR} <= band.keys():
        return band[NIR] > 1.3 * np.maximum(band[GREEN], band[RED])
    if {BLUE, GREEN, RED} <= band.keys():
        red, green, blue = band[RED], band[GREEN], band[BLUE]
        grey = np.ptp([red, green, blue], axis=0) < 0.1 * green
        return ((green > 1.1 * red) & (green > 1.1 * blue)) | (grey & (green > 0.1))
    return np.zeros(len(colours), bool)


def refine(values: np.ndarray, bands: Bands, labels: np.ndarray, how: Refining) -> np.ndarray:
    """The union of clusters that overlaps the mask best, smoothed. A pixel in no cluster keeps its label."""
    from threadpoolctl import threadpool_limits

    known = labels != UNLABELLED
    if how.filters:  # Nothing can be learned of the ground under a cloud.
        known &= ~cloudy(values.reshape(-1, len(bands)), bands).reshape(known.shape)
        labels = np.where(known, labels, np.uint8(UNLABELLED))
    pixels, marked = values[known], labels[known] == 1
    if not marked.any():
        return labels
    scaled = np.sqrt(np.abs(pixels)) * np.sign(pixels)
    scaled = np.ascontiguousarray((scaled - scaled.mean(axis=0)) / (scaled.std(axis=0) + 1e-6), float)
    best, chosen = -1.0, marked
    with threadpool_limits(1):
        for clusters in _clusterings(scaled, how.refine):
            sizes, hits = np.bincount(clusters + 1), np.bincount(clusters + 1, marked)
            colours = (
                np.stack([np.bincount(clusters + 1, layer) for layer in pixels.T], 1) / np.maximum(sizes, 1)[:, None]
            )
            allowed = (hits > 0) & ~(dry(colours, bands) & how.filters)
            allowed[0] = False
            order = np.flatnonzero(allowed)[np.argsort(-hits[allowed] / sizes[allowed])]
            overlaps = np.append(0, np.cumsum(hits[order]) / (marked.sum() + np.cumsum((sizes - hits)[order])))
            if overlaps.max() > best:
                loose = (clusters < 0) & marked & ~(dry(pixels, bands) & how.filters)
                best, chosen = overlaps.max(), np.isin(clusters + 1, order[: overlaps.argmax()]) | loose
    found = np.zeros(labels.shape, np.float32)
    found[known] = (chosen & pixels.any(axis=1)) - 0.5  # A picture's black border clusters with dark water.
    return np.where(known, ndimage.gaussian_filter(found, 1.5) > 0, labels)


def relabel(logits: np.ndarray, labels: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The model's class where it is sure or agrees with the mask. Where they differ and it is unsure, no label."""
    classes, sure = logits.argmax(axis=-1), special.softmax(logits, axis=-1).max(axis=-1) >= SURE
    return np.where(seen & (sure | (classes == labels)), classes, UNLABELLED).astype(np.uint8)
