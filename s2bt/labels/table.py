"""Rows with a place, from a CSV, a spreadsheet or a vector file."""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS
from rasterio.errors import CRSError

from s2bt.errors import S2btError, listing
from s2bt.grid import WGS84, project
from s2bt.imagery.archive import open_zip
from s2bt.labels.cells import Cells, cell_text, check_file, column_of, number_in, read_cells
from s2bt.labels.hints import TableHints
from s2bt.storage import PathLike

MAX_ROWS = 200_000
MAX_VERTICES = 1_000_000  # In one row.
VECTORS = (".geojson", ".json", ".gpkg", ".shp", ".zip", ".kml", ".kmz", ".fgb")
_SHAPE = ("polygon", "geometry", "wkt", "geom", "thegeom", "wktgeom", "poligono", "geometria", "shape", "roi")
_LON, _LAT = (
    ("lon", "long", "lng", "longitude", "longitud", "x", "easting"),
    ("lat", "latitude", "latitud", "y", "northing"),
)


@dataclass(frozen=True)
class Row:
    number: int  # The line of a table, or the feature of a vector file, from 1.
    cells: tuple[str, ...]
    geometry: Any  # Valid, 2-D, in lon/lat; None with a problem.
    problem: str = ""


@dataclass(frozen=True)
class Table:
    path: Path
    header: tuple[str, ...]
    rows: tuple[Row, ...]

    def column(self, names: Sequence[str]) -> int | None:
        return column_of(self.header, names)

    def refuse(self, problems: dict[int, str]) -> None:
        """Lists every bad row by number."""
        by_cause: dict[str, list[int]] = {}
        for number, cause in sorted(problems.items()):
            by_cause.setdefault(cause, []).append(number)
        lines = [f"row{'s' * (len(rows) > 1)} {listing(rows, 30)}: {cause}" for cause, rows in by_cause.items()]
        if lines:
            raise S2btError(f"{self.path} has bad rows. Correct or remove them:\n  " + listing(lines, 20, "\n  "))


def _header(cells: Cells) -> Cells:
    placed = column_of(cells, _SHAPE) is not None or None not in (column_of(cells, _LON), column_of(cells, _LAT))
    return cells if placed else ()


def _place(header: tuple[str, ...], cells: tuple[str, ...]) -> Any:
    """A row's geometry, or why it has none."""
    if any(cells[len(header) :]):
        return "it has more cells than the header; quote cells that hold the separator"
    if (shape := column_of(header, _SHAPE)) is not None:
        with warnings.catch_warnings(action="ignore"):
            geometry = shapely.from_wkt(
                re.sub(r"(?i)^SRID=4326;", "", " ".join(cells[shape].split())), on_invalid="fix"
            )
        return geometry or f"'{cells[shape][:30]}' is not a WKT geometry"
    lon, lat = (number_in(cells[column_of(header, names) or 0]) for names in (_LON, _LAT))
    return "its coordinates are not decimal numbers" if lon is None or lat is None else shapely.Point(lon, lat)


def _features(path: Path, layer: str) -> tuple[tuple[str, ...], list[tuple[int, tuple[str, ...]]], list[Any], Any]:
    import pyogrio

    location = str(path)
    if path.suffix.lower() in (".zip", ".kmz"):
        with open_zip(path) as archive:
            inside = [name for name in archive.namelist() if name.lower().endswith(VECTORS) and "__MACOSX" not in name]
        inside = [name for name in inside if layer == Path(name).stem] or inside
        if len(inside) != 1:
            raise S2btError(f"{path} holds {len(inside)} vector files. Zip one, or choose one with --layer.")
        location = f"/vsizip/{{{path.absolute().as_posix()}}}/{inside[0]}"
    try:
        with warnings.catch_warnings(action="ignore"):
            found = [name for name, kind in pyogrio.list_layers(location) if kind]
            layers = [name for name in found if layer in ("", name)]
            if not layers or (len(layers) > 1 and not location.lower().endswith(".kml")):  # KML's folders are layers.
                raise S2btError(f"{path} has the layers {listing(found) or 'none'}. Choose one with --layer.")
            parts = [pyogrio.raw.read(location, name, force_2d=True, max_features=MAX_ROWS + 1) for name in layers]
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise S2btError(
            f"Cannot read {path} ({str(error).split(';')[0]}). Export it again, with all its files."
        ) from None
    header = tuple(dict.fromkeys(name for meta, *_ in parts for name in meta["fields"]))
    cells, places = [], []
    for meta, _, shapes, fields in parts:
        columns = dict(zip(meta["fields"], fields, strict=True))
        cells += [
            tuple(cell_text(columns[name][i]) if name in columns else "" for name in header) for i in range(len(shapes))
        ]
        places += [shape or "it has no geometry" for shape in shapely.from_wkb(shapes, on_invalid="fix")]
    return header, list(enumerate(cells, start=1)), places, parts[0][0]["crs"]


def _in_lonlat(geometry: Any, crs: CRS) -> Any:
    if isinstance(geometry, str):
        return geometry
    if shapely.get_num_coordinates(geometry) > MAX_VERTICES:
        return f"it has over {MAX_VERTICES:,} vertices; simplify it"
    geometry = project(shapely.force_2d(geometry), crs, WGS84)
    lon, lat = np.abs(shapely.get_coordinates(geometry)).max(axis=0)
    if not (lon <= 180 and lat <= 90):
        swapped = lat <= 180 and lon <= 90
        return "latitude and longitude look swapped" if swapped else "its coordinates are not lon/lat; give --crs"
    geometry = shapely.make_valid(geometry, method="structure", keep_collapsed=False)
    if geometry.geom_type == "GeometryCollection" and geometry.area:
        geometry = shapely.union_all([part for part in geometry.geoms if part.area])
    return geometry if geometry.area or "Point" in geometry.geom_type else "it is a line; draw a polygon or a point"


def read_table(file: PathLike, hints: TableHints = TableHints()) -> Table:
    """A row whose place cannot be read is kept, with its `problem`, so that callers can list all faults at once."""
    path = Path(file)
    if path.is_dir() and len(shapefiles := list(path.glob("*.[sS][hH][pP]"))) == 1:
        path = shapefiles[0]
    check_file(path, "a CSV, xlsx, GeoJSON, GeoPackage, shapefile or KML")
    own_crs = None
    if path.suffix.lower() in VECTORS:
        header, rows, places, own_crs = _features(path, hints.layer)
    else:
        header, rows = read_cells(path, _header, MAX_ROWS, hints.layer)
        if not header:
            raise S2btError(f"{path} has no column of places. Head one 'geometry' (WKT), or two 'lon' and 'lat'.")
        places = [_place(header, cells) for _, cells in rows]
    if not 0 < len(rows) <= MAX_ROWS:
        raise S2btError(f"{path} has {f'over {MAX_ROWS:,} rows. Split it' if rows else 'no rows. Add some'}.")
    try:
        crs = CRS.from_user_input(hints.crs or own_crs or WGS84)
    except CRSError:
        raise S2btError(f"--crs={hints.crs or own_crs} is unknown. Give a code such as EPSG:25829.") from None
    shapes = (_in_lonlat(place, crs) for place in places)
    return Table(path, header, tuple(
        Row(number, cells[: len(header)], *((None, shape) if isinstance(shape, str) else (shape, "")))
        for (number, cells), shape in zip(rows, shapes, strict=True)
    ))  # fmt: skip


def swap_hint(geometry: Any, areas: Iterable[Any]) -> str:
    """A hint if the geometry would meet one of the lon/lat `areas` with its axes exchanged."""
    swapped = shapely.transform(geometry, lambda points: points[:, ::-1])
    return "; latitude and longitude look swapped" if any(area.intersects(swapped) for area in areas) else ""
