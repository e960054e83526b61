import json

import pytest
from pyproj import CRS

from quadrat.execution.keys import compute_digest
from quadrat.raster.grid_serialization import build_projection_fields, deserialize_grid, serialize_grid
from testkit.rasters import make_grid

CUSTOM_CRS = "+proj=laea +lat_0=50 +lon_0=20 +ellps=GRS80"


def test_projection_fields_have_rows_first_and_six_coefficients():
    assert build_projection_fields(make_grid(2, 3, 10, "EPSG:32633", (500, 900))) == {
        "proj:code": "EPSG:32633",
        "proj:shape": [2, 3],
        "proj:transform": [10, 0, 500, 0, -10, 900],
    }


@pytest.mark.parametrize("crs", ["EPSG:32633", CRS(32633).to_wkt(), CUSTOM_CRS], ids=["code", "wkt", "custom"])
def test_grid_round_trips_through_json(crs):
    grid = make_grid(2, 3, 10, crs)
    assert deserialize_grid(json.loads(json.dumps(serialize_grid(grid)))) == grid
    assert compute_digest(deserialize_grid(serialize_grid(grid, exact_crs=True))) == compute_digest(grid)
