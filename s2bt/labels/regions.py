"""Regions on dates, with or without labels, and the scene that each belongs to."""

import datetime as dt
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import shapely

from s2bt.errors import S2btError, listing
from s2bt.grid import WGS84, project, utm_at
from s2bt.imagery import names
from s2bt.labels import dates
from s2bt.labels.cells import folded, number_in
from s2bt.labels.hints import RegionHints
from s2bt.labels.table import Table

BINARY = ("absent", "present")
POINT_REACH_M = 15  # A point stands for the 3x3 pixels around it.
_LABEL = ("tiene_alga", "label", "class", "etiqueta", "clase", "category", "categoria", "has_algae", "algae", "alga",
          "vegetation", "vegetacion", "presence", "presencia", "present", "target", "mat", "type", "tipo")  # fmt: skip
_DATE = ("fecha", "date", "sensing_date", "acquisition_date", "datetime", "day", "dia", "timestamp", "begin")
_SCENE = ("nombre_fichero", "scene", "product", "product_name", "product_id", "file", "filename", "producto", "escena",
          "fichero", "archivo", "nombre_archivo", "image", "imagen", "nombre_fic")  # fmt: skip
_ANSWERS = dict.fromkeys(("yes", "y", "si", "s", "true", "verdadero", "present", "positive"), 1.0)
_ANSWERS |= dict.fromkeys(("no", "n", "false", "falso", "absent", "negative"), 0.0)


@dataclass(frozen=True)
class Region:
    number: int
    geometry: Any
    date: dt.date | None
    scene: str  # The product or file that the row names, or empty.


def _with_area(geometry: Any) -> Any:
    if geometry.area:
        return geometry
    utm = utm_at(geometry.centroid.x, geometry.centroid.y)
    return project(shapely.buffer(project(geometry, WGS84, utm), POINT_REACH_M, cap_style="square"), utm, WGS84)


def _texts(table: Table, column: int | None) -> list[str]:
    return ["" if column is None else row.cells[column] for row in table.rows]


def regions_of(
    table: Table, hints: RegionHints, at_hand: Collection[dt.date] = (), problems: dict[int, str] | None = None
) -> list[Region]:
    """Refuses the table if a row is bad, listing the `problems` found earlier too."""
    problems = (problems or {}) | {row.number: row.problem for row in table.rows if row.problem}
    scenes, texts = _texts(table, table.column(_SCENE)), _texts(table, table.column(_DATE))
    named = [names.facts_in([scene]).date for scene in scenes]
    column = [dates.readings(text) for text in texts]
    orders = [hints.date_order] if hints.date_order != "auto" else dates.possible_orders(column, named, at_hand)
    regions = []
    for row, scene, text, readings, own in zip(table.rows, scenes, texts, column, named, strict=True):
        found = {readings[order] for order in orders if order in readings}
        if row.problem:
            continue
        if text and not found:
            problems[row.number] = f"'{text}' is not a date{' in the order of the others' * bool(readings)}"
        elif own and found and all(abs((date - own).days) > 1 for date in found):
            problems[row.number] = f"its date is {text}, but its product is of {own}"
        elif len(found) > 1 and not own:
            problems[row.number] = "the day or the month may come first; give --date_order=dmy or --date_order=mdy"
        else:
            regions.append(Region(row.number, _with_area(row.geometry), own or min(found, default=None), scene))
    table.refuse(problems)
    return regions


def label_column(table: Table, hints: RegionHints, required: bool = True) -> int | None:
    column = table.column([hints.label_column] if hints.label_column else _LABEL)
    if column is None and required and not hints.label_column and table.path.suffix.lower() in (".kml", ".kmz"):
        column = table.column(["name"])
    if column is None and required:
        raise S2btError(
            f"{table.path} has no column '{hints.label_column or 'label'}'. "
            f"Give --label_column as one of: {listing(table.header, 20)}."
        )
    return column


def labels_of(table: Table, hints: RegionHints) -> tuple[tuple[str, ...], list[float], dict[int, str]]:
    """The classes, each row's label, and the bad rows. Yes/no and numbers from 0 to 1 are a binary target."""
    texts = _texts(table, label_column(table, hints))
    problems = {row.number: "it has no label" for row, text in zip(table.rows, texts, strict=True) if not folded(text)}
    values = [_ANSWERS.get(folded(text), number_in(text)) for text in texts]
    binary = [value is not None and 0 <= value <= 1 for value in values]
    numbered = all(value is not None and value.is_integer() for value in values) and sum(binary) < 0.9 * len(texts)
    if sum(binary) > len(texts) / 2 and not numbered:
        for row, text, good in zip(table.rows, texts, binary, strict=True):
            if not good:
                problems.setdefault(row.number, f"'{text}' is not 1/0, yes/no or a share, as the other labels are")
        return BINARY, [value or 0.0 for value in values], problems
    spellings = {" ".join(text.casefold().split()): text for text in reversed(texts) if text}
    # Of two classes the score is the second's, so one that is named as an absence comes first.
    absences = ("no ", "non", "not ", "no_", "sin ", "water", "agua", "other", "otro", "background", "open water")
    keys = sorted(spellings, key=lambda key: (len(spellings) == 2 and not key.startswith(absences), key))
    numbers = {key: float(number) for number, key in enumerate(keys)}
    labels = [numbers.get(" ".join(text.casefold().split()), 0.0) for text in texts]
    return tuple(spellings[key] for key in keys), labels, problems
