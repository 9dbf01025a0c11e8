import numpy as np
import pytest
import shapely
from scipy import ndimage

from s2bt.detection.runs import Runs


def masks():
    random = np.random.default_rng(0)
    yield from (np.ones((1, 1), bool), np.ones((3, 4), bool), np.indices((7, 6)).sum(axis=0) % 2 == 0)
    for _ in range(120):
        mask = random.uniform(size=random.integers(1, 25, 2)) < random.uniform(0.2, 0.9)
        yield from [mask] * bool(mask.any())


@pytest.mark.parametrize("diagonal", [False, True])
def test_parts_and_their_sides_are_scipys(diagonal):
    for mask in [*masks(), np.zeros((3, 3), bool)]:
        runs, found = Runs.of(mask), np.zeros(mask.shape, int)
        labels, _ = ndimage.label(mask, np.ones((3, 3)) if diagonal else None)
        parts = runs.parts(diagonal)
        found[runs.pixels()] = parts.repeat(runs.stops - runs.starts) + 1
        np.testing.assert_array_equal(found, labels)
        assert runs.sides(parts).tolist() == [max(labels[box].shape) for box in ndimage.find_objects(labels)]


def test_outlines_are_valid_and_are_the_union_of_their_pixels():
    for mask in masks():
        runs, (labels, count) = Runs.of(mask), ndimage.label(mask, np.ones((3, 3)))
        outlines = runs.outlines(runs.parts(diagonal=True))
        assert len(outlines) == count
        for number, outline in enumerate(outlines, start=1):
            rows, columns = np.nonzero(labels == number)
            assert outline.is_valid
            assert outline.equals(shapely.union_all(shapely.box(columns, rows, columns + 1, rows + 1)))
