"""The five public data sets with a continuous target, as tables and as recipes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio

from testkit.paths import SHARED_DATA_DIRECTORY
from testkit.rasters import make_grid, write_raster


class RegressionTable(NamedTuple):
    predictors: pd.DataFrame
    target: pd.Series
    groups: np.ndarray


def _read_ebergotzen() -> RegressionTable:
    plots = gpd.read_file(SHARED_DATA_DIRECTORY / "ebergotzen_soil/profiles.gpkg").dropna(subset="SNDMHT_A")
    with rasterio.open(SHARED_DATA_DIRECTORY / "ebergotzen_soil/predictors.tif") as raster:
        rows, columns = np.array(rasterio.transform.rowcol(raster.transform, plots.geometry.x, plots.geometry.y))
        inside = (rows >= 0) & (rows < raster.height) & (columns >= 0) & (columns < raster.width)
        predictors = pd.DataFrame(raster.read()[:, rows[inside], columns[inside]].T, columns=raster.descriptions)
    return RegressionTable(predictors, plots["SNDMHT_A"][inside], (rows * raster.width + columns)[inside])


def _read_quatre_montagnes() -> RegressionTable:
    plots = gpd.read_file(SHARED_DATA_DIRECTORY / "quatre_montagnes/plots.gpkg")
    return RegressionTable(plots.loc[:, "zmax":"slope_gr"], plots["G_m2_ha"], pd.factorize(plots["cluster_id"])[0])


def _read_moscow_mountain() -> RegressionTable:
    plots = pd.read_csv(SHARED_DATA_DIRECTORY / "moscow_mountain/plots.csv")
    return RegressionTable(plots.loc[:, "ELEVMEAN":"CCMAX"], plots["Total_BA"], np.arange(len(plots)))


def _read_bartlett() -> RegressionTable:
    plots = pd.read_csv(SHARED_DATA_DIRECTORY / "bartlett_biomass/plots.csv").query("ALLBIO02_KGH > 0")
    return RegressionTable(plots.loc[:, "ELEV":"FALL_02_TC3"], plots["ALLBIO02_KGH"] / 1000, np.arange(len(plots)))


def _read_splot() -> RegressionTable:
    plots = gpd.read_file(SHARED_DATA_DIRECTORY / "splot_richness/plots.gpkg")
    groups = pd.factorize(plots.geometry.to_wkb())[0]
    return RegressionTable(plots.loc[:, "bio_1":"elev"], plots["Species_richness"], groups)


REGRESSION_SITES: dict[str, Callable[[], RegressionTable]] = {
    "ebergotzen_soil": _read_ebergotzen,
    "quatre_montagnes": _read_quatre_montagnes,
    "moscow_mountain": _read_moscow_mountain,
    "bartlett_biomass": _read_bartlett,
    "splot_richness": _read_splot,
}


def write_table_site(table: RegressionTable, directory: Path, plot_mask: np.ndarray | None = None) -> dict[str, Any]:
    """Write each row as a pixel, and each row of `plot_mask` as a point on it. Return the recipe."""
    row_count = len(table.target)
    side = int(np.ceil(np.sqrt(row_count)))
    grid, pixels = make_grid(side, side), np.full((table.predictors.shape[1], side * side), np.nan, np.float32)
    pixels[:, :row_count] = table.predictors.to_numpy(np.float32).T
    write_raster(directory / "predictors.tif", pixels.reshape(-1, side, side), grid, nodata=np.nan)
    rows, columns = np.divmod(np.arange(row_count), side)
    points = gpd.points_from_xy(*grid.transform * (columns + 0.5, rows + 0.5), crs=str(grid.crs))
    plots = gpd.GeoDataFrame({"value": table.target.to_numpy(), "cluster": table.groups}, geometry=points)
    (plots if plot_mask is None else plots[plot_mask]).to_file(directory / "plots.gpkg")
    return {
        "name": "table",
        "sources": {"predictors": str(directory / "predictors.tif")},
        "reference": {"path": str(directory / "plots.gpkg"), "target": "value", "group": "cluster"},
        "output": str(directory / "out"),
    }
