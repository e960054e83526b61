import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given
from odc.geo.geobox import GeoBox
from shapely import box

from quadrat.raster.grid import to_pixels
from quadrat.sampling.rasterize import rasterize
from tests.sampling.plots import GRID, convert_to_grid_crs, make_random_polygons, rasterize_with_gdal, seeds


def rasterize_to_array(shapes, weighting="centre"):
    image = np.zeros((len(shapes), *GRID.shape))
    for plot, row, col, length, coverage in zip(*rasterize(shapes, GRID, weighting).spans, strict=True):
        image[plot, row, col : col + length] += coverage
    return image


@given(seeds)
def test_pixels_match_gdal(seed):
    shapes = make_random_polygons(seed)
    np.testing.assert_array_equal(rasterize_to_array(shapes), [rasterize_with_gdal(shape) for shape in shapes])


@given(seeds)
def test_coverage_is_the_area_inside_each_pixel(seed):
    shapes = make_random_polygons(seed, 3)
    rows, cols = np.indices(tuple(GRID.shape))
    cells = shapely.box(cols, rows, cols + 1, rows + 1)
    expected = [shapely.area(shapely.intersection(to_pixels(shape, GRID), cells)) for shape in shapes]
    np.testing.assert_allclose(rasterize_to_array(shapes, "coverage"), expected, atol=1e-6)


@pytest.mark.parametrize("transform", [Affine.scale(1, -1), Affine.rotation(30)])
def test_south_up_and_rotated_grids_give_the_same_coverage(transform):
    grid = GeoBox(GRID.shape, GRID.transform * transform, GRID.crs)
    transformed = rasterize(make_random_polygons(1, grid=grid), grid, "coverage").spans
    for actual, expected in zip(transformed, rasterize(make_random_polygons(1), GRID, "coverage").spans, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("weighting", ["centre", "coverage"])
def test_neighbours_with_borders_through_centres_count_each_pixel_once(weighting):
    quarters = [box(x, y, x + 30, y + 30) for x in (-9.5, 20.5) for y in (-19.5, 10.5)]
    halves = [shapely.Polygon([(-5, -5), (60, 60), corner]) for corner in ((-5, 60), (60, -5))]
    for shapes in (quarters, halves):
        assert (rasterize_to_array(convert_to_grid_crs(shapes), weighting).sum(axis=0) == 1).all()


@pytest.mark.parametrize(
    ("shape", "pixels"),
    [
        (shapely.Point(3.9, 7.1), [[7, 3]]),
        (shapely.Point(3, 7), [[7, 3]]),
        (shapely.Point(0, 0), [[0, 0]]),
        (shapely.Point(50.1, 7), []),
        (shapely.MultiPoint([(1.2, 1.2), (1.7, 1.7), (5.5, 2.5)]), [[1, 1], [2, 5]]),
        (shapely.LineString([(-9, 0.5), (1.5, 0.5), (1.5, 1.5)]), [[0, 0], [0, 1], [1, 1]]),
        (box(2.7, 2, 3, 3), [[2, 2]]),
        (box(2.9, 2.9, 3.1, 3.1), [[2, 2], [2, 3], [3, 2], [3, 3]]),
        (box(-5, 0, 0, 5), []),
        (shapely.Polygon(), []),
        (None, []),
    ],
)
def test_points_lines_and_slivers_get_touched_pixels(shape, pixels):
    assert np.argwhere(rasterize_to_array(convert_to_grid_crs([shape]))[0]).tolist() == pixels
