"""Python objects in a recipe. A GeoDataFrame becomes a private file, and an estimator a digest that stands for it."""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import geopandas as gpd

from quadrat.core.errors import ReferenceDataError
from quadrat.core.limits import MAX_RECIPE_DEPTH
from quadrat.estimators.scikit_learn.templates import EstimatorTemplate
from quadrat.estimators.scikit_learn.trust import trust_types
from quadrat.execution.keys import compute_digest
from quadrat.graph.cache import STEP_DIRECTORY_PREFIX, open_cache
from quadrat.recipe.classifiers import ESTIMATOR_OBJECT
from quadrat.recipe.recipe import Recipe
from quadrat.sampling.reference.columns import find_matching_column
from quadrat.sampling.reference.plots import ID_COLUMNS

FRAME_DIRECTORY = f"{STEP_DIRECTORY_PREFIX}-inputs/frames"
"""In the cache, where `quadrat clean` trims it."""
FRAME_KEYS = ("reference", "validation.reference", "objects")
"""The settings for which a GeoDataFrame stands for `path`."""


@contextmanager
def open_python_recipe(load: Callable[..., Recipe], trust: Any, **arguments: Any) -> Iterator[Recipe]:
    """Yield `load(**arguments)`, with the objects in `arguments` replaced, and the types in `trust` trusted."""
    changes = dict(arguments.get("changes") or {})
    changes |= {key: value for key in ("reference", "classifiers") if (value := arguments.pop(key, None)) is not None}
    for key in FRAME_KEYS:
        if isinstance(frame := changes.get(key), gpd.GeoDataFrame):
            # The file's CRS does not apply to its replacement.
            changes |= {f"{key}.path": changes.pop(key), **({f"{key}.crs": None} if frame.crs else {})}
    arguments |= {"changes": changes}
    with trust_types(trust):
        converter = _ObjectConverter()
        recipe = load(**converter.convert(arguments))
        converter.validate_estimators(recipe)
        if converter.frames:
            # The cache's location is known only from a loaded recipe.
            directory = open_cache(recipe).get_child(FRAME_DIRECTORY)
            for name, content in converter.frames.values():
                directory.write(name, content)
            converter.frame_directory = directory.uri
            recipe = load(**converter.convert(arguments))
        yield recipe


class _ObjectConverter:
    """Converts each object once, by its `id`."""

    def __init__(self) -> None:
        self.frame_directory = ""
        self.frames: dict[int, tuple[str, bytes]] = {}
        self._templates: dict[int, EstimatorTemplate] = {}
        self._containers: dict[int, Any] = {}

    def convert(self, arguments: dict[str, Any]) -> dict[str, Any]:
        self._containers = {}
        return self._convert_value(arguments, 0)

    def validate_estimators(self, recipe: Recipe) -> None:
        templates = {template.digest: template for template in self._templates.values()}
        for settings in (*recipe.classifiers, *(selection.classifier for selection in recipe.selection.values())):
            if settings and (template := templates.get(settings.params.get("digest", ""))):
                from quadrat.estimators.scikit_learn.admission import validate_estimator_use

                needs_weights = settings.class_weights != "none"
                validate_estimator_use(template, is_regression=bool(recipe.target), needs_weights=needs_weights)

    def _convert_value(self, value: Any, depth: int) -> Any:
        if isinstance(value, gpd.GeoDataFrame | gpd.GeoSeries):
            if id(value) not in self.frames:
                content = _serialize_frame(value)
                self.frames[id(value)] = f"{compute_digest(content)}/GeoDataFrame.parquet", content
            return f"{self.frame_directory}/{self.frames[id(value)][0]}"
        if hasattr(value, "fit"):
            return self._describe_estimator(value)
        # `load_recipe` refuses deeper nesting, and the expansion of shared containers.
        if depth > MAX_RECIPE_DEPTH + 1 or not isinstance(value, Mapping | list | tuple):
            return value
        if id(value) not in self._containers:
            self._containers[id(value)] = value
            self._containers[id(value)] = self._convert_container(value, depth + 1)
        return self._containers[id(value)]

    def _convert_container(self, container: Mapping[Any, Any] | list[Any] | tuple[Any, ...], depth: int) -> Any:
        if not isinstance(container, Mapping):
            items = [self._convert_value(item, depth) for item in container]
            return tuple(items) if isinstance(container, tuple) else items
        values = {key: self._convert_value(value, depth) for key, value in container.items()}
        return values.pop("estimator") | values if hasattr(container.get("estimator"), "fit") else values

    def _describe_estimator(self, estimator: Any) -> dict[str, Any]:
        from quadrat.estimators.scikit_learn.admission import admit_estimator, get_default_title

        if id(estimator) not in self._templates:
            self._templates[id(estimator)] = admit_estimator(estimator)
        template = self._templates[id(estimator)]
        params = {"description": template.description, "digest": template.digest}
        return {"name": ESTIMATOR_OBJECT, "title": get_default_title(estimator), "params": params}


def _serialize_frame(frame: gpd.GeoDataFrame | gpd.GeoSeries) -> bytes:
    """Return GeoParquet. The index names the rows, unless a column does."""
    if isinstance(frame, gpd.GeoDataFrame) and frame.active_geometry_name is None:
        raise ReferenceDataError("The GeoDataFrame has no active geometry column. Choose one with set_geometry.")
    frame = gpd.GeoDataFrame(geometry=frame) if isinstance(frame, gpd.GeoSeries) else frame
    index, geometry = frame.index, frame.geometry
    table = frame.drop(columns=frame.select_dtypes("geometry").columns).rename(columns=str).reset_index(drop=True)
    if not table.columns.is_unique:
        raise ReferenceDataError("The GeoDataFrame has several columns of one name. Rename or drop them.")
    for level, name in enumerate(index.names):
        if name is not None and str(name) not in table:
            table[str(name)] = index.get_level_values(level)
    has_ids = any(find_matching_column(table.columns, name) for name in ID_COLUMNS)
    if not has_ids and index.nlevels == 1 and index.is_unique:
        table[ID_COLUMNS[0]] = index
    # Arrow refuses a column of mixed types.
    table = table.astype({name: "string" for name in table.columns if table[name].dtype == object})
    content = io.BytesIO()
    gpd.GeoDataFrame(table, geometry=geometry.reset_index(drop=True).rename("geometry")).to_parquet(content)
    return content.getvalue()
