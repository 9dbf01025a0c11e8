import datetime as dt
import shutil
from pathlib import Path

import geopandas
import openpyxl
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from s2bt.errors import S2btError
from s2bt.labels import dates
from s2bt.labels.hints import RegionHints, TableHints
from s2bt.labels.regions import labels_of, regions_of
from s2bt.labels.sites import read_sites
from s2bt.labels.table import read_table
from tests.makers import FIVE, lake, pixel_box, write_raster

SHAPES = [pixel_box(50, 50, 60, 70), pixel_box(100, 90, 110, 95)]
A, B = (shape.wkt for shape in SHAPES)
DAYS = [dt.date(2023, 4, 9), dt.date(2023, 3, 25)]


def read(path, at_hand=(), **hints):
    table = read_table(path, RegionHints(**hints))
    classes, labels, problems = labels_of(table, RegionHints(**hints))
    return regions_of(table, RegionHints(**hints), at_hand, problems), classes, labels


def text(content, name="t.csv"):
    Path(name).write_text(content, encoding="utf-8")
    return name


def vector(name, crs=4326, height=False, **options):
    frame = geopandas.GeoDataFrame(
        {"Clase": ["yes", "no"], "FECHA": [str(day) for day in DAYS]}, geometry=SHAPES, crs=4326
    ).to_crs(crs)
    frame.set_geometry(frame.force_3d(7) if height else frame.geometry).to_file(name, **options)
    return name


def zipped_shapefile():
    Path("shapes/inner").mkdir(parents=True)
    vector("shapes/inner/t.shp", 25829, height=True)
    return shutil.make_archive("t", "zip", "shapes")


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (
        ["Survey"],
        [],
        ["Date", "Geometry", "Label"],
        [dt.datetime(2023, 4, 9), A, True],
        [dt.datetime(2023, 3, 25), B, 0],
    ):
        sheet.append(row)
    book.save("t.xlsx")
    return "t.xlsx"


FORMS = {
    "Cedillo": lambda: text(f'Fecha,POLYGON,TIENE_ALGA,\n9-4-2023,"{A}",1,\n25-3-2023,"{B}",0,\n'),
    "Spanish Excel": lambda: text(
        f"\ufeffMuestreo 2023;;\r\n;;\r\nFECHA;Geometría;Tiene alga\r\n09/04/23;{A};Sí\r\n\r\n25/03/23;{B};NO\r\n;;\r\n"
    ),
    "TSV, month first": lambda: text(f"wkt\tdate\tlabel\n{A}\t4/9/2023\t1,0\n{B}\t3/25/2023\t0,0\n", "t.tsv"),
    "month names": lambda: text(f"wkt|date|label\n{A}|9 de abril de 2023|true\n{B}|March 25th, 2023|false\n"),
    "product names": lambda: text(
        f"wkt;product;label\n{A};S2B_MSIL2A_20230409T112119_N0509.zip;1\n{B};x_2023-03-25.tif;0\n"
    ),
    "xlsx": workbook,
    "GeoJSON": lambda: vector("t.geojson"),
    "GeoPackage in Web Mercator": lambda: vector("t.gpkg", 3857),
    "zipped 3D shapefile": zipped_shapefile,
    "KML": lambda: vector("t.kml", driver="LIBKML"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_regions(form):
    regions, classes, labels = read(FORMS[form]())
    assert (classes, labels, [region.date for region in regions]) == (("absent", "present"), [1, 0], DAYS)
    assert all(region.geometry.hausdorff_distance(shape) < 1e-7 for region, shape in zip(regions, SHAPES, strict=True))


def test_points_with_decimal_commas_and_class_names():
    regions, classes, labels = read(
        text("Latitud (°);Longitud (°);Clase\n39,5;-7,25;Jacinto\n39,6;-7,2;agua\n39,7;-7,1;JACINTO\n")
    )
    assert (classes, labels) == (("agua", "Jacinto"), [1, 0, 1])
    assert regions[0].geometry.centroid.coords[0] == pytest.approx((-7.25, 39.5))


def test_projected_coordinates_need_their_crs():
    table = text("x,y,label\n500000,0,1\n")
    with pytest.raises(S2btError, match="give --crs"):
        read(table)
    assert read(table, crs="EPSG:32629")[0][0].geometry.centroid.coords[0] == pytest.approx((-9, 0), abs=1e-7)


def test_a_bow_tie_keeps_both_halves():
    (region,), _, _ = read(text('wkt,label\n"POLYGON ((0 0, 2 2, 2 0, 0 2, 0 0))",1\n'))
    assert region.geometry.area == 2


def test_day_order_is_settled_by_evidence_or_refused():
    table = text(f"wkt;date;label\n{A};1-2-2023;1\n{B};3-4-2023;0\n")
    with pytest.raises(S2btError, match=r"rows 2, 3: .*--date_order"):
        read(table)
    assert read(table, date_order="mdy")[0][0].date == dt.date(2023, 1, 2)
    assert read(table, {dt.date(2023, 2, 1), dt.date(2023, 4, 3)})[0][0].date == dt.date(2023, 2, 1)
    named = text(f"wkt;date;label;scene\n{A};1-2-2023;1;a_20230102\n{B};3-4-2023;0;\n")
    assert read(named)[0][1].date == dt.date(2023, 3, 4)


def test_every_bad_row_is_listed_by_its_line():
    rows = [
        f"{A};2023-04-09;1",
        "nonsense;2023-04-09;1",
        "",
        f"{A};someday;0",
        f"{A};2023-04-09;maybe",
        f"{A};2023-04-09;",
        "POINT (35 139);2023-04-09;0",
    ]
    with pytest.raises(S2btError) as error:
        read(text("wkt;date;label\n" + "\n".join(rows)))
    for expected in (
        "row 3: 'nonsense'",
        "row 5: 'someday'",
        "row 6: 'maybe'",
        "row 7: it has no label",
        "row 8: latitude and longitude",
    ):
        assert expected in str(error.value)


def test_a_region_outside_its_scene_is_refused_with_a_hint_and_nothing_is_written(cli):
    write_raster("scenes/2023-04-09.tif", lake(), names=FIVE)
    lon, lat = SHAPES[0].centroid.coords[0]
    table = text(f"lon,lat,label,date\n{lon},{lat},1,2023-04-09\n{lat},{lon},0,2023-04-09\n{lon},{lat},0,2023-04-10\n")
    error = cli("rois", f"--labels={table}", "--scenes=scenes", "--out=records", status=1).err
    assert "row 3: the region is outside 2023-04-09; latitude and longitude look swapped" in error
    assert "row 4: no scene is of 2023-04-10" in error
    assert not Path("records").exists()


@settings(derandomize=True, max_examples=80, database=None)
@given(
    st.dates(dt.date(2015, 1, 1), dt.date(2040, 1, 1)),
    st.sampled_from(
        ["%d-%m-%Y", "%d/%m/%y", "%d.%m.%Y %H:%M", "%Y%m%d", "%Y-%m-%dT%H:%M:%SZ", "%d %B %Y", "%b %d, %Y", "%d-%b-%y"]
    ),
)
def test_dates_are_read_back(date, spelling):
    assert dates.readings(date.strftime(spelling))["dmy"] == date


def test_sites_merge_by_name_and_layers_must_be_chosen():
    frame = geopandas.GeoDataFrame({"Nombre": ["Alba", "Alba", None]}, geometry=[*SHAPES, SHAPES[0]], crs=4326)
    for layer in ("lakes", "roads"):
        frame.to_file("sites.gpkg", layer=layer)
    with pytest.raises(S2btError, match="lakes, roads"):
        read_sites("sites.gpkg")
    sites = read_sites("sites.gpkg", TableHints(layer="lakes"))
    assert [site.name for site in sites] == ["Alba", "sites 3"]
    assert sites[0].outline.equals(shapely.union_all(SHAPES))
