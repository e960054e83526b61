"""Open Items of single-band assets: validate their files, measure cloud cover, and select the days to composite."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched, chain, groupby

from odc.geo.geom import Geometry, unary_union

from quadrat.core.errors import SourceError
from quadrat.execution.runner import Runner, Workspace
from quadrat.raster.layer import Band
from quadrat.recipe.catalogs import CatalogSettings
from quadrat.sources.catalog.access import AssetAccess, get_connection_count
from quadrat.sources.catalog.bands import AvailableBands
from quadrat.sources.catalog.cloud_cover import CloudCoverScanner, ScannedScene, group_by_day
from quadrat.sources.catalog.composite_bands import COUNT_BAND, plan_composite_bands
from quadrat.sources.catalog.day_selection import select_days, validate_clear_coverage
from quadrat.sources.catalog.item_search import ItemListing
from quadrat.sources.catalog.items import StacItem, convert_to_wgs84
from quadrat.sources.catalog.loaders import validate_loader
from quadrat.sources.catalog.provenance import CatalogProvenance
from quadrat.sources.catalog.scene_reader import AssetHeader, SceneReader
from quadrat.sources.catalog.scenes import (
    CalibratedScene,
    SceneBuilder,
    select_sensor,
    sort_by_priority,
    validate_consistent_scaling,
)
from quadrat.sources.catalog.source import CatalogSource, fit_grid_to_area
from quadrat.sources.masks import CloudMaskRule
from quadrat.storage.prefetch import map_ordered
from quadrat.storage.urls import is_remote


@dataclass
class _RequestRunner:
    """Runs requests concurrently. With `skip_unreadable`, a failing Item is recorded in `failures` and excluded."""

    connection_count: int
    skip_unreadable: bool
    failures: dict[str, str] = field(default_factory=dict)

    def run[Result](self, tasks: Sequence[tuple[str, Callable[[], Result]]]) -> list[tuple[str, Result]]:
        """Run (Item id, function) pairs, and return (Item id, result) pairs."""
        return self._collect_results(self._run_batch(tasks))

    def run_on_workers[Result](
        self, step_name: str, tasks: Sequence[tuple[str, Callable[[], Result]]], runner: Runner
    ) -> list[tuple[str, Result]]:
        """Like `run`, for picklable functions that decode pixels. Each worker makes concurrent requests."""
        batches = list(batched(tasks, math.ceil(len(tasks) / runner.workers), strict=False))
        return self._collect_results(list(chain.from_iterable(runner.map(step_name, self._run_batch, batches))))

    def _run_batch[Result](
        self, tasks: Sequence[tuple[str, Callable[[], Result]]]
    ) -> list[tuple[str, Result | SourceError]]:
        def run_task(task: tuple[str, Callable[[], Result]]) -> tuple[str, Result | SourceError]:
            try:
                return task[0], task[1]()
            except SourceError as error:
                if not self.skip_unreadable:
                    raise
                return task[0], error

        return list(map_ordered(run_task, tasks, self.connection_count))

    def _collect_results[Result](
        self, outcomes: Sequence[tuple[str, Result | SourceError]]
    ) -> list[tuple[str, Result]]:
        for item_id, outcome in outcomes:
            if isinstance(outcome, SourceError):
                self.failures[item_id] = min(str(outcome), self.failures.get(item_id, str(outcome)))
        successful = [
            (item_id, outcome)
            for item_id, outcome in outcomes
            if not isinstance(outcome, SourceError) and item_id not in self.failures
        ]
        if not successful:
            raise SourceError(f"No scene can be read. {min(self.failures.values())}")
        return successful


def open_scenes(
    name: str, settings: CatalogSettings, listing: ItemListing, area: Geometry, workspace: Workspace
) -> CatalogSource:
    store = workspace.store
    validate_loader(settings.loader)
    sensor, items, excluded_reasons = select_sensor(name, listing.items)
    items = sort_by_priority(items)
    available_bands = AvailableBands(name, items, sensor)
    bands = available_bands.select_bands(settings)
    input_bands = available_bands.get_input_band_names(bands, settings.methods)
    access = AssetAccess(settings.credentials, settings.requester_pays)
    reader = SceneReader(
        access,
        settings.loader,
        CloudMaskRule(settings.mask, settings.cloud_buffer),
        settings.resampling,
        settings.shift,
    )
    longitude = convert_to_wgs84(area).representative_point().x
    builder = SceneBuilder(settings, sensor, available_bands, input_bands, longitude, reader, store)
    items, incomplete_reasons = builder.exclude_incomplete(items)
    hrefs = [asset.href for item in items for asset in builder.get_assets(item).values()]
    access_notes = access.validate_hrefs(hrefs)
    requests = _RequestRunner(get_connection_count(hrefs[0]), settings.skip_unreadable)

    calibrated = _calibrate_scenes(items, builder, requests)
    validate_consistent_scaling(calibrated)
    scanner = CloudCoverScanner(area, reader, store)
    tasks = [(item_id, partial(scanner.scan_scene, scene)) for item_id, (scene, _) in calibrated.items()]
    scanned = [scene for _, scene in requests.run_on_workers(f"Measure the cloud in {name}", tasks, workspace.runner)]
    days_by_interval, skipped_reasons = select_days(group_by_day(scanned), settings)
    validate_clear_coverage(name, days_by_interval, scanned, settings, listing.is_user_selected)

    selected_scenes = [scene for days in days_by_interval.values() for day in days for scene in day.scenes]
    headers = _read_band_headers(selected_scenes, reader, requests.connection_count)
    finest = min(headers[-1].values(), key=lambda header: abs(header.grid.transform.determinant))
    provenance = CatalogProvenance(
        name,
        settings,
        sensor,
        calibrated,
        scanned,
        days_by_interval,
        skipped_reasons | excluded_reasons,
        requests.failures,
        incomplete_reasons,
    )
    dates_by_interval = {interval: [day.date for day in days] for interval, days in days_by_interval.items()}
    return CatalogSource(
        name=name,
        native_grid=fit_grid_to_area(finest.grid, area),
        extent=unary_union(
            grid.extent.to_crs(finest.grid.crs, resolution="auto") for grid in {scene.grid for scene in selected_scenes}
        ),
        sensor=sensor,
        finest_header=finest,
        headers_by_band=headers[-1],
        grids_by_band={band: [by_band[band].grid for by_band in headers] for band in input_bands},
        days_by_interval=days_by_interval,
        outputs=plan_composite_bands(bands, input_bands[0], settings.methods, dates_by_interval),
        count_outputs=plan_composite_bands([Band(COUNT_BAND)], input_bands[0], settings.methods, dates_by_interval),
        reader=reader,
        connection_count=requests.connection_count,
        is_remote=is_remote(hrefs[0]),
        store=store,
        notes=(*access_notes, *provenance.generate_notes()),
        details=provenance.build_details(),
    )


def _calibrate_scenes(
    items: Sequence[StacItem], builder: SceneBuilder, requests: _RequestRunner
) -> dict[str, CalibratedScene]:
    assets = {item.id: builder.get_assets(item) for item in items}
    tasks = [
        (item.id, partial(builder.build_file, item, asset)) for item in items for asset in assets[item.id].values()
    ]
    files_by_item = {
        item_id: dict(zip(assets[item_id], (file for _, file in results), strict=True))
        for item_id, results in groupby(requests.run(tasks), key=lambda result: result[0])
    }
    return dict(
        requests.run(
            [
                (item.id, partial(builder.build_scene, item, files_by_item[item.id]))
                for item in items
                if item.id in files_by_item
            ]
        )
    )


def _read_band_headers(
    selected_scenes: Sequence[ScannedScene], reader: SceneReader, connection_count: int
) -> list[dict[str, AssetHeader]]:
    """Return the headers, by band, of the scene that covers most of the area in each CRS.

    The last entry covers most overall, so that the order of the Items does not choose the CRS.
    """

    def get_rank(scanned: ScannedScene) -> tuple[int, str, str]:
        return int((scanned.states > 0).sum()), str(scanned.grid.crs), scanned.scene.id

    largest_by_crs = {str(scanned.grid.crs): scanned for scanned in sorted(selected_scenes, key=get_rank)}
    band_files = [scanned.scene.bands for scanned in sorted(largest_by_crs.values(), key=get_rank)]
    return [
        dict(zip(files, map_ordered(reader.read_header, files.values(), connection_count), strict=True))
        for files in band_files
    ]
