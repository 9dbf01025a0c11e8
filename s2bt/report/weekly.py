"""The report of `detect` and `monitor`: one HTML file with no scripts and no outside links."""

import collections
import datetime as dt
import math
from pathlib import Path
from typing import Any

import jinja2

from s2bt import __version__, progress
from s2bt.detection.ledger import LEAST_HA
from s2bt.detection.survey import Row, Survey
from s2bt.report.crops import outlined

PICTURED_SITES = 100  # Keeps the file small enough to send.
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 850, 18, 150  # The chart's plotting area.
_URGENCY = {"new": 0, "growing": 1}


def hectares(value: float, sign: str = "") -> str:
    return f"{value:{sign},.{0 if abs(value) >= 100 else 1}f}".replace("-", "−")


def _long_date(day: str) -> str:
    return f"{int(day[8:])} {dt.date.fromisoformat(day):%b %Y}" if day else "undated"


def _chart(rows: list[Row]) -> dict[str, Any] | None:
    rows = [row for row in rows if row["date"]]
    clear = [row for row in rows if "mat_ha" in row]
    if len(rows) < 2 or not clear:
        return None
    days = {row["date"]: dt.date.fromisoformat(row["date"]).toordinal() for row in rows}
    first, last = min(days.values()), max(days.values())
    highest = max(1.0, *(row["mat_ha_high"] for row in clear))
    unit = 10 ** math.floor(math.log10(highest / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 4 >= highest)
    top = step * math.ceil(highest / step)

    def x(day: str) -> float:
        return round(_LEFT + 14 + (_RIGHT - _LEFT - 28) * (days[day] - first) / (last - first), 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * value / top, 1)

    def path(column: str, each: list[Row]) -> str:
        return " ".join(f"{x(row['date'])},{y(row[column])}" for row in each)

    labelled: list[str] = []
    for day in sorted(days, reverse=True):
        labelled += [day] * (not labelled or x(labelled[-1]) - x(day) > 95)
    return {
        "band": f"{path('mat_ha_high', clear)} {path('mat_ha_low', clear[::-1])}",
        "line": path("mat_ha", clear),
        "points": [(x(row["date"]), y(row.get("mat_ha", 0)), row) for row in rows],
        "levels": [(y(step * i), f"{step * i:g}") for i in range(round(top / step) + 1)],
        "dates": [(x(day), day) for day in labelled],
    }


def _site(survey: Survey, name: str) -> dict[str, Any]:
    rows, clear = survey.rows(name), survey.clear_rows(name)
    last = clear[-1] if clear else {}
    stale = rows[-1] if rows and rows[-1]["date"] != last.get("date") else None
    return {"name": name, "rows": rows, "last": last, "stale": stale, "chart": _chart(rows)}


def _rank(site: dict[str, Any]) -> tuple[Any, ...]:
    """What is new comes first, then what grew most, then the largest."""
    last = site["last"]
    urgency = _URGENCY.get(last.get("change"), 2 if last else 3)
    return urgency, -last.get("change_ha" if urgency < 2 else "mat_ha", 0), site["name"]


def _add_pictures(survey: Survey, site: dict[str, Any]) -> None:
    name, last = site["name"], site["last"]
    days = [day for day in (last.get("compared_with"), last.get("date")) if day is not None]
    files = {
        day: (
            survey.output.current(survey.history(name, f"{day}.jpg")),
            survey.output.current(survey.cover_file(name, day)),
        )
        for day in days
    }
    if files := {day: pair for day, pair in files.items() if all(file.exists() for file in pair)}:
        urls, site["cropped"] = outlined(list(files.values()))
        rows = {row["date"]: row for row in site["rows"]}
        site["pictures"] = [(url, rows[day]) for url, day in zip(urls, files, strict=True)]


def write_report(survey: Survey, path: Path, title: str) -> None:
    sites = sorted((_site(survey, name) for name in survey.sites), key=_rank)
    progress.each(lambda site: _add_pictures(survey, site), sites[:PICTURED_SITES], "Pictures", "site")
    days = sorted({row["date"] for site in sites for row in site["rows"]})
    pages = jinja2.Environment(loader=jinja2.PackageLoader("s2bt.report"), autoescape=True)
    pages.filters |= {"ha": hectares, "day": _long_date}
    lasts = [site["last"] for site in sites if site["last"]]
    page = pages.get_template("report.html").render(
        title=title,
        version=__version__,
        sites=sites,
        days=days,
        total={column: sum(last[column] for last in lasts) for column in ("mat_ha", "mat_ha_low", "mat_ha_high")}
        if lasts
        else None,
        with_mats=sum(last["mat_ha"] >= LEAST_HA for last in lasts),
        changes=collections.Counter(last.get("change") for last in lasts),
        unseen=sum(bool(site["stale"] or not site["last"]) for site in sites),
        problems=survey.problems,
        outlined=all(entry["outline"] for entry in survey.sites.values()),
        frame={"left": _LEFT, "right": _RIGHT, "bottom": _BOTTOM},
    )
    path.write_text(page, encoding="utf-8")
