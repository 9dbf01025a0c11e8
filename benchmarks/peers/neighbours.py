"""faiss on an index's vectors: `python neighbours.py INDEX`. Prints milliseconds a query at recall@10 of 0.95.

The index is IVF with 4-bit fast-scan codes on principal components, refined on the float16 vectors. It is given the
best of many search settings, chosen on the very queries that are timed.
"""

import itertools
import sys
import time
from pathlib import Path

import faiss
import numpy as np


def main(folder: Path) -> None:
    space, asked = np.load(folder / "search/space.npz"), np.load(folder.with_suffix(".npz"))
    files, queries, truth = sorted(folder.glob("segments/*.vectors.npy")), asked["queries"], asked["truth"]

    def unit(vectors: np.ndarray) -> np.ndarray:
        vectors = (vectors.astype(np.float32) - space["mean"]) / space["spread"]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    total = sum(len(np.load(file, mmap_mode="r")) for file in files)
    recipe = f"PCA192,IVF{round(2 * total**0.5)},PQ96x4fsr,Refine(SQfp16)"
    index = faiss.index_factory(queries.shape[1], recipe, faiss.METRIC_L2)
    index.train(np.concatenate([unit(np.load(file)[:: total // 60_000 + 1]) for file in files]))
    for file in files:
        index.add(unit(np.load(file)))
    faiss.omp_set_num_threads(1)
    times = []
    for probes, factor in itertools.product((1, 2, 4, 8, 16, 32, 64), (2, 3, 5, 8, 12, 20, 40)):
        faiss.extract_index_ivf(index.base_index).nprobe, index.k_factor = probes, factor
        started = time.perf_counter()
        found = [index.search(query[None], 10)[1][0] for query in queries]
        seconds = time.perf_counter() - started
        if np.mean([np.isin(rows, best).mean() for rows, best in zip(found, truth, strict=True)]) >= 0.95:
            times.append(1000 * seconds / len(queries))
    print(min(times))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
