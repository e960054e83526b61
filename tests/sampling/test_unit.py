import subprocess
import sys

import numpy as np
import pytest

import quadrat
from quadrat.core.errors import RecipeError
from quadrat.raster.grid import Window
from quadrat.raster.tiles import MapTiles
from quadrat.recipe.loading import load_recipe
from quadrat.recipe.units import UNITS, UnitSettings
from quadrat.sampling.pixels import sample_pixels
from quadrat.sampling.unit import Unit, UnitPredictions
from tests.sites import TRUE_CLASSES, read_map, write_small_site


class CellUnit(Unit):
    """Trains on pixels, and gives each cell of 2 by 2 pixels the class of its first pixel."""

    def extract_features(self, reference, layers):
        return sample_pixels(reference, layers, None, self.grid, max_pixels=500, seed=0, workspace=self.workspace)

    def rasterize_predictions(self, predictor, layers):
        window = Window.from_grid(self.grid)
        bands = [layers[c.layer].read(window)[layers[c.layer].get_band_index(c.band)] for c in predictor.columns]
        values = np.array([expand_cells(band).ravel() for band in bands])
        outputs = {name: array.reshape(-1, *window.shape) for name, array in predictor.predict(values).items()}
        size = max(window.shape)
        tiles = MapTiles(self.workspace.store, predictor.key, self.grid, size, (window,), predictor.output_layers)
        tiles.save(window, outputs)
        return UnitPredictions(tiles)


def expand_cells(array):
    return array[::2, ::2].repeat(2, axis=0).repeat(2, axis=1)[: array.shape[0], : array.shape[1]]


def test_registered_unit_runs_to_a_map(tmp_path, monkeypatch):
    monkeypatch.setitem(UNITS, "cell", UnitSettings(f"{__name__}:CellUnit", is_zonal=False, maps_full_grid=True))
    run = quadrat.run(write_small_site(tmp_path, unit="Cell"))
    classes = read_map(run)
    assert run.accuracy["unit"] == run.accuracy["validation"]["unit"] == "cell"
    assert np.array_equal(classes, expand_cells(classes))
    assert np.mean(classes == TRUE_CLASSES + 1) > 0.8


def test_unregistered_unit_is_rejected():
    with pytest.raises(RecipeError, match=r"unit.*'pixel', 'polygon' or 'segment'"):
        load_recipe({"name": "site", "sources": {"image": "image.tif"}, "unit": "cell"})


def test_loading_a_recipe_imports_no_unit_implementation():
    script = (
        "import sys; from quadrat.recipe.loading import load_recipe;"
        "load_recipe({'name': 'site', 'sources': {'image': 'image.tif'}, 'unit': 'polygon'}).unit_settings;"
        "print(*{'numba', 'geopandas', 'quadrat.sampling'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
