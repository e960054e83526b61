import numpy as np
import pytest

from quadrat.core.errors import RecipeError
from quadrat.inference.smoothing import PostProcessor, smooth_map
from quadrat.raster.tiles import MAP_NODATA
from quadrat.recipe.mapping import MapSettings
from quadrat.recipe.validation_errors import validate_settings
from testkit.rasters import make_grid
from tests.inference.test_landscape import EVIDENCE, MAP, read_full_layer, write_tiles

SETTINGS = MapSettings(probability_smoothing=5, preserve_edges=True)


def compute_reference_classes(probabilities, classes, width):
    padded = np.pad(probabilities * (classes != MAP_NODATA), [(0, 0), *[(width // 2, width // 2)] * 2]).astype(int)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (width, width), axis=(1, 2))
    weights = np.minimum(windows, probabilities[..., None, None]).sum(axis=0)
    scores = (weights * windows).sum(axis=(3, 4)) + 0.5 * (np.arange(len(padded))[:, None, None] == classes)
    return np.where(classes == MAP_NODATA, MAP_NODATA, scores.argmax(axis=0))


@pytest.mark.parametrize("tile_size", [9, 128])
def test_tiles_equal_the_reference(workspace, tile_size):
    smoothed = read_full_layer(smooth_map(write_tiles(workspace, tile_size), SETTINGS, workspace.runner))
    np.testing.assert_array_equal(smoothed, compute_reference_classes(EVIDENCE, MAP, 5))
    assert (smoothed != MAP).any()


def test_a_confident_line_remains_and_an_uncertain_pixel_does_not():
    line = np.zeros((15, 15), np.uint8)
    line[:, 10] = 1
    percentages = np.where(line, 95, 5)
    percentages[7, 3] = 60
    probabilities = np.array([100 - percentages, percentages], np.uint8)

    def smooth_classes(settings):
        processor = PostProcessor.from_settings(settings, make_grid(15, 15))
        return processor.apply(probabilities.argmax(axis=0).astype(np.uint8), probabilities, 2)

    np.testing.assert_array_equal(smooth_classes(SETTINGS), line)
    assert not smooth_classes(MapSettings(probability_smoothing=5)).any()


@pytest.mark.parametrize(
    ("settings", "message"), [({}, "Add probability_smoothing"), ({"probability_smoothing": 27}, "is 25")]
)
def test_invalid_widths_raise(settings, message):
    with pytest.raises(RecipeError, match=message):
        validate_settings(MapSettings, settings | {"preserve_edges": True})
