"""`python -m data_prep.rois`."""

import sys

from s2bt.cli.command import REQUIRED, Command, run
from s2bt.cli.preparing import OUT_HELP, report_records
from s2bt.imagery.catalog import Catalog
from s2bt.imagery.source import Hints
from s2bt.labels.hints import RegionHints
from s2bt.records.options import RegionChips


def main(command: Command) -> None:
    """Turn labelled regions into TFRecords: a 64x64 chip at 10 m around each, with the region's mask.

    Each row needs a place (WKT, lon and lat, or a feature's geometry), a label, and a date or a product name.
    """
    command.flag("labels", REQUIRED, "A CSV, TSV, xlsx, GeoJSON, GeoPackage, shapefile or KML.")
    command.flag("out", REQUIRED, OUT_HELP)
    command.flag("scenes", None, "The rows' scenes. Default: fetch only the windows needed from --catalog.")
    chips, hints = command.settings(RegionChips, "Flags"), command.settings(Hints, "Imagery")
    tables, catalog = command.settings(RegionHints, "Tables"), command.settings(Catalog, "Catalogue")
    command.scheduler_flag()
    command.parse()
    from s2bt.records.prepare import records_from_regions

    scenes = [command.scenes] if command.scenes else []
    report_records(
        command,
        records_from_regions(
            command.labels, command.out, scenes, chips(), hints(), tables(), catalog(), command.scheduler
        ),
    )


if __name__ == "__main__":
    run("python -m data_prep.rois", main, sys.argv[1:])
