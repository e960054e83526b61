"""Tables of plots, with a column for each coordinate or one of WKT."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely

from quadrat.core.errors import NoCoordinates, ReferenceDataError
from quadrat.core.formatting import format_list
from quadrat.recipe.reference import ReferenceSettings
from quadrat.sampling.reference.angles import has_angles, parse_degrees
from quadrat.sampling.reference.attributes import read_attributes
from quadrat.sampling.reference.columns import require_column
from quadrat.sampling.reference.target_values import parse_target_column
from quadrat.sampling.reference.wkt import WKT_COLUMNS, find_geometry_columns, parse_geometries
from quadrat.storage.tables import count_trailing_total_rows, find_column, parse_numbers


def _add_units(*names: str) -> list[str]:
    """Return each column name without and with a unit, as in `Easting (m)` and `lat_dd`."""
    return [f"{name} {unit}" for name in names for unit in ("", "m", "dd", "deg", "degrees", "wgs84", "dms")]


LONGITUDE = _add_units("longitude", "lon", "long", "lng", "decimal longitude")
LATITUDE = _add_units("latitude", "lat", "decimal latitude")
EASTING = _add_units("x", "easting", "east", "x coord", "coord x", "point x", "utm x", "x utm", "utm e", "utm easting")
NORTHING = _add_units(
    "y", "northing", "north", "y coord", "coord y", "point y", "utm y", "y utm", "utm n", "utm northing"
)


def read_points(file: Path, name: str, settings: ReferenceSettings) -> gpd.GeoDataFrame:
    """Return the rows, numbered from 1. Longitude and latitude columns are WGS 84; others have no CRS yet."""
    coordinate_names = [settings.x] if settings.x else [*LONGITUDE, *EASTING, *WKT_COLUMNS]
    expected_columns = [[settings.layer_column] if settings.layer_column else [], coordinate_names]
    table = read_attributes(file, name, settings.layer, expected_columns, settings.encoding)
    candidates: dict[str, gpd.GeoSeries] = {}
    geometry_columns = [] if settings.x else find_geometry_columns(table)
    if axes := _find_coordinate_columns(table, settings, name):
        x, y = _parse_coordinates(table, axes, settings)
        is_plot = ~table.index.isin(_find_total_lines(table, np.column_stack([x, y])))
        crs = "EPSG:4326" if set(axes) == {find_column(table, *LONGITUDE), find_column(table, *LATITUDE)} else None
        candidates[" and ".join(axes)] = gpd.GeoSeries(_create_points(x, y), table.index, crs)[is_plot]
        table = table.assign(**{axes[0]: x, axes[1]: y})[is_plot].copy()
    elif not geometry_columns and (column := find_column(table, *WKT_COLUMNS)):
        geometry_columns = [column]
    candidates |= {column: parse_geometries(table.pop(column), name) for column in geometry_columns}
    if not candidates:
        raise NoCoordinates(
            f"{name} has no columns named like x and y, or longitude and latitude. "
            f"Set `x` and `y` to two of: {format_list(table.columns)}."
        )
    if isinstance(settings.radius, str) and (radius := find_column(table, settings.radius)):
        table[radius] = parse_metres(table, radius)
    if settings.target and (target := find_column(table, settings.target)):
        table = parse_target_column(table, target)
    selected, shapes = _select_geometry(candidates, settings)
    features = gpd.GeoDataFrame(table.drop(columns="geometry", errors="ignore"), geometry=shapes.rename("geometry"))
    if len(candidates) > 1:
        features.attrs["notes"] = [f"The table has several geometries ({'; '.join(candidates)}). Used: {selected}."]
    return features.set_axis(pd.RangeIndex(1, len(table) + 1))


def _select_geometry(candidates: dict[str, gpd.GeoSeries], settings: ReferenceSettings) -> tuple[str, gpd.GeoSeries]:
    """Prefer polygons to lines and lines to points, unless `radius` asks for circles."""
    dimensions = {key: shapely.get_dimensions(shapes.to_numpy()).max(initial=-1) for key, shapes in candidates.items()}
    first = next(iter(candidates))
    selected = first if settings.radius and dimensions[first] == 0 else max(dimensions, key=dimensions.__getitem__)
    shapes, fallback = candidates[selected], candidates[first]
    has_both = shapes.notna() & fallback.notna()
    if selected != first and has_both.any():
        envelopes, points = shapely.envelope(shapes[has_both].to_numpy()), fallback[has_both].to_numpy()
        # Points that lie on their outlines show that both are in one CRS.
        if np.mean(shapely.dwithin(envelopes, points, shapely.length(envelopes))) > 0.5:
            merged = np.where(shapes.notna(), shapes.to_numpy(), fallback.to_numpy())
            shapes = gpd.GeoSeries(merged, shapes.index, shapes.crs or fallback.crs)
    return selected, shapes


def _parse_coordinates(table: pd.DataFrame, axes: list[str], settings: ReferenceSettings) -> list[np.ndarray]:
    if settings.crs and not pyproj.CRS(settings.crs).is_geographic:
        if any(table[axis].str.contains("°").any() and has_angles(table[axis]) for axis in axes):
            raise ReferenceDataError(
                f"{table.attrs['location']} has degrees in {format_list(axes)}, but crs={settings.crs} is projected."
            )
        return [parse_numbers(table, axis, error=ReferenceDataError) for axis in axes]
    return [parse_degrees(table, axis, hemispheres) for axis, hemispheres in zip(axes, ("EW", "NS"), strict=True)]


def parse_metres(table: pd.DataFrame, column: str) -> np.ndarray:
    """Parse a column of text such as `3,5` or `3.5 m`."""
    unitless = table.assign(**{column: table[column].str.removesuffix("m").str.strip()})
    return parse_numbers(unitless, column, error=ReferenceDataError)


def _find_total_lines(table: pd.DataFrame, coordinates: np.ndarray) -> list[int]:
    """Return the lines of totals. `average` can be a class, so any coordinates must be the sum of those above."""
    first = len(table) - count_trailing_total_rows(table)
    plots, totals = pd.DataFrame(coordinates[:first]), []
    for line, point in zip(table.index[first:], coordinates[first:], strict=True):
        word = next(filter(None, table.loc[line]))
        is_mean = word.lower().startswith(("mean", "average"))
        agrees = np.isclose(point, plots.mean() if is_mean else plots.sum(), rtol=1e-7) & (first > 1)
        if np.isnan(point).any() or (agrees.any() and not is_mean):
            totals.append(line)
        elif agrees.all():
            raise ReferenceDataError(
                f"{table.attrs['location']}, line {line}, is called '{word}' and lies at the mean of the rows above. "
                "Delete it if it is not a plot, or else move it up."
            )
    return totals


def _find_coordinate_columns(table: pd.DataFrame, settings: ReferenceSettings, name: str) -> list[str]:
    """Return the columns of x and y. If there are two pairs, prefer the one that suits `settings.crs`."""
    if settings.x and settings.y:
        return [require_column(table, column, name) for column in (settings.x, settings.y)]
    pairs = [(LONGITUDE, LATITUDE), (EASTING, NORTHING)]
    if settings.crs and not pyproj.CRS(settings.crs).is_geographic:
        pairs.reverse()
    candidates = ((find_column(table, *x_names), find_column(table, *y_names)) for x_names, y_names in pairs)
    return next(([x, y] for x, y in candidates if x and y), [])


def _create_points(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    # A receiver without a fix writes zeros.
    has_position = np.isfinite(x) & np.isfinite(y) & ((x != 0) | (y != 0))
    return np.where(has_position, shapely.points(np.nan_to_num(x), np.nan_to_num(y)), np.array(None))
