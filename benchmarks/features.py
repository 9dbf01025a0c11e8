"""Each feature as a command and as its Python function, on a usual input and on one ten times as large.

`python -m benchmarks.features NAME DATA WORK SCALE CATALOG` calls one function, and prints its seconds without imports.
"""

import datetime as dt
import pkgutil
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from s2bt.imagery.catalog import Catalog
from s2bt.imagery.source import Hints
from s2bt.records.options import EuroSat
from s2bt.segmentation.options import Layout, Segmenting
from s2bt.training.recipes import Schedule

BANDS = ("B02", "B03", "B04", "B08")
SCALES = (1, 10)
FIRST_WEEK = dt.date(2023, 4, 9)
PLACE = (-44.115, -20.025)


class Feature(NamedTuple):
    words: list[object]  # Of the command, without --out.
    out: Path | None
    name: str  # Of a function or module under s2bt.
    call: Callable[[Any], object]  # Given that.
    needs: tuple[str, ...] = ("eurosat", "small")  # Of `benchmarks.inputs`.


def features(data: Path, work: Path, scale: int, catalog: str) -> dict[str, Feature]:
    """In an order in which each finds what an earlier one made."""
    at, hints, named = work / f"x{scale}", Hints(BANDS), f"--bands={','.join(BANDS)}"
    scenes, labels, masks, pairs = at / "scenes", at / "rois.csv", at / "masks", at / "pairs.jsonl"
    records, model, index, segmenter = at / "records", at / "classifier", at / "index", at / "segmenter"
    sites, forty, out, vectors = data / "ibirite/outline", work / "sites40.geojson", at / "out", at / "out.npz"
    until, once = FIRST_WEEK + dt.timedelta(weeks=scale - 1), Schedule(epochs=1)
    eurosat = EuroSat(str(at / "eurosat"), splits=str(data / "eurosat"))
    segmenting = Segmenting("separable"), Schedule(epochs=1, batch_size=8), Layout(holdout=("none",))
    table = [
        Feature(
            ["inspect", scenes, named], None,
            "imagery.discover", lambda m: [m.Scene(each, hints).describe() for each in m.find_sources([scenes])],
        ),
        Feature(
            ["detect", scenes, named, f"--sites={sites}"], out,
            "jobs.survey:detect", lambda f: f([scenes], out, sites, hints=hints),
        ),
        Feature(
            ["monitor", f"--sites={forty}", f"--since={FIRST_WEEK}", f"--until={until}", f"--catalog={catalog}"], out,
            "jobs.survey:monitor", lambda f: f(forty, FIRST_WEEK, out, until, Catalog(catalog)), ("tile",),
        ),
        Feature(
            ["data_prep.eurosat", f"--source={eurosat.source}", f"--splits={eurosat.splits}"], out,
            "records.eurosat:records_from_eurosat", lambda f: f(out, eurosat),
        ),
        Feature(
            ["data_prep.scenes", scenes, named], out,
            "records.prepare:records_from_scenes", lambda f: f([scenes], out, hints),
        ),
        Feature(
            ["data_prep.rois", f"--labels={labels}", f"--scenes={scenes}", named], records,
            "records.prepare:records_from_regions", lambda f: f(labels, records, [scenes], hints=hints),
        ),
        Feature(
            ["pretrain", f"--records={records}", "--epochs=1"], out,
            "training.pretrain:pretrain", lambda f: f([records], out, schedule=once),
        ),
        Feature(
            ["pretrain-text", f"--pairs={pairs}", "--epochs=1"], out,
            "training.text", lambda m: m.pretrain_text(pairs, out, schedule=replace(m.TEXT_SCHEDULE, epochs=1)),
        ),
        Feature(
            ["train", f"--records={records}"], model,
            "training.classifier:train", lambda f: f(records, model),
        ),
        Feature(
            ["evaluate", f"--records={records}", f"--model={model}"], out,
            "training.evaluate:evaluate", lambda f: f(model, records),
        ),
        Feature(
            ["classify", scenes, named, f"--model={model}"], out,
            "report.maps:classify_scenes", lambda f: f(model, [scenes], out, hints),
        ),
        Feature(
            ["export", f"--model={model}"], out,
            "inference.export:export", lambda f: f(model, out),
        ),
        Feature(
            ["embed", scenes, named], vectors,
            "inference.embed:embed", lambda f: f([scenes], vectors, hints=hints),
        ),
        Feature(
            ["index", scenes, named], index,
            "retrieval.build:build_index", lambda f: f([scenes], index, hints=hints),
        ),
        Feature(
            ["search", f"--index={index}", f"--lon={PLACE[0]}", f"--lat={PLACE[1]}"], at / "out.png",
            "retrieval.search:Index", lambda kind: (opened := kind(index)).search(opened.at(*PLACE)),
        ),
        Feature(
            ["train-segmenter", f"--data={masks}", "--network=separable", "--epochs=1", "--holdout=none"], segmenter,
            "segmentation.training:train_segmenter", lambda f: f(masks, segmenter, *segmenting),
        ),
        Feature(
            ["segment", masks / "images", f"--model={segmenter}"], out,
            "jobs.segment:segment", lambda f: f([masks / "images"], segmenter, out),
        ),
    ]  # fmt: skip
    return {str(feature.words[0]): feature for feature in table}


if __name__ == "__main__":
    chosen = features(Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]), sys.argv[5])[sys.argv[1]]
    imported, started = pkgutil.resolve_name(f"s2bt.{chosen.name}"), time.perf_counter()
    chosen.call(imported)
    print(time.perf_counter() - started)
