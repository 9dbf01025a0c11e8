"""The main job on a simulated valley, offline: labels to a classifier and its map, then the weekly report."""

import logging
import shutil
import tempfile
from pathlib import Path

from s2bt import storage
from s2bt.jobs.simulation import DATES, simulate
from s2bt.jobs.survey import Outcome, detect
from s2bt.records.prepare import records_from_regions
from s2bt.report.maps import classify_scenes
from s2bt.training.classifier import train

log = logging.getLogger(__name__)


def demo(out: storage.PathLike) -> tuple[Outcome, dict[tuple[str, str], float]]:
    """Returns what `detect` found, and the true hectares by site and date."""
    with storage.output_folder(out, "demo") as output, tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        log.info("Simulating three reservoirs on %d dates.", len(DATES))
        valley = simulate(work / "simulated")
        log.info("s2bt detect simulated/scenes --sites=simulated/sites.geojson --out=.")
        outcome = detect(
            [valley.scenes], work / "detection", valley.sites, title="Floating vegetation (simulated data)"
        )
        log.info("python -m data_prep.rois --labels=simulated/labels.csv --scenes=simulated/scenes --out=records")
        records_from_regions(valley.labels, work / "records", [valley.scenes])
        log.info("s2bt train --records=records --out=classifier")
        train(work / "records", work / "classifier")
        unseen = max(valley.scenes.iterdir())
        log.info("s2bt classify --model=classifier simulated/scenes/%s --out=map", unseen.name)
        classify_scenes(work / "classifier", [unseen], work / "map")
        (work / "detection" / storage.MANIFEST).unlink()
        for file in [path for path in work.rglob("*") if path.is_file()]:
            shutil.move(file, output.path(file.relative_to(work).as_posix().removeprefix("detection/")))
        output.commit({})
    return Outcome(outcome.rows, outcome.problems, Path(out, "report.html")), valley.hectares
