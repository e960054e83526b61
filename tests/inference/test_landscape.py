import numpy as np
import pyproj
import pytest
import rasterio.features
from scipy import ndimage

from quadrat.execution.keys import compute_digest
from quadrat.inference.landscape import compute_landscape_metrics
from quadrat.inference.smoothing import smooth_map
from quadrat.raster.grid import Window, list_tiles
from quadrat.raster.tiles import MAP_NODATA, MapTiles
from quadrat.recipe.mapping import MapSettings
from testkit.rasters import make_grid

CLASSES = 3
RNG = np.random.default_rng(0)
EVIDENCE = (ndimage.gaussian_filter(RNG.random((CLASSES, 50, 70)), (0, 1, 1)) * 100).astype(np.uint8)
MAP = np.where(RNG.random((50, 70)) < 0.05, MAP_NODATA, EVIDENCE.argmax(axis=0)).astype(np.uint8)


def write_tiles(workspace, size, grid=None):
    grid = grid or make_grid(*MAP.shape)
    evidence = np.where(MAP == MAP_NODATA, MAP_NODATA, EVIDENCE)
    layers = {
        "classes": MAP[None],
        "agreement": evidence.max(axis=0)[None],
        "votes": evidence,
        "probabilities": evidence,
    }
    layout = {name: len(layer) for name, layer in layers.items()}
    tiles = MapTiles(
        workspace.store, compute_digest(workspace.store.uri), grid, size, tuple(list_tiles(grid, size)), layout
    )
    return tiles.compute_tiles(
        "", lambda _, window: {name: layer[:, *window.slices] for name, layer in layers.items()}, workspace.runner
    )


def read_full_layer(tiles, layer="classes"):
    return tiles.read(layer, Window.from_grid(tiles.grid))[0]


@pytest.mark.parametrize("size", [7, 16, 128])
def test_tiled_patches_and_edges_equal_those_of_the_untiled_map(workspace, size):
    metrics = compute_landscape_metrics(write_tiles(workspace, size), CLASSES, workspace.runner)
    assert [row["patches"] for row in metrics["classes"]] == [
        ndimage.label(index == MAP)[1] for index in range(CLASSES)
    ]
    assert [row["pixels"] for row in metrics["classes"]] == np.bincount(MAP.ravel())[:CLASSES].tolist()
    finite_classes = np.where(MAP == MAP_NODATA, np.nan, MAP)
    assert metrics["edge_metres"] == 10 * sum((np.abs(np.diff(finite_classes, axis=axis)) > 0).sum() for axis in (0, 1))


@pytest.mark.parametrize("size", [7, 16, 128])
def test_near_boundary_fraction_equals_a_distance_transform(workspace, size):
    landscape = compute_landscape_metrics(write_tiles(workspace, size), CLASSES, workspace.runner)
    near_count = 0
    for index in range(CLASSES):
        distances = ndimage.distance_transform_cdt(np.isin(MAP, [index, MAP_NODATA]), "chessboard")
        near_count += (distances[index == MAP] <= landscape["boundary_distance_pixels"]).sum()
    assert 0 < landscape["near_boundary_fraction"] == near_count / (MAP != MAP_NODATA).sum() < 1


@pytest.mark.parametrize(
    ("crs", "resolution", "corner"),
    [("EPSG:4326", 1e-3, (20, 60)), ("EPSG:3857", 30, (2e6, 8e6)), ("EPSG:2263", 10, (1e6, 2e5))],
)
def test_hectares_are_true_in_degrees_mercator_and_feet(workspace, crs, resolution, corner):
    grid = make_grid(*MAP.shape, resolution, crs, corner)
    outline = grid.extent.segmented(resolution).to_crs("EPSG:4326").geom
    expected = abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(outline)[0]) / 1e4 * np.mean(MAP != MAP_NODATA)
    assert compute_landscape_metrics(write_tiles(workspace, 32, grid), CLASSES, workspace.runner)[
        "hectares"
    ] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("size", [9, 128])
@pytest.mark.parametrize("setting", ["majority_filter", "probability_smoothing"])
def test_filters_equal_a_reference_implementation(workspace, size, setting):
    present = np.arange(CLASSES)[:, None, None] == MAP
    evidence = (present if setting == "majority_filter" else EVIDENCE * (MAP != MAP_NODATA)).astype(float)
    sums = ndimage.convolve(evidence, np.ones((1, 5, 5)), mode="constant") + 0.5 * present
    smoothed = smooth_map(write_tiles(workspace, size), MapSettings(**{setting: 5}), workspace.runner)
    np.testing.assert_array_equal(
        read_full_layer(smoothed), np.where(MAP == MAP_NODATA, MAP_NODATA, sums.argmax(axis=0))
    )
    expected_agreement = np.take_along_axis(EVIDENCE, sums.argmax(axis=0)[None], axis=0)[0]
    np.testing.assert_array_equal(
        read_full_layer(smoothed, "agreement"), np.where(MAP == MAP_NODATA, MAP_NODATA, expected_agreement)
    )


def test_the_minimum_mapping_unit_merges_small_patches_across_tiles(workspace):
    sieved = read_full_layer(
        smooth_map(write_tiles(workspace, 16), MapSettings(minimum_mapping_unit=1200), workspace.runner)
    )
    np.testing.assert_array_equal(sieved, rasterio.features.sieve(MAP, 12, mask=MAP != MAP_NODATA))
    assert (sieved != MAP).any()
    np.testing.assert_array_equal(sieved == MAP_NODATA, MAP == MAP_NODATA)
