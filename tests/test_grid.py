import numpy as np
import pyproj
import pytest
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.crs import CRS

from s2bt.grid import WGS84, Grid, project, utm_at
from tests.makers import UTM, north_up

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)
places = st.tuples(st.floats(-179, 179), st.floats(-70, 70))


def grid_at(lon, lat, kind):
    crs, size = {"utm": (utm_at(lon, lat), 20), "mercator": (CRS.from_epsg(3857), 4.8), "degrees": (WGS84, 1e-4)}[kind]
    corner = project(shapely.Point(lon, lat), WGS84, crs)
    return Grid(crs, Affine(size, 0, corner.x, 0, -size, corner.y), 90, 120)


@seeded
@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 40))
def test_blocks_cover_each_pixel_once(height, width, size):
    grid, counts = Grid(CRS.from_string(UTM), north_up(), height, width), np.zeros((height, width))
    for row, column, window in grid.blocks(size):
        assert window.origin_in(grid) == (row, column)
        counts[row : row + window.height, column : column + window.width] += 1
    assert (counts == 1).all()


@seeded
@given(places, st.sampled_from(["utm", "mercator", "degrees"]))
def test_pixel_areas_add_up_to_the_geodesic_area(place, kind):
    grid = grid_at(*place, kind)
    expected = abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(grid.outline())[0])
    assert grid.pixel_m**2 * 90 * 120 == pytest.approx(expected, rel=1e-3)


@seeded
@given(places, st.sampled_from(["utm", "mercator", "degrees"]))
def test_the_chip_grid_has_ten_metre_pixels_and_holds_the_scene(place, kind):
    grid = grid_at(*place, kind)
    assert grid.metric().pixel_m == pytest.approx(10, rel=0.01)
    assert grid.metric().outline().buffer(1e-6).contains(grid.outline())


def test_a_grid_across_the_antimeridian_touches_only_its_own_places():
    grid = grid_at(179.99, -17, "utm")
    assert grid.touches(shapely.Point(-179.995, -17.005))
    assert not grid.touches(shapely.Point(0, -17.005))
