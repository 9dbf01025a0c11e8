"""A mask as runs of pixels along its rows. Labelling and tracing then take time for its edges, and not for its area."""

from dataclasses import dataclass

import numpy as np
import shapely
from scipy import sparse
from scipy.sparse import csgraph


def _ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    lengths = stops - starts
    return np.arange(lengths.sum()) + (stops - lengths.cumsum()).repeat(lengths)


def _graph(targets: np.ndarray, counts: np.ndarray) -> sparse.csr_array:
    """Each node in turn has edges to as many of the `targets` as its count says."""
    return sparse.csr_array((np.ones(len(targets)), targets, np.append(0, counts.cumsum())), (len(counts),) * 2)


@dataclass(frozen=True)
class Runs:
    """A place is `row * stride + column`. The stride is one more than the width, so no run meets the next row's."""

    starts: np.ndarray
    stops: np.ndarray
    stride: int

    @classmethod
    def of(cls, mask: np.ndarray) -> "Runs":
        flat = np.zeros(1 + len(mask) * (stride := mask.shape[1] + 1), bool)
        flat[1:].reshape(-1, stride)[:, :-1] = mask
        edges = np.flatnonzero(flat[1:] != flat[:-1])
        return cls(edges[::2].copy(), edges[1::2].copy(), stride)

    def __len__(self) -> int:
        return len(self.starts)

    def pixels(self, chosen: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of the `chosen` runs' pixels."""
        return np.divmod(_ranges(self.starts[chosen], self.stops[chosen]), self.stride)

    def meeting(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each span of places, the first run that it overlaps, and the one after the last."""
        return self.stops.searchsorted(starts, "right"), self.starts.searchsorted(stops)

    def parts(self, diagonal: bool = False) -> np.ndarray:
        """The connected part of each run, numbered from 0 in reading order."""
        first, after = self.meeting(self.starts + self.stride - diagonal, self.stops + self.stride + diagonal)
        return csgraph.connected_components(_graph(_ranges(first, after), after - first), directed=False)[1]

    def sides(self, parts: np.ndarray) -> np.ndarray:
        """The longer side of each part's bounding box."""
        rows, columns = np.divmod(self.starts, self.stride)
        reaches = np.full((4, parts.max(initial=-1) + 1), np.iinfo(int).min)
        for reach, values in zip(reaches, (rows + 1, -rows, self.stops % self.stride, -columns), strict=True):
            np.maximum.at(reach, parts, values)
        return np.maximum(reaches[0] + reaches[1], reaches[2] + reaches[3])

    def _sides_in_turn(self, parts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each run's sides begin and end, down its left and up its right, and the side that follows each."""
        begins = np.column_stack([self.starts, self.stops + self.stride]).ravel()
        ends = np.column_stack([self.starts + self.stride, self.stops]).ravel()
        # Along a line between rows, the nth side that ends there leads to the nth that begins.
        orders = [np.argsort(2 * places + np.tile([1, 0], len(self)), kind="stable") for places in (ends, begins)]
        for places, order in zip((ends, begins), orders, strict=True):
            # Where a part meets itself at a corner, the ring passes through: a valid ring does not touch itself.
            at = np.flatnonzero((np.diff(places[order]) == 0) & (np.diff(parts[order // 2]) == 0))
            order[at], order[at + 1] = order[at + 1], order[at]
        following = np.empty_like(orders[0])
        following[orders[0]] = orders[1]
        return begins, ends, following

    def outlines(self, owners: np.ndarray) -> np.ndarray:
        """A valid MultiPolygon, in (column, row), of each owner's runs. Parts that meet only at a corner stay apart."""
        parts = self.parts()
        begins, ends, following = self._sides_in_turn(parts)
        once = np.ones_like(following)
        rings = csgraph.connected_components(_graph(following, once), directed=False)[1]
        firsts = np.unique(rings, return_index=True)[1]
        firsts = firsts[np.lexsort((parts[firsts // 2], owners[firsts // 2]))]  # A part's shell precedes its holes.
        # Each ring is cut before its first side and joined to the next, so that one walk puts them all in order.
        onward = np.arange(len(following))
        onward[firsts] = np.roll(firsts, -1)
        walk = csgraph.breadth_first_order(_graph(onward[following], once), firsts[0], return_predecessors=False)
        turns = walk[ends[walk] != begins[following[walk]]]
        corners = np.column_stack([ends[turns], begins[following[turns]]]).ravel()
        stops = 2 * np.bincount(rings[turns])[rings[firsts]].cumsum()
        corners = np.insert(corners, stops, corners[np.append(0, stops[:-1])])
        shells = np.flatnonzero(np.diff(parts[firsts // 2], prepend=-1))
        offsets = [
            np.append(0, stops + np.arange(len(stops)) + 1),
            np.append(shells, len(firsts)),
            np.append(0, np.bincount(owners[firsts[shells] // 2]).cumsum()),
        ]
        points = np.column_stack(np.divmod(corners, self.stride)[::-1]).astype(float)
        return shapely.from_ragged_array(shapely.GeometryType.MULTIPOLYGON, points, offsets)
