"""Named outlines of water bodies."""

from dataclasses import dataclass
from typing import Any

import shapely

from s2bt.errors import S2btError
from s2bt.labels.hints import TableHints
from s2bt.labels.table import read_table
from s2bt.storage import PathLike

_NAME = ("site", "site_name", "name", "nombre", "sitio", "reservoir", "embalse", "lake", "lago", "nome", "title",
         "label", "site_id", "id")  # fmt: skip


@dataclass(frozen=True)
class Site:
    name: str
    outline: Any  # In lon/lat.


def read_sites(file: PathLike, hints: TableHints = TableHints()) -> list[Site]:
    """Polygons that share a name are one site. One without a name is called after the file and its row."""
    table = read_table(file, hints)
    table.refuse({row.number: row.problem or "it is a point; draw the water's outline"
                  for row in table.rows if row.problem or not row.geometry.area})  # fmt: skip
    found = (table.column([heading]) for heading in _NAME)
    column = next((c for c in found if c is not None and any(row.cells[c] for row in table.rows)), None)
    parts: dict[str, list[Any]] = {}
    for row in table.rows:
        unnamed = table.path.stem if len(table.rows) == 1 else f"{table.path.stem} {row.number}"
        parts.setdefault((column is not None and row.cells[column]) or unnamed, []).append(row.geometry)
    return [Site(name, shapely.union_all(shapes)) for name, shapes in parts.items()]


def area_of(sites: PathLike | None, bbox: str | None = None, hints: TableHints = TableHints()) -> Any:
    """What lies in a file's outlines and in a box of `west,south,east,north`. None if neither is given."""
    areas = [shapely.union_all([site.outline for site in read_sites(sites, hints)])] if sites else []
    if bbox:
        try:
            west, south, east, north = map(float, bbox.split(","))
        except ValueError:
            west = south = east = north = 0
        if not (-90 <= south < north <= 90 and west != east and abs(west) <= 180 and abs(east) <= 180):
            raise S2btError(f"--bbox={bbox} is not west,south,east,north in degrees, such as -7.6,39.6,-7.4,39.7.")
        spans = [(west, east)] if west < east else [(west, 180), (-180, east)]
        areas.append(shapely.union_all([shapely.box(left, south, right, north) for left, right in spans]))
    return shapely.intersection_all(areas) if areas else None
