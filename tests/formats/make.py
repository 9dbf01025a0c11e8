"""Writes a tiny folder of each kind, and what it gives: `python -m tests.formats.make NAME.zip`.

Run it once for each new format version, and never replace an earlier zip. test_formats.py opens them all.
"""

import datetime as dt
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from s2bt import bands, storage
from s2bt.imagery.catalog import Catalog
from s2bt.inference.classify import classify_regions
from s2bt.jobs.survey import monitor
from s2bt.models.folder import Model, stage_model
from s2bt.models.networks import build_encoder
from s2bt.models.spec import EncoderSpec
from s2bt.models.weights import weights_of
from s2bt.records.prepare import records_from_regions
from s2bt.retrieval import nearest
from s2bt.retrieval.build import build_index
from s2bt.retrieval.search import Index
from s2bt.training.classifier import train
from tests.makers import FIVE, PLANTS, box, lake, pixel_box, serve_item, write_raster, write_sites
from tests.server import Server

PLACES = [pixel_box(*corners) for corners in ((32, 32, 48, 48), (44, 40, 56, 56), (64, 24, 72, 40), (24, 64, 40, 72))]
POINT = PLACES[0].centroid


def day(size):
    return lake((PLANTS, box(30, 30, 30 + size, 60, 96)), size=96) // 100 * 100 + 50


def write_inputs():
    """In the current folder."""
    write_raster("2024-05-01.tif", day(30), names=FIVE)
    Path("rois.csv").write_text("wkt,label\n" + "".join(f'"{p.wkt}",{int(n < 2)}\n' for n, p in enumerate(PLACES)))
    write_sites("sites.geojson", {"Alba": pixel_box(20, 20, 76, 76)})


def watch(folder, sizes):
    with Server(Path("served").absolute()) as server:
        server.set(items=[serve_item(server, f"2024-05-0{n + 1}", day(size)) for n, size in enumerate(sizes)])
        return monitor("sites.geojson", dt.date(2024, 1, 1), folder, catalog=Catalog(server.url)).rows


def first_release():
    spec = EncoderSpec(bands.RGB, (0.1,) * 3, (0.05,) * 3, blocks=(1,), width=4, pooled=(1,), spectral=4)
    with storage.output_folder("kept/encoder", "encoder") as output:
        output.commit(stage_model(Model(spec, weights_of(build_encoder(spec, bands.ALL))), output))
    records_from_regions("rois.csv", "kept/records", ["2024-05-01.tif"])
    train("kept/records", "kept/classifier", "kept/encoder")
    nearest.EXACT_UP_TO, nearest.COMPONENTS = 10, 8  # So that it has a ScaNN tree.
    build_index(["2024-05-01.tif"], "kept/index", "kept/encoder", stride=8)
    index = Index("kept/index")
    return {
        "scores": {"classifier": classify_regions("kept/classifier", "rois.csv", ["2024-05-01.tif"])[:, 0].tolist()},
        "hit": index.search(index.at(POINT.x, POINT.y))[0].id,
        "rows": watch("kept/monitoring", [10, 20]),
    }


def later_kinds(expected):
    from s2bt.review.server import open_review
    from s2bt.segmentation.options import Layout, Refining, Segmenting
    from s2bt.segmentation.training import train_segmenter
    from s2bt.training.recipes import Schedule

    regions = open_review("kept/index", "kept/review").regions
    for number, place in enumerate(PLACES):
        regions.answer("", regions.pick(place, "2024-05-01"), "yes" if number < 2 else "no")
    scores = classify_regions(regions.save_classifier(), "rois.csv", ["2024-05-01.tif"])[:, 0]
    expected["scores"]["review/classifier"] = scores.tolist()
    write_raster("d/images/a.tif", day(30), names=FIVE)
    Image.fromarray(box(30, 30, 60, 60, 96).astype(np.uint8)).save("d/images/a_mask.png")
    schedule = Schedule(epochs=8, batch_size=8, learning_rate=0.02)
    train_segmenter(
        "d",
        "kept/segmenter",
        Segmenting("separable", 2, 32),
        schedule,
        Layout(holdout=("none",)),
        Refining(keep_masks=True),
    )
    shutil.rmtree("kept/segmenter/logs")
    masks = open_review(masks="kept/segmenter").masks
    masks.answer("", masks.queued("")[0], "good")


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_inputs()
        results = first_release()
        if hasattr(storage, "FORMATS"):
            later_kinds(results)
        Path("kept/expected.json").write_text(json.dumps(results))
        shutil.make_archive(str(target.with_suffix("")), "zip", "kept")
