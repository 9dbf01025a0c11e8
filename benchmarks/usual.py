"""The inputs of `benchmarks.features`, as links to the real data, and a catalogue on this machine."""

import contextlib
import datetime as dt
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import tiles
from benchmarks.features import FIRST_WEEK, SCALES
from s2bt import bands
from tests.server import Server


def _link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target.absolute())


def _dates(data: Path, at: Path, scale: int) -> None:
    """Ibirité's 28 dates and 140 labels, repeated in other years."""

    def moved(text: str, copy: int) -> str:
        return re.sub(r"(?<=[-_])202[012](?=[-,])", lambda year: str(int(year[0]) + 3 * copy), text)

    header, *rows = (data / "ibirite/rois.csv").read_text("utf-8").splitlines()
    for scene in (data / "ibirite/scenes").iterdir():
        for copy in range(scale):
            _link(at / "scenes" / moved(scene.name, copy), scene)
    (at / "rois.csv").write_text("\n".join([header, *(moved(row, n) for n in range(scale) for row in rows)]), "utf-8")


def lay_out(data: Path, work: Path) -> None:
    """`work` must hold EuroSAT's pictures."""
    captions, mangroves = data / "text/ucm-captions", data / "segmentation/mangrove-mahakam"
    pairs = [json.loads(line) for line in (captions / "captions.jsonl").read_text("utf-8").splitlines()]
    for scale in SCALES:
        at, every = work / f"x{scale}", max(SCALES) // scale
        shutil.rmtree(at, ignore_errors=True)
        _dates(data, at, scale)
        for tile in sorted(mangroves.rglob("*.tif"))[: 4 * scale]:
            _link(at / "masks/images" / tile.name, tile)
            _link(at / f"masks/masks/{tile.stem}.png", tile.parents[1] / f"masks/{tile.stem}.png")
        for chip in sorted((work / "eurosat_rgb").rglob("*.jpg"))[::every]:
            _link(at / "eurosat" / chip.parent.name / chip.name, chip)
        rows = [pair | {"image": str(captions / pair["image"])} for pair in pairs if pair["split"] == "train"]
        (at / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows[::every])), "utf-8")


@contextlib.contextmanager
def catalogue(work: Path) -> Iterator[str]:
    """The URL of a STAC API on loopback, which has the COG tile once a week."""
    outline, items = tiles.GRID.outline(), []
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder, "files")) as server:
        for day in (FIRST_WEEK + dt.timedelta(weeks=week) for week in range(max(SCALES))):
            assets = {}
            for band in (*bands.TEN_METRE, bands.SWIR1, bands.SCL):
                _link(server.folder / f"{day}/{band}.tif", tiles.cog(work, band))
                scaling = [{"scale": 0.0001, "offset": -0.1}]
                assets[band] = {"href": f"{server.url}/{day}/{band}.tif", "raster:bands": scaling}
            item = {"type": "Feature", "id": f"S2B_T29SPD_{day:%Y%m%d}T112119_L2A", "collection": "sentinel-2-c1-l2a"}
            place = {"geometry": outline.__geo_interface__, "bbox": outline.bounds}
            items.append(item | place | {"properties": {"datetime": f"{day}T11:30:00Z"}, "assets": assets})
        server.set(items=items, page=100)
        yield server.url
