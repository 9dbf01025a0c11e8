"""Commands that read scenes and make maps."""

import logging
import math

from s2bt.cli.command import REQUIRED, Command
from s2bt.errors import S2btError
from s2bt.imagery.catalog import Catalog
from s2bt.imagery.source import Hints
from s2bt.inference.options import Serving
from s2bt.labels.hints import RegionHints

log = logging.getLogger(__name__)


def inspect(command: Command) -> int:
    """Show how a scene is read: its bands, date, scale and offset, and why.

    A SCENE is a SAFE folder or zip, an AWS tile folder, a folder of band files, a GeoTIFF stack, a STAC item or a URL.
    """
    hints = command.settings(Hints, "Imagery")
    inputs = command.parse("SCENE...")
    from s2bt.imagery.discover import find_sources
    from s2bt.imagery.scene import Scene

    sources, found, pages = find_sources(inputs), [], []
    for source in sources:
        try:
            with Scene(source, hints()) as scene:
                found.append(scene.describe())
        except S2btError as error:
            if len(sources) == 1:
                raise
            log.error("Error: %s", error)
    for about in found:
        rule = about["radiometry"]
        rows = {
            "date": about["date"] or "unknown",
            "level": about["level"],
            "grid": "{} x {}".format(*about["size"])
            + (f", {about['pixel_m']} m, {about['crs']}" if about["crs"] else ", no CRS"),
            "bands": f"{', '.join(about['bands'])} (from {about['bands_from']})",
            "reflectance": f"(value {'-' if rule['offset'] < 0 else '+'} {abs(rule['offset']):g}) / {rule['scale']:g}",
            "because": rule["why"],
            "clouds": f"from {about['clouds_from']}" if about["clouds_from"] else "cannot be found with these bands",
            "medians": "  ".join(f"{band} {value}" for band, value in about["median_reflectance"].items()),
        }
        pages.append("\n".join([about["name"], *(f"  {name:13}{text}" for name, text in rows.items())]))
    command.report(found[0] if len(sources) == 1 else found, "\n\n".join(pages))
    return int(len(found) < len(sources))


def classify(command: Command) -> None:
    """Map scenes with a classifier, or score the regions in a table.

    With SCENEs, --out is a folder that gets a GeoTIFF of scores, GeoJSON and a picture of each.
    With --rois, --out is a CSV: the table's rows in their order, plus `score`.
    """
    command.flag("model", None, "Folder of a classifier from `s2bt train`. Required, unless --server is given.")
    command.flag("out", REQUIRED, "A folder, or with --rois a .csv file.")
    command.flag("sites", None, "Outlines to map inside. Use them when the labels hold no land.")
    command.flag("cell", 0, "Pixels on the side of a map cell. Default: 8 for a model of regions, else 64.")
    command.flag("rois", None, "A table or vector file of regions to score.")
    command.flag("scenes", None, "The regions' scenes. Default: fetch their windows from --catalog.")
    hints, tables = command.settings(Hints, "Imagery"), command.settings(RegionHints, "Tables")
    catalog, serving = command.settings(Catalog, "Catalogue"), command.settings(Serving, "TF Serving")
    scenes = command.parse("SCENE...", optional=True) + [command.scenes] * bool(command.scenes)
    if not (command.model or command.server):
        raise S2btError("Give --model or --server. See `s2bt classify --help`.")
    if command.rois:
        if not command.out.lower().endswith(".csv"):
            raise S2btError(f"With --rois, --out={command.out} must end in .csv.")
        from s2bt.inference.classify import classify_regions

        scores = classify_regions(
            command.model, command.rois, scenes, command.out, hints(), tables(), catalog(), serving()
        ).max(axis=1)
        data = {"out": command.out, "scores": [None if math.isnan(score) else score for score in scores.tolist()]}
        command.report(data, f"Wrote {len(scores)} rows to {command.out}")
        return
    if not scenes:
        raise S2btError("Give a SCENE to map, or --rois to score. See `s2bt classify --help`.")
    from s2bt.report.maps import classify_scenes

    maps = classify_scenes(
        command.model, scenes, command.out, hints(), command.sites, tables(), command.cell, serving()
    )
    command.report({"maps": maps}, "\n".join(f"Wrote {path}, .geojson and .png" for path in maps))
