"""Nearest rows by cosine of standardised vectors: exact when few, and shortlisted by ScaNN when many.

ScaNN holds the rows there were when it was built, reduced to their main components. Newer rows are searched exactly
until they are enough to build it again. Every score returned is exact.
"""

import functools
import sys
from typing import Any

import numpy as np

from s2bt import progress, storage
from s2bt.retrieval.store import Store

EXACT_UP_TO = 20_000
SAMPLE = 20_000
COMPONENTS = 192
SHORTLIST = 300
SPACE, SCANN = "search/space.npz", "search/scann"


def _scann() -> Any:
    """ScaNN's NumPy interface, or None where it has no wheel."""
    sys.modules.setdefault("scann.scann_ops.py.scann_ops", None)  # type: ignore[arg-type]  # Spares importing TensorFlow.
    try:
        import scann
    except ImportError:
        return None
    return scann.scann_ops_pybind


def _unit(vectors: np.ndarray, mean: np.ndarray, spread: Any) -> np.ndarray:
    vectors = (vectors - mean) / spread
    return vectors / np.maximum(np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None], 1e-9)


def stage_search(store: Store, output: storage.Output) -> int | None:
    """Stages new search files if they are due. Returns the rows that ScaNN then holds, or None if none are due."""
    held = store.manifest["scann_rows"]
    if held and len(store) - held <= max(EXACT_UP_TO, held // 10):
        return None
    rows = np.flatnonzero(store.alive)
    sample = store.vectors(rows[:: len(rows) // SAMPLE + 1])
    spread = sample.std(axis=0)
    # A handful of chips says nothing of the spread, so they are compared as they are.
    few = len(sample) < 10
    space = {
        "mean": sample.mean(axis=0) * (not few),
        "spread": np.ones_like(spread) if few else spread + 0.05 * spread.mean() + 1e-6,
    }
    scann = _scann() if len(store) > EXACT_UP_TO else None
    if scann:
        sample = _unit(sample, **space)
        axes = np.linalg.eigh(sample.T @ sample)[1][:, : -COMPONENTS - 1 : -1].astype(np.float32)
        blocks = progress.bar(store.blocks(np.arange(len(store))), "Search tree", len(store) // 4096 + 1)
        reduced = np.concatenate([_unit(block, **space) @ axes for block in blocks])
        leaves = round(len(reduced) ** 0.5)
        builder = scann.builder(reduced, SHORTLIST, "dot_product")
        builder = builder.tree(leaves, min(leaves, max(40, leaves // 16)), training_sample_size=100 * leaves)
        folder = output.path(f"{SCANN}/assets").parent
        with progress.without_native_logs():
            searcher = builder.score_ah(2, anisotropic_quantization_threshold=0.2).build()
        searcher.serialize(str(folder), relative_path=True)
        space["axes"] = axes
    storage.save_arrays(output.path(SPACE), **space)
    return len(store) if scann else 0


class Nearest:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.space = storage.load_arrays(store.folder / SPACE)

    @functools.cached_property
    def _tree(self) -> Any:
        scann, folder = _scann(), self.store.folder / SCANN
        # ScaNN's own loader would also unpickle a file of ids, if someone had put one there.
        return scann and scann.ScannSearcher(
            scann.scann_pybind.ScannNumpy(str(folder), (folder / "scann_assets.pbtxt").read_text())
        )

    def unit(self, vectors: np.ndarray) -> np.ndarray:
        return _unit(vectors, self.space["mean"], self.space["spread"])

    def ranked(
        self,
        query: np.ndarray,
        count: int,
        allowed: np.ndarray,
        projection: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best `count` of the `allowed` rows for a unit query, and their cosines.

        With a `projection` (kernel, bias) they are compared in that other space, and always exactly.
        """
        held, rows = self.store.manifest["scann_rows"], np.flatnonzero(allowed)
        wanted = max(SHORTLIST, 3 * count) * len(allowed) // max(len(rows), 1)
        if held and not projection and len(rows) > EXACT_UP_TO and wanted < held // 20 and self._tree:
            found, _ = self._tree.search(query @ self.space["axes"], final_num_neighbors=wanted)
            shortlist = np.concatenate([np.unique(found[allowed[found]]), rows[np.searchsorted(rows, held) :]]).astype(
                int
            )
            rows = shortlist if len(shortlist) >= count else rows
        blocks = self.store.blocks(rows)
        units = (
            _unit(block @ projection[0], -projection[1], np.float32(1)) if projection else self.unit(block)
            for block in blocks
        )
        scores = np.concatenate([np.empty(0), *(block @ query for block in units)])
        best = np.argsort(-scores, kind="stable")[:count]
        return rows[best], scores[best]
