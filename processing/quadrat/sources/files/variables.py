"""The georeferenced variables of a NetCDF, HDF5 or Zarr container, interpreted by the CF conventions."""

import base64
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.io import DatasetReader

from quadrat.core.errors import LimitError, SourceError
from quadrat.core.formatting import format_list
from quadrat.core.limits import MAX_BANDS
from quadrat.raster.wavelengths import convert_to_nanometres
from quadrat.sources.files.containers import ArrayContainer, StoredVariable, is_zarr, join_container_href
from quadrat.storage.redaction import redact_url

X_NAME_PATTERN = re.compile(r"(?i)x|xdim|lon(gitude)?|easting|projection_x_coordinate|degrees?_?e(ast)?")
Y_NAME_PATTERN = re.compile(r"(?i)y|ydim|lat(itude)?|northing|projection_y_coordinate|degrees?_?n(orth)?")
LONGITUDE_NAME_PATTERN = re.compile(r"(?i)lon(gitude)?|degrees?_?e(ast)?")
DIMENSION_TAG_PATTERN = re.compile(r"NETCDF_DIM_(.+)|DIM_(.+)_VALUE")
COORDINATE_TOLERANCE_PIXELS = 0.05
NETCDF_TEMPLATE = 'NETCDF:"{}"'


class VariableBand(NamedTuple):
    name: str
    wavelength: float | None
    time: str | None
    """In ISO 8601."""
    variable: str | None
    """The name without its time, if it has one."""


class GriddedVariable(NamedTuple):
    stored: StoredVariable
    crs: CRS | None
    transform: Affine
    shape: tuple[int, int]
    dtype: str
    block_shape: tuple[int, int]
    bands: tuple[VariableBand, ...]
    fill_values: tuple[float, ...]
    scale: float
    offset: float
    unit: str
    is_flag: bool
    """Whether CF attributes declare it a quality flag."""
    tags: dict[str, str]

    @property
    def grid_key(self) -> tuple[object, ...]:
        return self.shape, self.transform, self.crs


def read_variables(container: ArrayContainer, selector: str) -> tuple[list[GriddedVariable], list[str]]:
    """Return the variables at or below the path `selector` that share the largest grid, and notes for the user."""
    href = redact_url(join_container_href(container.href, selector))
    driver, templates = _list_templates(container)
    if driver == "netCDF":
        validate_classic_netcdf(container)
    variables = _describe_variables(container, templates, selector)
    if not variables and driver.startswith("HDF5"):
        # GDAL's HDF5 driver georeferences HDF-EOS grids; only its netCDF driver reads CF coordinates.
        with suppress(SourceError):
            _, templates = container.read_dataset(NETCDF_TEMPLATE, partial(_list_subdatasets, container))
        variables = _describe_variables(container, templates, selector)
    if not variables:
        raise SourceError(
            f"{href} has no variable with evenly spaced x and y coordinates. "
            f"Its arrays are {format_list(templates, 8)}. "
            "Check the variable's name, or resample a swath or irregular grid with gdalwarp."
        )
    largest = max(variables, key=lambda variable: variable.shape[0] * variable.shape[1])
    selected = [variable for variable in variables if variable.grid_key == largest.grid_key]
    if (band_count := sum(len(variable.bands) for variable in selected)) > MAX_BANDS:
        raise LimitError(f"{href} has {band_count:,} bands; the limit is {MAX_BANDS:,}. Export fewer time steps.")
    notes = []
    if other_names := [variable.stored.name for variable in variables if variable.grid_key != largest.grid_key]:
        example = f"{PurePosixPath(redact_url(container.href)).name}/{other_names[0]}"
        notes.append(
            f"left out the variables on other grids ({format_list(other_names, 6)}); `path: {example}` reads one"
        )
    if largest.crs is None and _find_coordinates(largest, LONGITUDE_NAME_PATTERN) and abs(largest.transform.c) <= 361:
        selected = [variable._replace(crs=CRS.from_epsg(4326)) for variable in selected]
        notes.append("the longitudes and latitudes have no grid mapping, so their datum is assumed to be WGS 84")
    return selected, notes


def _list_templates(container: ArrayContainer) -> tuple[str, dict[str, str]]:
    """Return the driver, and each variable's GDAL name template by its path."""
    if not is_zarr(container.href):
        return container.read_dataset("{}", partial(_list_subdatasets, container))
    # GDAL's own list omits the arrays that it cannot decode.
    names = [
        name for name in container.zarr_nodes if (array := container.read_zarr_array(name)) and len(array.shape) > 1
    ]
    return "Zarr", {name: "{}" if name == "." else f'ZARR:"{{}}":/{name}' for name in names}


def _list_subdatasets(container: ArrayContainer, dataset: DatasetReader) -> tuple[str, dict[str, str]]:
    path = container.get_local_path()
    names = [name for key, name in dataset.tags(ns="SUBDATASETS").items() if key.endswith("_NAME")]
    templates = {name.rpartition('":')[2].strip("/"): name.replace(path, "{}", 1) for name in names}
    if not templates and dataset.count:
        templates = {dataset.tags(1).get("NETCDF_VARNAME", ""): NETCDF_TEMPLATE if dataset.driver == "netCDF" else "{}"}
    return dataset.driver, templates


def validate_classic_netcdf(container: ArrayContainer) -> None:
    """Detect truncation by memory-mapping each variable with SciPy. libnetcdf returns zeros past the end."""
    with open(container.get_local_path(), "rb") as file:
        signature = file.read(4)
        if signature == b"CDF\x05":
            raise SourceError(f"{redact_url(container.href)} is in the CDF-5 format. Convert it with `nccopy -k nc4`.")
        if signature.startswith(b"CDF"):
            from scipy.io import netcdf_file

            file.seek(0)
            try:
                netcdf_file(file, mmap=True).close()
            except ValueError, IndexError, TypeError:
                raise SourceError(f"{redact_url(container.href)} is truncated or corrupt. Copy it again.") from None


def _describe_variables(
    container: ArrayContainer, templates: Mapping[str, str], selector: str
) -> list[GriddedVariable]:
    variables = (
        container.read_dataset(template, partial(_describe_variable, container, name, template))
        for name, template in templates.items()
        if (path := PurePosixPath(name)).is_relative_to(selector)
        and not (X_NAME_PATTERN.fullmatch(path.name) or Y_NAME_PATTERN.fullmatch(path.name))
    )
    return [variable for variable in variables if variable and _validate_axes(variable)]


def _describe_variable(
    container: ArrayContainer, name: str, template: str, dataset: DatasetReader
) -> GriddedVariable | None:
    if not dataset.count or dataset.transform.is_identity or dataset.dtypes[0].startswith("complex"):
        return None
    if dataset.count > MAX_BANDS:
        raise LimitError(
            f"'{name}' in {redact_url(container.href)} has over {MAX_BANDS:,} bands. Export fewer time steps."
        )
    tags = dataset.tags() | dataset.tags(1)
    dtype, nodata = dataset.dtypes[0], dataset.nodata
    if nodata == 0 and (array := container.read_zarr_array(name)) and array.format_version == 3:
        # Zarr 3 requires a fill_value, 0 by default, and xarray stores the missing value in _FillValue.
        nodata = None
    fill_values = [
        value
        for value in (
            nodata,
            *_parse_numbers(tags.get("_FillValue", "")),
            *_parse_numbers(tags.get("missing_value", "")),
        )
        if value is not None
    ]
    if np.dtype(dtype).kind == "f":
        fill_values = np.array(fill_values, dtype).tolist()
    return GriddedVariable(
        stored=StoredVariable(container, name, template, dataset.count),
        crs=dataset.crs,
        transform=dataset.transform,
        shape=dataset.shape,
        dtype=dtype,
        block_shape=dataset.block_shapes[0],
        bands=_describe_bands(PurePosixPath(name).name, dataset),
        fill_values=tuple(dict.fromkeys(fill_values)),
        scale=dataset.scales[0],
        offset=dataset.offsets[0],
        unit=dataset.units[0] or "",
        is_flag="flag_meanings" in tags,
        tags=tags,
    )


def _parse_numbers(text: str) -> list[float]:
    """Parse GDAL's `-999` or `{-1,-2}`, or the base64 float64 that xarray writes to Zarr 3."""
    with suppress(ValueError):
        return [float(item) for item in text.strip("{}[] ").split(",")]
    with suppress(ValueError):
        return np.frombuffer(base64.b64decode(text, validate=True), "<f8").tolist()
    return []


def _describe_bands(variable_name: str, dataset: DatasetReader) -> tuple[VariableBand, ...]:
    """Name each band after the variable and its coordinate along each dimension of more than one step."""
    file_tags, band_tags = dataset.tags(), [dataset.tags(number) for number in dataset.indexes]
    suffixes: list[list[str]] = []
    wavelengths, times, time_labels = None, None, None
    for match in filter(None, map(DIMENSION_TAG_PATTERN.fullmatch, band_tags[0])):
        dimension = match[1] or match[2]
        values = [tags.get(match[0], "") for tags in band_tags]
        unit = band_tags[0].get(f"DIM_{dimension}_UNIT") or _get_attribute(file_tags, dimension, "units")
        labels = [f"{dimension}{value}" if _parse_numbers(value) else value for value in values]
        if decoded := _decode_times(values, unit, _get_attribute(file_tags, dimension, "calendar")):
            times = decoded
            length = 10 if len({time[:10] for time in times}) == len(set(times)) else None
            labels = time_labels = [time[:length].replace("-", "_").replace(":", "") for time in times]
        elif re.match(r"(?i)wave_?len|wvl", dimension) and len(set(values)) == len(values):
            wavelengths = convert_to_nanometres([number for value in values for number in _parse_numbers(value)])
        if len(set(values)) > 1:
            suffixes.append(labels)

    def join_labels(columns: Sequence[list[str]]) -> list[str]:
        return ["_".join(filter(None, parts)) for parts in zip([variable_name] * dataset.count, *columns, strict=True)]

    names = join_labels(suffixes)
    undated_names = join_labels([labels for labels in suffixes if labels is not time_labels]) if times else None
    if len(set(names)) < len(names):
        names = [f"{variable_name}_{number}".lstrip("_") for number in dataset.indexes]
    missing = [None] * dataset.count
    return tuple(
        map(VariableBand, names, wavelengths or missing, times or missing, undated_names or missing, strict=True)
    )


def _get_attribute(tags: Mapping[str, str], variable_name: str, attribute: str) -> str:
    key = f"{variable_name}#{attribute}"
    return next((text for name, text in tags.items() if name == key or name.endswith(f"/{key}")), "")


def _decode_times(values: Sequence[str], unit: str, calendar: str) -> list[str] | None:
    """Return ISO 8601 times, or None unless `unit` is a CF time unit of a calendar that xarray can decode."""
    if " since " not in unit:
        return None
    import xarray as xr

    with suppress(ValueError, ImportError, OverflowError), warnings.catch_warnings(action="ignore"):
        encoded = xr.Variable("index", np.array(values, float), {"units": unit, "calendar": calendar or "standard"})
        times = xr.coders.CFDatetimeCoder(use_cftime=False).decode(encoded).values
        return np.datetime_as_string(times + np.timedelta64(500, "ms"), "s").tolist()
    return None


def _find_coordinates(variable: GriddedVariable, pattern: re.Pattern[str]) -> list[str]:
    """Return the names of the variable's dimensions that `pattern` identifies by name or by CF attribute."""
    if array := variable.stored.container.read_zarr_array(variable.stored.name):
        return list(filter(pattern.fullmatch, array.dimension_names))
    names = []
    for key, text in variable.tags.items():
        name, separator, attribute = key.partition("#")
        is_declared = attribute in ("axis", "standard_name", "units") and pattern.fullmatch(text)
        if separator and (is_declared or pattern.fullmatch(PurePosixPath(name).name)):
            names.append(name)
    return list(dict.fromkeys(names))


def _validate_axes(variable: GriddedVariable) -> bool:
    """Return whether the variable is spatial. Raise if GDAL's geotransform contradicts its coordinates.

    GDAL takes the last two dimensions for y and x whatever they are, and accepts unevenly spaced latitudes.
    """
    container, name = variable.stored.container, variable.stored.name
    x_names, y_names = (_find_coordinates(variable, pattern) for pattern in (X_NAME_PATTERN, Y_NAME_PATTERN))
    if not (x_names and y_names):
        return variable.crs is not None and not (x_names or y_names)
    if array := container.read_zarr_array(name):
        is_ordered = array.dimension_names[-2:] == (y_names[0], x_names[0])
    else:
        x, y = (_read_coordinates(container, names[0]) for names in (x_names, y_names))
        first_x = variable.transform.c + variable.transform.a / 2
        is_transposed = np.isclose(first_x, y[[0, -1]], rtol=0).any() and not np.isclose(first_x % 360, x[0] % 360)
        is_ordered = (len(y), len(x)) == variable.shape and not is_transposed
    if not is_ordered:
        raise SourceError(
            f"The last two dimensions of '{name}' in {redact_url(container.href)} "
            f"are not ({y_names[0]}, {x_names[0]}). "
            f"Reorder them, as with xarray's transpose(..., '{y_names[0]}', '{x_names[0]}')."
        )
    return True


def _read_coordinates(container: ArrayContainer, name: str) -> np.ndarray:
    stored = container.read_dataset(f"{NETCDF_TEMPLATE}:{name}", lambda dataset: dataset.read(1).ravel())
    values = stored.astype(float)
    if LONGITUDE_NAME_PATTERN.fullmatch(PurePosixPath(name).name):
        values = np.unwrap(values, period=360)
    evenly_spaced, step = np.linspace(values[0], values[-1], len(values), retstep=True)
    if np.abs(values - evenly_spaced).max() > COORDINATE_TOLERANCE_PIXELS * abs(step) + np.spacing(
        np.abs(stored).max()
    ):
        raise SourceError(
            f"The coordinate '{name}' of {redact_url(container.href)} is not evenly spaced. "
            "Resample it to a regular grid."
        )
    return values
