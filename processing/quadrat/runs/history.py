"""The runs of one recipe name: listing, publication, the legend and `latest.json`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pystac
import shapely
from odc.geo.geobox import GeoBox

from quadrat.core.errors import StoreError
from quadrat.execution.runner import Runner
from quadrat.raster.longitudes import compute_geojson_outline
from quadrat.recipe.dates import Period
from quadrat.runs import layout
from quadrat.runs.documents import LatestPointer, StoredLegend
from quadrat.runs.migrations import Document, migrate_document
from quadrat.runs.reader import (
    DamagedRunError,
    RunReader,
    list_linked_directories,
    list_run_ids,
    read_typed_document,
)
from quadrat.runs.writer import RunWriter, serialize_document
from quadrat.storage.prefetch import map_ordered
from quadrat.storage.stac import CATALOG, add_item
from quadrat.storage.store import Store, open_parent_store

MAX_CONCURRENT_UPLOADS = 8
MIN_COVERAGE = 0.9
"""The fraction of one footprint that another must cover to count as a map of the same area."""


@dataclass(frozen=True)
class RunHistory:
    output: Store
    """A public or a private output. Each has its own STAC catalogue."""
    name: str
    private_output: str | None = None
    """Where the complete runs are, if known."""

    @property
    def directory(self) -> Store:
        return self.output.get_child(self.name)

    def get_run(self, run_id: str) -> RunReader:
        return RunReader(self.directory.get_child(run_id), self.private_output)

    def has_run(self, run_id: str) -> bool:
        return self.directory.exists(f"{run_id}/{layout.ITEM}")

    def list_runs(self) -> list[RunReader]:
        """Return the runs in order of publication, without those whose directory was deleted."""

        def read_run(run_id: str) -> RunReader | None:
            return run if self.has_run(run_id) and (run := self.get_run(run_id)).item else None

        return list(filter(None, map_ordered(read_run, list_run_ids(self.directory))))

    def find_complete_run(self, key: str) -> RunReader | None:
        """Return the run whose id ends with `key`, if both its public and its private directory exist."""
        run_ids = (run_id for run_id in list_run_ids(self.directory) if run_id.endswith(key) and self.has_run(run_id))
        return next((run for run in map(self.get_run, run_ids) if run.is_complete), None)

    def upload_run(self, staging: RunWriter, item: Document, runner: Runner) -> None:
        """Upload the files in `staging`, then `item`, then the links to it, so that readers never see a partial run."""
        target = self.directory.get_child(item["id"])
        names = [name for name in staging.store.list_names() if name != layout.ITEM]
        for name, cog in staging.cogs.items():
            if cog.needs_multipart_upload(target):
                cog.upload_in_parts(target, name, runner)
                names.remove(name)
        list(map_ordered(lambda name: staging.upload_file(name, target), names, MAX_CONCURRENT_UPLOADS))
        self._link_run(item)

    def repair_links(self, run_id: str) -> None:
        """Add the links to a stored run that an interrupted publication left out."""
        if self.has_run(run_id):
            self._link_run(self.directory.read_json(f"{run_id}/{layout.ITEM}"))

    def _link_run(self, item: Document) -> None:
        """Write `item`, and any link to it that the collection or the catalogue lacks."""
        description = f"Land-cover maps and their accuracy, from the recipe {self.name}."
        path = f"{self.name}/{item['id']}/{layout.ITEM}"
        add_item(self.output, self.name, pystac.Item.from_dict(item, migrate=False), path, description)

    def read_legend(self) -> StoredLegend:
        if not self.directory.exists(layout.LEGEND):
            return StoredLegend()
        return read_typed_document(self.directory, layout.LEGEND, StoredLegend)

    def update_legend(self, update: Callable[[StoredLegend], StoredLegend]) -> StoredLegend:
        """Replace the legend by `update(legend)` with a conditional write, and return the result."""
        href = self.directory.get_href(layout.LEGEND)

        def update_document(document: Any) -> Document:
            legend = StoredLegend.model_validate(migrate_document(layout.LEGEND, document or {}, href))
            return serialize_document(layout.LEGEND, update(legend))

        return StoredLegend.model_validate(self.directory.update_json(layout.LEGEND, update_document))

    def read_latest(self) -> LatestPointer | None:
        """Return None if `latest.json` is missing or damaged, in which case the next run replaces it."""
        try:
            return read_typed_document(self.directory, layout.LATEST, LatestPointer)
        except DamagedRunError:
            return None

    def write_latest(self, pointer: LatestPointer) -> None:
        if self.read_latest() != pointer:
            self.directory.write_json(layout.LATEST, serialize_document(layout.LATEST, pointer))

    def advance_latest(self, run: RunReader, period: Period | None, *, may_shrink: bool = False) -> str:
        """Point `latest.json` at `run` as the map for `period`, unless it is a trial or a backfill.

        With `may_shrink`, a map of part of the area counts too. Returns a sentence on what happened, or an empty
        string if the file named `run` already or did not exist.
        """
        if not run.has_map:
            return f"This run has no map, so {layout.LATEST} is unchanged."
        pointer = LatestPointer(
            run_id=run.id,
            period=str(period) if period else None,
            map_path=f"{run.id}/{layout.CLASS_MAP}",
            accuracy_path=f"{run.id}/{layout.ACCURACY}",
            report_path=f"{run.id}/{layout.REPORT}",
        )
        # The second read keeps a pointer that a concurrent first run has just written.
        if not self.read_latest() and self.directory.exists(layout.LATEST) and not self.read_latest():
            self.directory.delete(layout.LATEST)
        message = ""

        def update_document(document: Any) -> Any:
            nonlocal message
            current = document and LatestPointer.model_validate(document)
            if not (current and current.map_path and self.has_run(current.run_id)):
                return serialize_document(layout.LATEST, pointer)
            if current.run_id == run.id:
                return document
            if reason := self._get_retention_reason(current, run, period, may_shrink):
                message = f"{layout.LATEST} still names {current.run_id}, {reason}"
                return document
            message = f"{layout.LATEST} moved from {current.run_id} to {run.id}."
            return serialize_document(layout.LATEST, pointer)

        self.directory.update_json(layout.LATEST, update_document)
        return message

    def _get_retention_reason(
        self, current: LatestPointer, run: RunReader, period: Period | None, may_shrink: bool
    ) -> str | None:
        if period and current.period and Period.parse(current.period).end > period.end:
            return "whose period ends later."
        footprint = self.get_run(current.run_id).footprint
        coverage = compute_coverage(footprint, run.footprint)
        if coverage < MIN_COVERAGE and compute_coverage(run.footprint, footprint) > 0.5 and not may_shrink:
            return (
                f"because this map covers only {coverage:.0%} of its area. "
                f"To publish the smaller area, delete {layout.LATEST} and run again."
            )
        return None


def compute_footprint(grid: GeoBox) -> shapely.Geometry:
    """Return the outline of `grid` in EPSG:4326, with 8 segments on its longer side so that it follows the curve."""
    step = max(grid.boundingbox.span_x, grid.boundingbox.span_y) / 8
    return shapely.orient_polygons(compute_geojson_outline(grid.extent, step))


def compute_coverage(footprint: shapely.Geometry, cover: shapely.Geometry) -> float:
    """Return the fraction of `footprint` that lies inside `cover`."""
    return footprint.intersection(cover).area / footprint.area


def get_history(run: RunReader) -> RunHistory:
    """Return the history that `run` was opened in."""
    return RunHistory(*open_parent_store(open_parent_store(run.uri)[0].uri), run.private_output)


def open_histories(location: Store, private_output: str | None = None) -> list[RunHistory]:
    """Return the history of each name in an output, or of the one name whose directory `location` is."""
    if location.exists(CATALOG):
        names = list_linked_directories(location, CATALOG, "child")
        return [RunHistory(location, name, private_output) for name in names]
    if not location.exists(layout.COLLECTION):
        raise StoreError(f"Nothing is published in {location.uri}. Give a recipe that has run, or its output.")
    return [RunHistory(*open_parent_store(location.uri), private_output)]
