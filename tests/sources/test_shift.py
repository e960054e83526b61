import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.registration import phase_cross_correlation

from quadrat.sources.coregistration import measure_shift
from testkit.rasters import make_layer
from tests.sources.files.support import open_file_layer


def make_texture(seed, size=200):
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(size, size)), 1.5)


@given(st.floats(-12, 12), st.floats(-12, 12), st.sampled_from([1, -40]))
def test_shift_is_estimated_within_a_tenth_of_a_pixel_at_any_contrast(row_shift, col_shift, contrast):
    shifted = contrast * ndimage.shift(make_texture(0), (row_shift, col_shift), cval=np.nan) + 5
    shift = measure_shift(make_layer(make_texture(0)), make_layer(shifted))
    assert (shift.east, shift.north) == pytest.approx((-10 * col_shift, 10 * row_shift), abs=1)
    assert shift.is_reliable


@pytest.mark.parametrize("size", [40, 200])
def test_unrelated_images_with_equal_nodata_masks_are_unreliable(size):
    nodata_offsets = np.where(ndimage.gaussian_filter(make_texture(99, size), 4) > 0.05, np.nan, 10)
    pairs = [
        (
            make_layer(make_texture(seed, size) + nodata_offsets),
            make_layer(make_texture(seed + 1, size) + nodata_offsets),
        )
        for seed in range(20)
    ]
    assert not any(measure_shift(*pair).is_reliable for pair in pairs)


def test_shift_is_none_without_common_gradients():
    assert measure_shift(make_layer(make_texture(0)), make_layer(np.full((200, 200), np.nan))) is None
    assert measure_shift(make_layer(make_texture(0)), make_layer(np.full((200, 200), 7.3))) is None


def test_real_dates_agree_with_scikit_image_and_the_shift_removes_the_offset(data):
    july, september = (data / f"slovenia_s2/s2_l1c_2015-{day}.tif" for day in ("07-11", "09-09"))
    first, second = (open_file_layer(file, bands="B04") for file in (july, september))
    shift = measure_shift(first, second)
    taper = np.outer(*map(np.hanning, first.grid.shape.yx))
    images = [(image - image.mean()) * taper for image in (first.read()[0], second.read()[0])]
    row_shift, col_shift = phase_cross_correlation(*images, upsample_factor=50)[0]
    assert (shift.east, shift.north) == pytest.approx((10 * col_shift, -10 * row_shift), abs=2.5)
    matched = open_file_layer(september, first.grid, bands="B04", shift=shift[:2], resampling="cubic")
    assert shift.distance_metres > 5 and measure_shift(first, matched).distance_metres < 1.5
