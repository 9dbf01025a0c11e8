"""Nearest rows by cosine of standardised vectors: exact when few, and shortlisted by ScaNN when many.

ScaNN trees hold runs of rows, reduced to their main components. New rows get a tree of their own, which takes in the
trees before it that are no larger. Only when the index has doubled is all of it built again. Every score is exact.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from s2bt import progress, storage
from s2bt.errors import S2btError
from s2bt.retrieval.store import Store

EXACT_UP_TO = 20_000
LEAST_TREE = 5000  # Fewer new rows than this are searched exactly.
SAMPLE = 10_000
COMPONENTS = 192
SHORTLIST = 32  # The fewest rows that are scored exactly.
LEAVES = 18  # The fewest that a search looks in.
SPACE = "search/space.npz"

Tree = tuple[str, int, int]  # Its folder, its first row, and the row after its last.


@functools.cache
def _scann() -> Any:
    """ScaNN's NumPy interface, or None where it has no wheel."""
    # ScaNN would import TensorFlow for operations that are not used here. A None in sys.modules hides it.
    hidden = [name for name in ("tensorflow", "scann.scann_ops.py.scann_ops") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import scann
    except ImportError:
        return None
    finally:
        for name in hidden:
            del sys.modules[name]
    return scann.scann_ops_pybind


def _unit(vectors: np.ndarray, mean: np.ndarray, spread: Any) -> np.ndarray:
    vectors = vectors - mean
    vectors /= spread
    vectors /= np.maximum(np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None], 1e-9)
    return vectors


def _cosines(vectors: np.ndarray, mean: np.ndarray, spread: Any, query: np.ndarray) -> np.ndarray:
    """`_unit(vectors, mean, spread) @ query`, in the memory of `vectors`."""
    vectors -= mean
    vectors /= spread
    return vectors @ query / np.sqrt(np.vecdot(vectors, vectors) + 1e-18)


def _main_axes(sample: np.ndarray) -> np.ndarray:
    """The main components, turned at random so that each has a like share of the spread, which ScaNN rounds best."""
    random = np.random.default_rng(0)
    axes = random.standard_normal((sample.shape[1], min(COMPONENTS, sample.shape[1])), np.float32)
    moments = sample.T @ sample
    for _ in range(4):
        axes = np.linalg.qr(moments @ axes)[0]
    return axes @ np.linalg.qr(random.standard_normal((axes.shape[1],) * 2, np.float32))[0]


def trees_of(manifest: storage.Manifest) -> list[Tree]:
    if "trees" not in manifest:  # Format 1 had one at most.
        return [("search/scann", 0, manifest["scann_rows"])] * bool(manifest["scann_rows"])
    return [tuple(tree) for tree in manifest["trees"]]


def _space(store: Store, reduced: bool) -> dict[str, np.ndarray]:
    rows = np.flatnonzero(store.alive)
    sample = store.vectors(rows[:: len(rows) // (SAMPLE if reduced else EXACT_UP_TO + 1) + 1])
    spread = sample.std(axis=0)
    # A handful of chips says nothing of the spread, so they are compared as they are.
    few = len(sample) < 10
    space = {
        "mean": sample.mean(axis=0) * (not few),
        "spread": np.ones_like(spread) if few else spread + 0.05 * spread.mean() + 1e-6,
    }
    if reduced:
        # ScaNN looks again at `depth` times as many rows as it returns.
        space |= {"axes": _main_axes(_unit(sample, **space)), "depth": np.array(5)}
    return space


def _stage_tree(store: Store, space: dict[str, np.ndarray], start: int, output: storage.Output) -> Tree:
    blocks = progress.bar(store.blocks(np.arange(start, len(store))), "Search tree", (len(store) - start) // 1024 + 1)
    reduced = np.concatenate([_unit(block, space["mean"], space["spread"]) @ space["axes"] for block in blocks])
    reduced /= np.maximum(np.linalg.norm(reduced, axis=1, keepdims=True), 1e-9)
    leaves, name = round(len(reduced) ** 0.5), f"search/tree-{start}"
    builder = _scann().builder(reduced, SHORTLIST, "dot_product")
    builder = builder.tree(
        leaves, min(leaves, LEAVES), training_sample_size=50 * leaves, spherical=True, quantize_centroids=True
    )
    builder = builder.score_ah(2, 0.4, training_sample_size=10_000, training_iterations=5)
    with progress.without_native_logs():
        searcher = builder.reorder(SHORTLIST, quantize=True).build()
    try:
        searcher.serialize(str(output.path(f"{name}/assets").parent), relative_path=True)
        _load_tree(output.current(name))  # ScaNN does not report every failed write.
    except (RuntimeError, S2btError):
        raise S2btError(f"Cannot write the search tree in {output.folder}. Check the free space.") from None
    return name, start, len(store)


def stage_search(store: Store, output: storage.Output) -> list[Tree]:
    """Stages the search files that are due, and returns the trees that the index then has."""
    trees, scann = trees_of(store.manifest), _scann() if len(store) > EXACT_UP_TO else None
    if not scann or not trees or len(store) >= 2 * trees[0][2]:
        space = _space(store, reduced=bool(scann))
        storage.save_arrays(output.path(SPACE), **space)
        return [_stage_tree(store, space, 0, output)] if scann else []
    if len(store) - trees[-1][2] < LEAST_TREE:
        return trees
    while trees[-1][2] - trees[-1][1] <= len(store) - trees[-1][2]:
        trees.pop()
    return [*trees, _stage_tree(store, storage.load_arrays(store.folder / SPACE), trees[-1][2], output)]


def _load_tree(folder: Any) -> Any:
    """ScaNN's own loader would also unpickle a file of ids, if someone had put one there."""
    try:
        for path in folder.glob("*.npy"):
            np.load(path, mmap_mode="r")  # ScaNN aborts on a damaged array.
        return _scann().scann_pybind.ScannNumpy(str(folder), (folder / "scann_assets.pbtxt").read_text())
    except (RuntimeError, ValueError, EOFError):
        raise S2btError(f"{folder} is damaged. Copy the index again, or make a new one.") from None


class Nearest:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.space = storage.load_arrays(store.folder / SPACE)
        self._trees = trees_of(store.manifest)
        self._trees = self._trees if self._trees and _scann() else []
        self._held = self._trees[-1][2] if self._trees else 0
        self._depth = int(self.space.get("depth", 40))  # Axes that were not turned need more.
        self._load: Callable[[str], Any] = functools.cache(lambda name: _load_tree(store.folder / name))

    def unit(self, vectors: np.ndarray) -> np.ndarray:
        return _unit(vectors, self.space["mean"], self.space["spread"])

    @functools.cached_property
    def _rest(self) -> np.ndarray:
        """The unit vectors of the rows in no tree."""
        return np.concatenate([self.unit(block) for block in self.store.blocks(np.arange(self._held, len(self.store)))])

    def _shortlist(self, query: np.ndarray, wanted: int) -> np.ndarray:
        found, reduced = [], query @ self.space["axes"]
        reduced /= max((reduced @ reduced) ** 0.5, 1e-9)
        for name, start, stop in self._trees:
            leaves = round((stop - start) ** 0.5)
            searched = min(leaves, max(LEAVES, leaves // 60, 50 * wanted // leaves))
            rows, scores = self._load(name).search(reduced, wanted, self._depth * wanted, searched)
            found.append((rows.astype(np.int64) + start, scores))
        if len(found) == 1:
            return found[0][0]
        rows, scores = map(np.concatenate, zip(*found, strict=True))
        return rows[np.argsort(-scores)[:wanted]]

    def _candidates(self, query: np.ndarray, count: int, allowed: np.ndarray | None) -> np.ndarray | None:
        """Rows among which the best are likely, or None if all must be looked at."""
        total = len(self.store) if allowed is None else int(np.count_nonzero(allowed))
        wanted = max(SHORTLIST, count) * len(self.store) // max(total, 1)
        if len(self.store) - self._held > EXACT_UP_TO or (
            self._held and (total <= EXACT_UP_TO or wanted > self._held // 20)
        ):
            return None
        rows = self._shortlist(query, wanted) if self._held else np.empty(0, int)
        rows = rows if allowed is None else rows[allowed[rows]]
        if self._held and len(rows) < count:
            return None
        if self._held < len(self.store):
            scores = np.where(True if allowed is None else allowed[self._held :], self._rest @ query, -np.inf)
            best = np.argsort(-scores, kind="stable")[:count]
            rows = np.append(rows, self._held + best[scores[best] > -np.inf])
        return np.sort(rows)

    def ranked(
        self,
        query: np.ndarray,
        count: int,
        allowed: np.ndarray | None = None,
        projection: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best `count` rows for a unit query, among the `allowed` if given, and their cosines.

        With a `projection` (kernel, bias) they are compared in that other space, and always exactly.
        """
        rows = None if projection else self._candidates(query, count, allowed)
        if rows is None:
            rows = np.arange(len(self.store)) if allowed is None else np.flatnonzero(allowed)
        mean, spread = (-projection[1], np.float32(1)) if projection else (self.space["mean"], self.space["spread"])
        blocks = (block @ projection[0] if projection else block for block in self.store.blocks(rows))
        scores = np.concatenate([np.empty(0), *(_cosines(block, mean, spread, query) for block in blocks)])
        best = (-scores).argsort(kind="stable")[:count]
        return rows[best], scores[best]
