"""One layer as a COG, or every layer's statistics as a table, without a classification."""

import tempfile
from functools import partial

import geopandas as gpd
import pandas as pd

from quadrat.core.errors import RecipeError
from quadrat.execution.cache import retry_on_cache_miss
from quadrat.execution.runner import Runner, ThreadRunner, Workspace
from quadrat.features.dated_bands import select_named_bands
from quadrat.graph.workspace import open_layer_graph
from quadrat.raster.grid import Window, list_intersecting_blocks
from quadrat.raster.layer import CUBE_BANDS, Layer, Pixels, choose_tile_size, create_missing_pixels
from quadrat.raster.stored_cog import RasterSpec, compress_cube, compress_rasters
from quadrat.recipe.band_reference import BandReference
from quadrat.recipe.recipe import Recipe
from quadrat.sampling.export import validate_table_suffix, write_polygon_statistics, write_statistics
from quadrat.sampling.objects.polygons import shrink_outlines
from quadrat.sampling.segmentation.outlines import iterate_segment_polygons
from quadrat.storage.store import LocalStore, open_parent_store
from quadrat.workflows.output_paths import validate_export_path

MAX_TILE_SIZE = 512


@retry_on_cache_miss
def export_layer(recipe: Recipe, name: str, target: str, runner: ThreadRunner) -> list[str]:
    """Write `layer` or `layer.band` on the run's grid, as float32 with named bands. Return the layers' notes."""
    if not target.lower().endswith((".tif", ".tiff")):
        raise RecipeError(f"A layer is written as a GeoTIFF, so {target} should end in .tif.")
    store, file_name = open_parent_store(target)
    name, band = BandReference.parse(name)
    with open_layer_graph(recipe, runner) as graph, tempfile.TemporaryDirectory(prefix="quadrat-") as directory:
        validate_export_path(graph, target)
        if name not in recipe.layer_names:
            # Imported here, since it imports the classifiers, which would double the startup time.
            from quadrat.evaluation.auto import expand_auto_scenarios

            graph = graph.derive_graph(expand_auto_scenarios(graph))
        layer = graph.get_layer(name)
        layer = select_named_bands(layer, band)
        # An export can be far larger than the cache's other entries, so its segments are temporary.
        workspace, spec = Workspace(LocalStore(directory, is_durable=False), runner), _describe_layer(layer)
        if len(layer.bands) > CUBE_BANDS:
            cog = compress_cube(spec, workspace, f"Compute {layer.name}")
        else:
            cog = compress_rasters({file_name: spec}, workspace, f"Compute {layer.name}")[file_name]
        cog.upload(store, file_name)
        return graph.list_notes()


@retry_on_cache_miss
def export_statistics(recipe: Recipe, target: str, runner: Runner) -> list[str]:
    """Write the statistics of every layer for each of the recipe's objects, or else each feature of the reference.

    Return the layers' notes.
    """
    if not (recipe.reference or recipe.objects):
        raise RecipeError("The recipe has no polygons to measure. Add reference: {path: plots.gpkg}.")
    with open_layer_graph(recipe, runner) as graph:
        validate_export_path(graph, target)
        validate_table_suffix(target)
        get_layer = graph.get_sampled_layer if recipe.objects else graph.get_native_layer
        layers = [get_layer(name) for name in graph.list_raster_names()]
        arguments = layers, graph.get_masks(layers), recipe.statistics, target, graph.workspace
        if recipe.unit == "segment":
            segments = pd.concat(iterate_segment_polygons(graph.get_segments()), ignore_index=True)
            write_statistics(segments, segments.geometry, *arguments)
        elif recipe.objects:
            objects = graph.polygon_objects
            features = gpd.GeoDataFrame(objects.attributes, geometry=objects.outlines)
            write_statistics(
                features, shrink_outlines(objects.outlines, objects.buffer_metres), *arguments, objects.weighting
            )
        elif recipe.reference:
            write_polygon_statistics(recipe.reference, *arguments)
        return graph.list_notes()


def _describe_layer(layer: Layer) -> RasterSpec:
    tile_size = min(choose_tile_size([layer.request_all_bands()]), MAX_TILE_SIZE)
    windows = [part for tile in layer.list_tiles(tile_size) if not (part := _trim_to_footprint(layer, tile)).is_empty]
    return RasterSpec(layer.key, layer.grid, layer.bands, windows, partial(_read_in_tiles, layer, tile_size))


def _trim_to_footprint(layer: Layer, window: Window) -> Window:
    if layer.footprint is None:
        return window
    overlap = layer.footprint & window.box
    return window.intersect(Window.from_bounds(overlap.bounds)) if overlap.area else window._replace(height=0)


def _read_in_tiles(layer: Layer, tile_size: int, window: Window) -> Pixels:
    pixels = create_missing_pixels(len(layer.bands), window)
    for tile in list_intersecting_blocks(window, tile_size, layer.grid):
        if not (part := _trim_to_footprint(layer, tile.intersect(window))).is_empty:
            pixels[:, *part.get_slices_in(window)] = layer.read(part)
    return pixels
