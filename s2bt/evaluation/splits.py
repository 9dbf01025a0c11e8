"""Folds of labelled regions that keep whole dates, and whole places, out of training."""

import hashlib
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from s2bt.grid import CHIP, PIXEL_M, on_sphere

FOLDS = 5
OVERLAP_M = CHIP * PIXEL_M * 2**0.5  # Chips whose centres are farther apart share no pixel, however they are turned.

Fold = tuple[np.ndarray, np.ndarray]  # Positions to train on, and to test on.


def place_marks(dates: Any, lon: Any, lat: Any) -> list[str]:
    """A mark for each region's chip, by which `evaluate` knows those that a model was trained on."""
    keys = zip(dates, np.asarray(lon, np.float32).round(4), np.asarray(lat, np.float32).round(4), strict=True)
    return [hashlib.sha256(f"{date} {x} {y}".encode()).hexdigest()[:10] for date, x, y in keys]


def by_group(groups: np.ndarray, most: int = FOLDS) -> list[Fold]:
    """Deals the sorted groups to the folds in turn. None if there is only one group."""
    names, numbers = np.unique(groups, return_inverse=True)
    count = min(most, len(names))
    return [(np.flatnonzero(numbers % count != k), np.flatnonzero(numbers % count == k)) for k in range(count)] * (
        count > 1
    )


def _halves(points: np.ndarray, members: np.ndarray, depth: int) -> list[np.ndarray]:
    """Compact groups of about equal size. Rows at one place stay together."""
    along = points[members, np.ptp(points[members], axis=0).argmax()]
    low = along < np.median(along)
    if not depth or not low.any():
        return [members]
    return _halves(points, members[low], depth - 1) + _halves(points, members[~low], depth - 1)


def by_place(lon: np.ndarray, lat: np.ndarray) -> list[Fold]:
    """Up to eight areas. Each is tested by a model trained only on chips that overlap none of its own."""
    points = on_sphere(lon, lat)
    areas = _halves(points, np.arange(len(points)), 3)
    return [(np.flatnonzero(KDTree(points[area]).query(points)[0] > OVERLAP_M), area) for area in areas]


def protocols(dates: np.ndarray, lon: np.ndarray, lat: np.ndarray) -> dict[str, list[Fold]]:
    """Each way of holding out. In each, every region is tested once, and never beside a chip that shares its pixels."""
    dated, placed = by_group(dates), by_place(lon, lat)
    both = [(np.intersect1d(a, b), np.intersect1d(c, d)) for a, c in dated for b, d in placed]
    return {"dates": dated, "places": placed, "dates and places": [fold for fold in both if len(fold[1])]}
