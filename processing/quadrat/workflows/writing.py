"""Serialisation of a run's outputs: rasters into the store, and everything else into a local staging directory."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from quadrat.change.files import describe_change_rasters, write_change_tables
from quadrat.change.snapshot import describe_snapshot_rasters
from quadrat.execution.runner import Runner, Workspace
from quadrat.inference.patch_polygons import iterate_patch_polygons
from quadrat.inference.rasters import OutputRaster, describe_map_rasters, write_rasters
from quadrat.inference.stored_models import write_models
from quadrat.raster.blocks import clear_block_cache
from quadrat.recipe.mapping import MapSettings
from quadrat.report.illustrations import write_imagery
from quadrat.report.page import write_report
from quadrat.report.preview import write_preview, write_value_preview
from quadrat.report.ramp import get_ramp_range
from quadrat.report.raster_previews import (
    RasterPreviews,
    create_raster_preview,
    create_stored_preview,
    list_previewed_rasters,
    render_stored_thumbnail,
)
from quadrat.runs import layout
from quadrat.runs.writer import RunWriter
from quadrat.sampling.geopackage import write_geopackage
from quadrat.workflows.outputs import RunOutputs


def write_outputs(writer: RunWriter, outputs: RunOutputs, workspace: Workspace) -> RasterPreviews:
    """Write `outputs` and their report. Return the report's previews, which the public report shows too."""
    writer.write_recipe(outputs.recipe)
    for name, document in outputs.documents.items():
        writer.write_document(name, document)
    if outputs.review is not None:
        write_geopackage(outputs.review, writer.get_path(layout.REVIEW))
    if outputs.imagery:
        write_imagery(writer.get_path(layout.IMAGERY), outputs.imagery)
    clear_block_cache()
    previews: RasterPreviews = {}
    if outputs.recipe.map:
        outputs.maps[0].bundle.save(writer)
        _write_maps(writer, outputs, outputs.recipe.map, workspace)
        previews = _write_previews(writer, outputs, workspace.runner)
    else:
        write_models(writer, outputs.fitted_states)
    # The report is built from the files above, so it comes last.
    write_report(writer.directory, previews)
    return previews


def _write_maps(writer: RunWriter, outputs: RunOutputs, settings: MapSettings, workspace: Workspace) -> None:
    results = {
        layout.get_map_prefix(index, result.bundle.scenario): result for index, result in enumerate(outputs.maps)
    }
    rasters: dict[str, OutputRaster] = {}
    for prefix, result in results.items():
        map_rasters = describe_map_rasters(result.tiles, outputs.legend, settings, outputs.target_name)
        rasters |= {prefix + name: raster for name, raster in map_rasters.items()}
    if outputs.record and outputs.record.snapshot:
        rasters |= describe_snapshot_rasters(outputs.record.snapshot)
    if outputs.record and outputs.record.change:
        rasters |= describe_change_rasters(outputs.record.change)
        write_change_tables(writer, outputs.record.change)
    write_rasters(writer, rasters, workspace)
    for prefix, result in results.items():
        for batch in result.polygons.iterate_batches() if result.polygons else ():
            write_geopackage(batch, writer.get_path(prefix + layout.POLYGONS))
        for batch in iterate_patch_polygons(result.tiles, outputs.legend, workspace.runner) if settings.patches else ():
            write_geopackage(batch, writer.get_path(prefix + layout.PATCHES))


def _write_previews(writer: RunWriter, outputs: RunOutputs, runner: Runner) -> RasterPreviews:
    """Write preview.png, and return the previews of the report."""
    write_thumbnail = partial(write_preview, legend=outputs.legend)
    if outputs.target_name:
        value_range = get_ramp_range(outputs.maps[0].value_statistics)
        write_thumbnail = partial(write_value_preview, target_name=outputs.target_name, value_range=value_range)
    jobs: dict[str, Callable[[], Any]] = {
        layout.PREVIEW: partial(render_stored_thumbnail, writer.cogs[layout.CLASS_MAP], write_thumbnail)
    }
    previews, maps = {}, cast("dict[str, Any]", outputs.documents[layout.MAPS])["maps"]
    for name, size_fraction in list_previewed_rasters(writer.directory, maps).items():
        if name in writer.cogs:
            jobs[name] = partial(create_stored_preview, writer.cogs[name], name, size_fraction)
        else:
            previews[name] = create_raster_preview(writer.get_path(name), name, size_fraction)
    results = dict(zip(jobs, runner.map("Draw previews", operator.call, list(jobs.values())), strict=True))
    writer.store.write(layout.PREVIEW, results.pop(layout.PREVIEW))
    return previews | results
