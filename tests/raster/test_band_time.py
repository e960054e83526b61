from datetime import date

import numpy as np
import pandas as pd
import xarray as xr

from quadrat.execution.keys import compute_digest
from quadrat.features.band_maths import BoundFormula, build_formula_layer
from quadrat.raster.arrays import convert_xarray_to_layer
from quadrat.raster.layer import Band, BandRequest
from quadrat.recipe.dates import Period
from quadrat.recipe.formula import parse_formula
from quadrat.sources.catalog.composite_bands import plan_composite_bands
from quadrat.sources.files.header import FileBand
from testkit.rasters import make_array
from tests.sources.files.support import open_file_layer

DATES = date(2020, 6, 1), date(2020, 7, 1)
JUNE, JULY = (Period(day, day) for day in DATES)


def make_series():
    array = make_array(np.ones((2, 3, 3), np.float32)).rename(band="time").assign_coords(time=pd.to_datetime(DATES))
    return xr.Dataset({"red": array, "nir": array})


def test_array_and_file_bands_have_the_date_of_their_time_coordinate(tmp_path):
    make_series().to_netcdf(tmp_path / "series.nc", engine="scipy")
    expected = {"red_2020_06_01": JUNE, "red_2020_07_01": JULY, "nir_2020_06_01": JUNE, "nir_2020_07_01": JULY}
    for layer in (convert_xarray_to_layer(make_series()), open_file_layer(tmp_path / "series.nc", crs="EPSG:32633")):
        assert {band.name: band.time for band in layer.bands} == expected


def test_composite_band_spans_its_acquisition_dates():
    (output,) = plan_composite_bands([Band("red")], "red", ["median"], {"2020": DATES[::-1]})
    assert (output.band.name, output.band.time) == ("red_2020", Period(*DATES))


def test_formula_has_a_time_only_if_its_inputs_agree():
    layer = convert_xarray_to_layer(make_series())
    formulas = {
        name: BoundFormula(parse_formula("a - b"), {"a": BandRequest(layer, [0]), "b": BandRequest(layer, [index])})
        for name, index in (("same_date", 2), ("different_dates", 1))
    }
    assert [band.time for band in build_formula_layer("difference", formulas).bands] == [JUNE, None]


def test_time_is_not_part_of_stored_keys():
    assert compute_digest(Band("red", 660.0, "red", JUNE)) == compute_digest(("red", 660.0, "red"))
    assert repr(FileBand(1, "red", time=JUNE)) == (
        "FileBand(number=1, name='red', wavelength=None, nodata=(), scale=1.0, offset=0.0, color='undefined', "
        "bad=False, alias='')"
    )
