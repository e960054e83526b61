"""Validation of a prediction's inputs against those that trained its models. No pixel is read."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from quadrat.core.errors import RecipeError
from quadrat.core.formatting import format_list, format_number
from quadrat.execution.runner import create_temporary_workspace
from quadrat.graph.extent import format_pixel_size
from quadrat.inference.bundle import validate_input_columns
from quadrat.inference.prediction_graph import PredictionGraph
from quadrat.inference.resolution import has_same_pixel_size
from quadrat.preflight.dry_run import DryRunGraph, infer_layer_schemas
from quadrat.preflight.error_collector import ErrorCollector
from quadrat.preflight.io_checks import check_outputs
from quadrat.preflight.objects import count_polygons_on_grid
from quadrat.raster.grid_serialization import deserialize_grid
from quadrat.raster.layer import Layer
from quadrat.runs import layout

MAX_WAVELENGTH_DIFFERENCE_NANOMETRES = 10


def validate_prediction(graph: PredictionGraph) -> None:
    """Raise if an output is not writable, or the sources lack a band or have other pixels than the models need."""
    errors = ErrorCollector()
    check_outputs(graph, errors)
    errors.raise_errors()
    if not (graph.recipe.unit_settings.maps_full_grid or graph.recipe.objects):
        raise RecipeError(
            f"The models of the run {graph.run.id} classify polygons. Give a layer of them: objects.path=parcels.gpkg."
        )
    if names := graph.list_sources_outside_area():
        raise RecipeError(
            f"The files of {format_list(names)} do not intersect the area to map. Give files that do, with "
            f"sources.{names[0]}.path, or another area. area=null maps the extent of the first source."
        )
    if graph.has_unlabeled_polygons:
        count_polygons_on_grid(graph)
    trained_layers = graph.run.read_document(layout.PROVENANCE)["layers"]
    _validate_pixel_sizes(graph, trained_layers)
    with create_temporary_workspace() as scratch:
        dry_run = DryRunGraph(graph, scratch)
        layers = infer_layer_schemas(dry_run, errors)
        errors.raise_errors()
        unverifiable = set(filter(dry_run.has_data_dependent_bands, graph.recipe.layer_names))
        validate_input_columns(layers.values(), graph.recipe, graph.run, skipped_layers=unverifiable)
    for name in graph.recipe.sources.keys() & layers.keys() & trained_layers.keys():
        _validate_numbered_bands(layers[name], trained_layers[name]["bands"], trained_layers[name]["wavelengths"])


def _validate_pixel_sizes(graph: PredictionGraph, trained_layers: Mapping[str, Any]) -> None:
    """Compare the grid, and each source's native grid unless a new `grid.resolution` asks for resampling."""
    run, recipe = graph.run, graph.recipe
    # Polygons are measured on the native grids, whatever the run's grid is.
    is_zonal = recipe.unit_settings.classifies_polygons
    is_resampled = not is_zonal and recipe.grid.resolution not in (None, run.recipe.grid.resolution)
    pairs = [("the grid", run.grid, graph.grid)] + [
        (f"the source '{name}'", deserialize_grid(stored_grid), graph.get_source(name).native_grid)
        for name in ([] if is_resampled else recipe.sources)
        if name in trained_layers and not graph.is_point_cloud(name)
        if (stored_grid := trained_layers[name].get("grid" if is_zonal else "native_grid"))
    ]
    for subject, trained_grid, grid in pairs:
        if not has_same_pixel_size(trained_grid, grid):
            can_resample = not (is_zonal or run.recipe.grid.resolution)
            hint = f"resample with grid.resolution={abs(run.grid.transform.a):g}, " if can_resample else ""
            raise RecipeError(
                f"The pixel size of {subject} is {format_pixel_size(grid)}, but the models of the run {run.id} were "
                f"trained on {format_pixel_size(trained_grid)}. Give imagery of that resolution, {hint}or train again."
            )


def _validate_numbered_bands(layer: Layer, names: Sequence[str], wavelengths: Sequence[float | None]) -> None:
    """Names such as b1 match in any file, so compare the wavelengths or, without those, the band count."""
    if not all(re.fullmatch(r"b\d+", name) for name in names):
        return
    current = {band.name: band.wavelength for band in layer.bands}
    pairs = [
        (name, old, new) for name, old in zip(names, wavelengths, strict=True) if old and (new := current.get(name))
    ]
    for name, trained_wavelength, wavelength in pairs:
        if not math.isclose(trained_wavelength, wavelength, abs_tol=MAX_WAVELENGTH_DIFFERENCE_NANOMETRES):
            raise RecipeError(
                f"{layer.name}.{name} is at {format_number(wavelength, 4)} nm, but the models were trained with it at "
                f"{format_number(trained_wavelength, 4)} nm. Give imagery of the same sensor, or train again."
            )
    if not pairs and len(current) != len(names):
        raise RecipeError(
            f"'{layer.name}' has {len(current)} unnamed bands, but the models were trained on {len(names)}. Name the "
            f"matching bands with sources.{layer.name}.band_names, and select them with sources.{layer.name}.bands."
        )
