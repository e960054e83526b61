"""Publication of a staged run: the complete run in `private_output`, then its public copy in `output`."""

import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyogrio

from quadrat.execution.runner import Runner, ThreadRunner
from quadrat.recipe.dates import Period
from quadrat.recipe.recipe import Recipe
from quadrat.report.page import render_history_page, write_report
from quadrat.report.raster_previews import RasterPreviews
from quadrat.runs import layout
from quadrat.runs.history import RunHistory
from quadrat.runs.locations import register_private_output, resolve_private_output
from quadrat.runs.migrations import Document
from quadrat.runs.public_copy import filter_assets, write_public_copy
from quadrat.runs.reader import RunReader
from quadrat.runs.writer import RunWriter
from quadrat.storage.store import Store, open_store


class Publisher(NamedTuple):
    public: RunHistory
    """Decides which runs exist. A run that is only in `private` is an interrupted publication."""
    private: RunHistory
    public_categories: Collection[str]

    def publish_run(
        self, staging: RunWriter, previews: RasterPreviews, item: Document, plot_ids: Iterable[str], runner: Runner
    ) -> None:
        with self._stage_public_copy(staging, plot_ids, previews) as public_staging:
            self._upload_private_run(staging, item, runner)
            self.public.upload_run(public_staging, filter_assets(item, self.public_categories), runner)

    def update_links(self, run_id: str, period: Period | None, *, may_shrink: bool) -> str:
        """Repair the catalogues' links to a run and advance `latest.json`. Return what happened to that file."""
        self.repair_links(run_id)
        self._write_history_pages()
        message = self.public.advance_latest(self.public.get_run(run_id), period, may_shrink=may_shrink)
        self.mirror_latest()
        return message

    def repair_links(self, run_id: str) -> None:
        for history in (self.private, self.public):
            history.repair_links(run_id)

    def mirror_latest(self) -> None:
        if (pointer := self.public.read_latest()) and self.private.has_run(pointer.run_id):
            self.private.write_latest(pointer)

    def privatize_run(self, run: RunReader) -> bool:
        """Move a published run's private files to the private output. Return False if it has none in public."""
        private_names = [
            name for name in run.directory.list_names() if not layout.is_public(name, self.public_categories)
        ]
        if not private_names:
            return False
        with tempfile.TemporaryDirectory(prefix="quadrat-") as directory:
            staging = RunWriter(Path(directory))
            for name in run.store.list_names():
                run.store.download(name, staging.get_path(name))
            complete, runner = RunReader(staging.store), ThreadRunner()
            with self._stage_public_copy(staging, _read_plot_ids(complete)) as public_staging:
                # Nothing is removed before the complete run is safe, so an interrupted call can be repeated.
                if not self.private.has_run(run.id):
                    self._upload_private_run(staging, staging.store.read_json(layout.ITEM), runner)
                self.public.upload_run(public_staging, filter_assets(complete.item, self.public_categories), runner)
        for name in private_names:
            run.directory.delete(name)
        return True

    def _write_history_pages(self) -> None:
        page = render_history_page(self.public.name)
        for directory in (self.private.directory, self.public.directory):
            if not (directory.exists(layout.HISTORY_PAGE) and directory.read(layout.HISTORY_PAGE) == page):
                directory.write(layout.HISTORY_PAGE, page)

    def _upload_private_run(self, staging: RunWriter, item: Document, runner: Runner) -> None:
        self.private.upload_run(staging, item, runner)
        self.private.update_legend(lambda _: self.public.read_legend())

    @contextmanager
    def _stage_public_copy(
        self, staging: RunWriter, plot_ids: Iterable[str], previews: RasterPreviews | None = None
    ) -> Iterator[RunWriter]:
        with tempfile.TemporaryDirectory(prefix="quadrat-") as directory:
            writer = RunWriter(Path(directory))
            write_public_copy(RunReader(staging.store), writer, plot_ids, self.public_categories)
            writer.cogs |= {name: cog for name, cog in staging.cogs.items() if writer.store.exists(name)}
            write_report(writer.directory, previews)
            yield writer


def open_publisher(recipe: Recipe) -> Publisher:
    output = open_store(recipe.output)
    private_output = resolve_private_output(output, recipe.private_output, recipe.cache)
    return create_publisher(output, private_output, recipe.name, recipe.publish)


def create_publisher(output: Store, private_output: Store, name: str, public_categories: Collection[str]) -> Publisher:
    register_private_output(output, private_output)
    return Publisher(RunHistory(output, name, private_output.uri), RunHistory(private_output, name), public_categories)


def _read_plot_ids(run: RunReader) -> Iterator[str]:
    yield from (plot["id"] for plot in run.accuracy["left_out"])
    for name in filter(run.exists, (layout.REVIEW, layout.POLYGONS, layout.PLOT_OUTLINES)):
        table = pyogrio.read_dataframe(run.get_href(name), columns=["id"], read_geometry=False)
        yield from map(str, table.get("id", ()))
