"""Validation of an export's target path. An export overwrites the file, which must hold no other user data."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path, PurePosixPath

from quadrat.core.errors import RecipeError, ReferenceDataError, SourceError, StoreError
from quadrat.core.formatting import format_list
from quadrat.graph.layers import LayerGraph
from quadrat.recipe.catalogs import CatalogSettings
from quadrat.recipe.rasters import FileSettings
from quadrat.recipe.recipe import Recipe
from quadrat.runs.reader import is_run_directory
from quadrat.sampling.reference.fetch import expand_paths, open_local_copy
from quadrat.sources.catalog.item_search import search_catalog
from quadrat.sources.catalog.providers import PROVIDERS
from quadrat.sources.files.deliveries import find_delivery
from quadrat.sources.files.header import read_headers
from quadrat.sources.files.paths import find_files, is_point_cloud
from quadrat.storage.store import open_parent_store, open_store
from quadrat.storage.urls import is_http_url, is_url

MAX_RUN_DEPTH = 3
"""A run's deepest files are in `scenarios/<name>/`."""


def validate_export_path(graph: LayerGraph, target: str) -> None:
    """Raise if `target` is an input of the recipe, a GeoPackage with other layers, or inside a published run."""
    store, name = open_parent_store(target)
    href = store.get_href(name)
    _validate_outside_runs(href)
    _validate_outside_input_patterns(graph.recipe, href)
    if not store.exists(name):
        return
    for role, location in _iterate_inputs(graph):
        if _is_same_file(href, location):
            raise RecipeError(f"{target} is {role}, and would be replaced. Write to another file.")
    if href.lower().endswith(".gpkg") and (other_layers := sorted(_list_geopackage_layers(href) - {Path(name).stem})):
        raise RecipeError(
            f"{target} has other layers ({format_list(other_layers)}), which would be lost. Write to a new file."
        )


def _validate_outside_runs(href: str) -> None:
    directory = _normalize_location(href)
    for _ in range(MAX_RUN_DEPTH):
        directory = os.path.dirname(directory)
        if directory.rstrip("/") == "s3:":
            return
        # Credentials may be limited to the target's directory.
        with suppress(StoreError):
            if is_run_directory(open_store(directory)):
                raise RecipeError(
                    f"{href} is inside the published run {directory}, which never changes. Write elsewhere."
                )


def _validate_outside_input_patterns(recipe: Recipe, href: str) -> None:
    """Raise if `href` matches an input's glob or directory, since the next run would read even a new file."""
    target = _normalize_location(href)

    def is_glob_match(pattern: str) -> bool:
        return pattern != target and PurePosixPath(target).full_match(pattern)

    for name, settings in recipe.sources.items() if href.lower().endswith((".tif", ".tiff")) else ():
        for path in map(_normalize_location, list_source_paths(settings) if isinstance(settings, FileSettings) else ()):
            if is_glob_match(path) or path == os.path.dirname(target):
                raise RecipeError(f"{href} would be among the files of the source '{name}' ({path}). Write elsewhere.")
    for reference in filter(None, (recipe.reference, recipe.validation.reference)):
        for pattern in filter(is_glob_match, map(_normalize_location, reference.paths)):
            raise RecipeError(f"{href} would be among the files of the reference ({pattern}). Write elsewhere.")


def _iterate_inputs(graph: LayerGraph) -> Iterator[tuple[str, str]]:
    """Yield the role and location of each file that the recipe reads."""
    recipe = graph.recipe
    if isinstance(recipe.area, str):
        yield "the area", recipe.area.partition("|layername=")[0]
    objects = recipe.objects.build_file_settings(None) if recipe.objects and recipe.objects.path else None
    for role, plots in (
        ("the reference", recipe.reference),
        ("the validation data", recipe.validation.reference),
        ("the objects", objects),
    ):
        if plots:
            with suppress(ReferenceDataError):
                yield from ((role, file) for file in expand_paths(plots.paths))
            if plots.join:
                yield f"the joined table of {role}", plots.join.path
            yield from ((f"a review of {role}", file) for file in plots.review)
    for name, settings in recipe.sources.items():
        if isinstance(settings.wavelengths, str):
            yield f"the wavelengths of '{name}'", settings.wavelengths
        # A source that cannot be opened raises its error later, if the export needs it.
        with suppress(SourceError):
            files = (
                _iterate_assets(name, settings, graph)
                if isinstance(settings, CatalogSettings)
                else _iterate_files(settings)
            )
            yield from ((f"a file of the source '{name}'", file) for file in files)


def list_source_paths(settings: FileSettings) -> list[str]:
    return [
        *(settings.path.values() if isinstance(settings.path, dict) else settings.path),
        *(settings.cloud_mask or ()),
    ]


def _iterate_files(settings: FileSettings) -> Iterator[str]:
    yield from list_source_paths(settings)
    yield from (hrefs := find_files(list_source_paths(settings)))
    for header in read_headers([href for href in hrefs if not is_point_cloud(href)]):
        yield from header.source_hrefs
        if (delivery := find_delivery(header, settings.sensor)) and delivery.mask_file:
            yield delivery.mask_file[0]


def _iterate_assets(name: str, settings: CatalogSettings, graph: LayerGraph) -> Iterator[str]:
    if settings.catalog not in PROVIDERS:
        for item in search_catalog(name, settings, graph.area if is_http_url(settings.catalog) else None).items:
            yield from (asset.href for asset in item.assets.values())


def _normalize_location(location: str) -> str:
    return location.rstrip("/") if is_url(location) else os.path.realpath(location)


def _is_same_file(href: str, other: str) -> bool:
    return os.path.samefile(href, other) if os.path.exists(href) and os.path.exists(other) else href == other


def _list_geopackage_layers(href: str) -> set[str]:
    """Return the tables in `gpkg_contents`, which also lists rasters and attribute tables."""
    try:
        with open_local_copy(href) as file, closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
            return {name for (name,) in database.execute("SELECT table_name FROM gpkg_contents")}
    except sqlite3.Error as error:
        raise RecipeError(f"Cannot list the layers of {href} ({error}). Delete it, or write to a new file.") from None
