import pickle
from dataclasses import replace

import numpy as np
import pytest
import rioxarray
import shapely
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.ndimage import gaussian_filter
from skimage.morphology import disk, erosion, reconstruction

import quadrat
from quadrat.core.errors import RecipeError
from quadrat.execution.runner import ThreadRunner, Workspace, create_temporary_workspace
from quadrat.features.context import FeatureContext
from quadrat.features.profile import build_profile_layer
from quadrat.features.unbounded import stored
from quadrat.raster.grid import Window
from quadrat.recipe.profile import ProfileSettings
from testkit.rasters import make_array, make_grid, make_layer, read_tiled


def compute_expected_profile(image, radii):
    """Compute the profile with scikit-image. Missing pixels are ignored by erosion and block reconstruction."""
    valid = np.isfinite(image)

    def opening(values, radius):
        eroded = erosion(np.where(valid, values, 1e30), disk(radius), mode="ignore")
        return np.where(valid, reconstruction(np.where(valid, eroded, -1e30), np.where(valid, values, -1e30)), np.nan)

    return np.array([sign * opening(sign * image, radius) for sign in (1, -1) for radius in radii], np.float32)


def make_patchy_image(shape, seed=0):
    return gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.2).astype(np.float32)


def compute_profile(layer, workspace, block_size=1024, **settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stored, "BLOCK_SIZES", (block_size,))
        context = FeatureContext("emp", layer.grid, workspace, {layer.name: layer})
        return build_profile_layer(ProfileSettings(**{"of": layer.name} | settings), context)


def test_equals_scikit_image_on_real_imagery(data):
    band = rioxarray.open_rasterio(data / "para_s2_l2a/sen2.tif")[7].astype(np.float32)
    profile = quadrat.morphological_profile(band)
    assert list(profile) == [
        f"{operation}_{radius}" for operation in ("opening", "closing") for radius in (2, 4, 6, 8, 10)
    ]
    assert profile.odc.geobox == band.odc.geobox
    assert_array_equal(profile.to_dataarray(), compute_expected_profile(band.values, (2, 4, 6, 8, 10)))


@given(
    shape=st.tuples(st.integers(1, 36), st.integers(1, 36)),
    block_size=st.sampled_from([11, 16, 64]),
    radii=st.sets(st.integers(1, 6), min_size=1, max_size=3),
    holes=st.sampled_from([0, 0.05, 0.4]),
    decimals=st.sampled_from([1, 6]),
    seed=st.integers(0, 1000),
)
def test_equals_scikit_image_for_any_blocks_and_holes(shape, block_size, radii, holes, decimals, seed):
    image = make_patchy_image(shape, seed).round(decimals)
    image[np.random.default_rng(seed).random(shape) < holes] = np.nan
    with create_temporary_workspace() as workspace:
        layer = compute_profile(make_layer(image), workspace, block_size, radii=list(radii))
        assert_array_equal(read_tiled(layer, 13), compute_expected_profile(image, sorted(radii)))


def make_winding_road():
    """Return a thin bright road that starts at a wide square and repeatedly crosses block borders."""
    image = np.zeros((24, 24), np.float32)
    image[:5, :5] = image[:, 2] = 5
    image[:, 6::2] = image[-1, 2:7] = 5
    image[0, 7::4] = image[-1, 9::4] = 5
    return image


def test_value_propagates_through_every_block(workspace):
    image = make_winding_road()
    opening = compute_profile(make_layer(image), workspace, 8, radii=2).read(bands=[0])[0]
    assert_array_equal(opening, image)


class FailingRunner(ThreadRunner):
    """Pickles each task, runs it twice, and raises after `task_limit` tasks."""

    def __init__(self, task_limit=np.inf):
        super().__init__(1)
        self.tasks_left = task_limit

    def map(self, name, function, items):
        results = []
        for item in items:
            self.tasks_left -= 1
            if self.tasks_left < 0:
                raise KeyboardInterrupt
            unpickled, item = pickle.loads(pickle.dumps((function, item)))
            unpickled(item)
            results.append(unpickled(item))
        return results


@pytest.mark.parametrize("task_limit", [2, 15, 31])
def test_run_after_crash_gives_the_same_pixels(workspace, task_limit):
    image = make_patchy_image((20, 20)) + task_limit
    with pytest.raises(KeyboardInterrupt):
        compute_profile(make_layer(image), Workspace(workspace.store, FailingRunner(task_limit)), 10, radii=3)
    layer = compute_profile(make_layer(image), Workspace(workspace.store, FailingRunner()), 10, radii=3)
    assert_array_equal(layer.read(), compute_expected_profile(image, [3]))
    assert not workspace.store.list_names("scratch")


def test_a_second_run_computes_nothing(workspace):
    image = make_layer(make_patchy_image((20, 20)))
    first = compute_profile(image, workspace, 10)
    assert compute_profile(image, Workspace(workspace.store, FailingRunner(0)), 10).key == first.key


@pytest.mark.parametrize(("bands", "stacked"), [(8, 38), (16, 46)])
def test_the_chestnut_study_has_38_and_46_bands(workspace, bands, stacked):
    cube = make_patchy_image((bands, 24, 24))
    components = quadrat.pca(make_array(cube), components=3)
    layer = compute_profile(make_layer(components.to_dataarray(), "pcs", ["pc1", "pc2", "pc3"]), workspace)
    assert bands + len(layer.bands) == stacked
    assert (layer.bands[15].name, layer.bands[15].family) == ("pcs_pc2_closing_2", "closing")
    assert layer.support_radius == 10
    expected = np.concatenate(
        [compute_expected_profile(band_values.values, (2, 4, 6, 8, 10)) for band_values in components.values()]
    )
    assert_array_equal(layer.read(bands=[29, 3, 15, 16]), expected[[29, 3, 15, 16]])


def test_cost_of_scattered_plots_scales_with_their_area(workspace):
    plot = make_patchy_image((20, 20))
    windows = [Window(row, col, 20, 20) for row in (50, 3000) for col in (1010, 4000)]
    values = np.full((4100, 4100), np.nan, np.float32)
    for window in windows:
        values[window.get_slices_in(Window(0, 0, 4100, 4100))] = plot
    footprint = shapely.union_all([window.box for window in windows])
    mosaic = replace(make_layer(plot), values=values[None], grid=make_grid(4100, 4100), footprint=footprint)
    layer = build_profile_layer(
        ProfileSettings(of="image", radii=2), FeatureContext("emp", mosaic.grid, workspace, {"image": mosaic})
    )
    assert sum(entry.size for entry in workspace.store.list_entries()) < 1_000_000
    for window in windows:
        assert_array_equal(layer.read(window), compute_expected_profile(plot, [2]))


def test_a_cube_names_its_bands_and_infinity_is_missing():
    cube = make_patchy_image((2, 9, 9))
    cube[0, 4, 4], cube[1, 2, 2] = np.inf, -np.inf
    profile = quadrat.morphological_profile(make_array(cube), radii=1)
    assert list(profile) == ["b1_opening_1", "b1_closing_1", "b2_opening_1", "b2_closing_1"]
    assert_array_equal(profile.to_dataarray(), np.concatenate([compute_expected_profile(band, [1]) for band in cube]))


@pytest.mark.parametrize("radii", [[], [0], [2.5], [128]])
def test_invalid_radii_raise(radii):
    with pytest.raises(RecipeError, match="radii"):
        quadrat.morphological_profile(make_array(make_patchy_image((5, 5))), radii)


def test_duplicate_input_band_raises(workspace):
    with pytest.raises(RecipeError, match="b1 twice"):
        compute_profile(make_layer(make_patchy_image((5, 5))), workspace, of=["image", "image.b1"])
