"""Each feature as a command and as its Python function, on a usual input and on one ten times as large.

`python -m benchmarks.features NAME DATA WORK SCALE` calls one function, and prints its seconds without the imports.
"""

import importlib
import re
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from s2bt.imagery.source import Hints
from s2bt.segmentation.options import Segmenting
from s2bt.training.recipes import Schedule

BANDS = ("B02", "B03", "B04", "B08")
SCALES = (1, 10)

Feature = tuple[list[object], str, Callable[[Any], object]]  # The command, the function's module, and the call.


def features(data: Path, work: Path, scale: int) -> dict[str, Feature]:
    """In an order in which each finds what it needs."""
    at, hints, named = work / f"x{scale}", Hints(BANDS), f"--bands={','.join(BANDS)}"
    scenes, labels, sites, masks = at / "scenes", at / "rois.csv", data / "ibirite/outline", at / "masks"
    records, model, index, segmenter, out = (
        at / name for name in ("records", "classifier", "index", "segmenter", "out")
    )
    brief = Schedule(epochs=1, batch_size=8)
    return {
        "inspect": (
            ["inspect", scenes, named],
            "imagery.discover",
            lambda m: [m.Scene(s, hints).describe() for s in m.find_sources([scenes])],
        ),
        "detect": (
            ["detect", scenes, named, f"--sites={sites}", out],
            "jobs.survey",
            lambda m: m.detect([scenes], out, sites, hints=hints),
        ),
        "data_prep.scenes": (
            [scenes, named, out],
            "records.prepare",
            lambda m: m.records_from_scenes([scenes], out, hints),
        ),
        "data_prep.rois": (
            [f"--labels={labels}", f"--scenes={scenes}", named, records],
            "records.prepare",
            lambda m: m.records_from_regions(labels, records, [scenes], hints=hints),
        ),
        "pretrain": (
            ["pretrain", f"--records={records}", "--epochs=1", out],
            "training.pretrain",
            lambda m: m.pretrain([records], out, schedule=Schedule(epochs=1)),
        ),
        "train": (["train", f"--records={records}", model], "training.classifier", lambda m: m.train(records, model)),
        "evaluate": (
            ["evaluate", f"--records={records}", f"--model={model}", out],
            "training.evaluate",
            lambda m: m.evaluate(model, records),
        ),
        "classify": (
            ["classify", scenes, named, f"--model={model}", out],
            "report.maps",
            lambda m: m.classify_scenes(model, [scenes], out, hints),
        ),
        "export": (["export", f"--model={model}", out], "inference.export", lambda m: m.export(model, out)),
        "embed": (
            ["embed", scenes, named, at / "out.npz"],
            "inference.embed",
            lambda m: m.embed([scenes], at / "out.npz", hints=hints),
        ),
        "index": (
            ["index", scenes, named, index],
            "retrieval.build",
            lambda m: m.build_index([scenes], index, hints=hints),
        ),
        "search": (
            ["search", f"--index={index}", "--lon=-44.115", "--lat=-20.025", at / "out.png"],
            "retrieval.search",
            lambda m: (found := m.Index(index)).search(found.at(-44.115, -20.025)),
        ),
        "train-segmenter": (
            ["train-segmenter", f"--data={masks}", "--network=separable", "--epochs=1", "--holdout=none", segmenter],
            "segmentation.training",
            lambda m: m.train_segmenter(masks, segmenter, Segmenting("separable"), brief, m.Layout(holdout=("none",))),
        ),
        "segment": (
            ["segment", masks / "images", f"--model={segmenter}", out],
            "jobs.segment",
            lambda m: m.segment([masks / "images"], segmenter, out),
        ),
    }


def lay_out(data: Path, work: Path) -> None:
    """Ibirité's 28 dates and 140 labels, and 4 of Mahakam's tiles. Ten times that repeats the dates in other years."""
    header, *rows = (data / "ibirite/rois.csv").read_text("utf-8").splitlines()
    tiles = sorted((data / "segmentation/mangrove-mahakam").rglob("*.tif"))
    for scale in SCALES:
        at, lines = work / f"x{scale}", [header]
        shutil.rmtree(at, ignore_errors=True)
        for folder in ("scenes", "masks/images", "masks/masks"):
            (at / folder).mkdir(parents=True)
        for copy in range(scale):

            def moved(text: str, years: int = 3 * copy) -> str:
                return re.sub(r"(?<=[-_])202[012](?=[-,])", lambda year: str(int(year[0]) + years), text)

            lines += map(moved, rows)
            for scene in (data / "ibirite/scenes").iterdir():
                (at / "scenes" / moved(scene.name)).symlink_to(scene.absolute())
        (at / "rois.csv").write_text("\n".join(lines), "utf-8")
        for tile in tiles[: 4 * scale]:
            (at / "masks/images" / tile.name).symlink_to(tile.absolute())
            (at / f"masks/masks/{tile.stem}.png").symlink_to(tile.parents[1].absolute() / f"masks/{tile.stem}.png")


if __name__ == "__main__":
    _, module, call = features(Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))[sys.argv[1]]
    library, started = importlib.import_module(f"s2bt.{module}"), time.perf_counter()
    call(library)
    print(time.perf_counter() - started)
