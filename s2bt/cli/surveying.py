"""Commands that measure mats and write the report."""

from typing import TYPE_CHECKING

from s2bt.cli.command import REQUIRED, Command
from s2bt.imagery.catalog import Catalog
from s2bt.imagery.source import Hints
from s2bt.labels.hints import TableHints

if TYPE_CHECKING:
    from s2bt.jobs.survey import Outcome

_SITES = "Named outlines of the water: GeoJSON, GeoPackage, shapefile, KML, or a table with WKT."


def _shared_flags(command: Command) -> None:
    command.flag("out", REQUIRED, "Folder for summary.csv, cover/, mats.geojson and report.html.")
    command.flag("model", None, "A classifier from `s2bt train`, to score each mat and reject false ones.")
    command.flag("title", "Floating vegetation", "The report's title.")
    command.scheduler_flag()


def _report(command: Command, outcome: "Outcome", more: str = "") -> int:
    """Prints each site's last date. The exit status is 3 if anything failed."""
    latest = {"".join(filter(str.isprintable, row["site"]))[:32]: row for row in outcome.rows}
    width = max(map(len, latest), default=0)
    lines = []
    for site, row in latest.items():
        found = " {mat_ha:8.2f} ha ({mat_ha_low:.2f}-{mat_ha_high:.2f})".format(**row) if "mat_ha" in row else ""
        notes = [row.get("change", "").replace("none", ""), row["status"] * (row["status"] != "observed")]
        lines.append(f"{site:{width}}  {row['date']:10}{found}  {', '.join(filter(None, notes))}".rstrip())
    lines += [f"{len(outcome.problems)} could not be read: see the errors above."] * bool(outcome.problems)
    data = {"rows": outcome.rows, "problems": outcome.problems, "report": outcome.report}
    command.report(data, "\n".join([*lines, *filter(None, [more]), f"Report: {outcome.report}"]))
    return 3 if outcome.problems else 0


def demo(command: Command) -> int:
    """Run the main job on simulated reservoirs, offline.

    It writes the weekly report, and a classifier's map of a date that the classifier never saw.
    """
    command.flag("out", "demo", "Folder for the results.")
    command.parse()
    from s2bt.jobs.demo import demo

    outcome, truth = demo(command.out)
    last = max(day for _, day in truth)
    true = ", ".join(f"{hectares:.2f}" for (_, day), hectares in truth.items() if day == last)
    return _report(
        command, outcome, f"The simulation's true areas are {true} ha.\nThe classifier's map is in {command.out}/map"
    )


def detect(command: Command) -> int:
    """Find mats in scenes: cover, hectares, change and a report.

    It needs no labels and no threshold. Give outlines with --sites; without them, the water is wherever any date
    shows it. The exit status is 3 if some scenes could not be read; the others are still reported.
    """
    command.flag("sites", None, _SITES)
    _shared_flags(command)
    hints, tables = command.settings(Hints, "Imagery"), command.settings(TableHints, "Tables")
    scenes = command.parse("SCENE...")
    from s2bt.jobs.survey import detect

    settings = command.model, hints(), tables(), command.title
    return _report(command, detect(scenes, command.out, command.sites, *settings, scheduler=command.scheduler))


def monitor(command: Command) -> int:
    """Watch sites through a STAC catalogue, reading only new scenes.

    The output folder keeps the history, so run the same command every week. The exit status is 3 if some scenes
    could not be read; the other sites are still reported, and those scenes are tried again on the next run.
    """
    command.flag("sites", REQUIRED, _SITES)
    command.flag("since", REQUIRED, "The first date, as 2024-03-31.")
    command.flag("until", None, "The last date. Default: today.")
    _shared_flags(command)
    catalog = command.settings(Catalog, "Catalogue")
    hints, tables = command.settings(Hints, "Imagery"), command.settings(TableHints, "Tables")
    command.parse()
    since, until = command.date("since"), command.date("until")
    assert since
    from s2bt.jobs.survey import monitor

    settings = catalog(), command.model, hints(), tables(), command.title, command.scheduler
    return _report(command, monitor(command.sites, since, command.out, until, *settings))
