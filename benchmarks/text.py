"""Search by words, and few-label transfer, on UCM captions: `python -m benchmarks.text DATA WORK`."""

import json
import sys
import time
from pathlib import Path

import numpy as np

from s2bt.evaluation.probes import probe
from s2bt.inference.embed import embed
from s2bt.models.folder import Model, load_model
from s2bt.retrieval.build import build_index
from s2bt.retrieval.search import Index
from s2bt.text.options import Matching
from s2bt.training.text import pretrain_text

# Model-written before any run, in other words than the captions' where the class allows it.
QUERIES = {
    "agricultural": "rows of crops on a farm",
    "airplane": "passenger jets parked at a terminal",
    "baseballdiamond": "a ballpark infield",
    "beach": "surf washing onto the seashore",
    "buildings": "large office blocks downtown",
    "chaparral": "scattered shrubs on arid scrubland",
    "denseresidential": "tightly packed homes in a crowded neighbourhood",
    "forest": "thick woodland canopy",
    "freeway": "a straight multi-lane motorway with traffic",
    "golfcourse": "fairways and putting greens",
    "harbor": "boats in a harbour",
    "intersection": "a crossroads where two streets meet",
    "mediumresidential": "suburban homes with gardens along a street",
    "mobilehomepark": "a trailer park",
    "overpass": "a flyover bridge above a highway",
    "parkinglot": "a car park full of vehicles",
    "river": "a stream winding through the countryside",
    "runway": "an airstrip with painted markings",
    "sparseresidential": "a lone cottage on a large plot",
    "storagetanks": "round oil silos at a depot",
    "tenniscourt": "where people play tennis",
}
LEFT_OUT = sorted(QUERIES)[::3]


def search_precision(model: Model, rows: list[dict[str, str]], out: Path) -> float:
    labels = {row["image"]: row["label"] for row in rows if row["split"] == "test"}
    index = Index(build_index(list(labels), out, model).folder)
    hits = {name: index.search(index.described(query), 5) for name, query in QUERIES.items()}
    return float(np.mean([labels[hit.id] == name for name, found in hits.items() for hit in found]))


def few_labels(model: Model, rows: list[dict[str, str]], classes: list[str], shots: int = 5) -> float:
    """Test accuracy of a linear head on `shots` training images a class, over ten draws."""
    rows = [row for row in rows if row["label"] in classes]
    vectors = embed([row["image"] for row in rows], encoder=model)["embeddings"]
    labels, test = (
        np.array([classes.index(row["label"]) for row in rows]),
        np.array([row["split"] == "test" for row in rows]),
    )
    count = shots * len(classes)
    return probe(vectors[~test], labels[~test], vectors[test], labels[test], few=(count,))[0][f"labels_{count}"]


def main(data: Path, work: Path) -> None:
    folder = (data / "text/ucm-captions").resolve()
    rows = [json.loads(line) for line in (folder / "captions.jsonl").read_text().splitlines()]
    rows = [row | {"image": str(folder / row["image"])} for row in rows]
    work.mkdir(parents=True, exist_ok=True)
    print(f"no text: 5 labels a class {few_labels(load_model(), rows, sorted(QUERIES)):.3f}")
    print(f"no text: the same on the 7 classes {few_labels(load_model(), rows, LEFT_OUT):.3f}")
    for name, loss, hidden in (
        ("contrastive", "contrastive", []),
        ("cosine", "cosine", []),
        ("without 7 classes", "cosine", LEFT_OUT),
    ):
        (work / "pairs.jsonl").write_text("\n".join(json.dumps(row) for row in rows if row["label"] not in hidden))
        started = time.perf_counter()
        model = pretrain_text(work / "pairs.jsonl", work / name, how=Matching(loss=loss))
        seconds, precision = (
            time.perf_counter() - started,
            search_precision(model, rows, work / f"{name} {model.identity}"),
        )
        transfer = few_labels(model, rows, hidden or sorted(QUERIES))
        print(f"{name}: {seconds:.0f} s, precision at 5 {precision:.3f}, 5 labels a class {transfer:.3f}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
