"""Settings of the reference data and of zonal statistics."""

import os
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from quadrat.core.formatting import format_list, format_suggestion
from quadrat.recipe.base import Keyword, Location, OneOrMany, Settings, normalize_keyword
from quadrat.recipe.extent import Crs
from quadrat.storage.redaction import redact_url

FILE_NAME_COLUMN = "file_name"
RASTER_VALUE_COLUMN = "value"
RASTER_SUFFIXES = (".tif", ".tiff", ".img", ".asc", ".jp2", ".png", ".hdr", ".bsq", ".bil", ".rst", ".sdat")
BASIC_STATISTICS = ("min", "mean", "median", "max", "std", "sum", "count", "clear_share", "shares")
DEFAULT_STATISTICS = ("min", "mean", "median", "max", "std")
STATISTIC_ALIASES = {
    "average": "mean",
    "avg": "mean",
    "sd": "std",
    "stdev": "std",
    "stddev": "std",
    "standard_deviation": "std",
    "minimum": "min",
    "maximum": "max",
    "class_shares": "shares",
}


def _normalize_statistic(text: str) -> str:
    name = normalize_keyword(text)
    name = STATISTIC_ALIASES.get(name, name)
    if percentile := re.fullmatch(r"(?:p|percentile_?)(\d+(?:\.\d+)?)", name):
        if float(percentile[1]) > 100:
            raise ValueError(f"'{text}' is outside the percentile range p0 to p100")
        return f"p{float(percentile[1]):g}"
    if class_fraction := re.fullmatch(r"share[_ ](-?\d+)", text.strip().lower()):
        return f"share_{int(class_fraction[1])}"
    if name not in BASIC_STATISTICS:
        raise ValueError(
            f"there is no statistic '{text}'. {format_suggestion(name, [*BASIC_STATISTICS, 'p90', 'share_3'])}"
        )
    return name


def _normalize_color(text: str) -> str:
    if not re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        raise ValueError(f"'{text}' is not a colour. Write it like \"#7fb069\", with the quotes")
    return text.lower()


Statistic = Annotated[str, AfterValidator(_normalize_statistic)]
Weighting = Annotated[
    Keyword[Literal["centre", "coverage"]],
    BeforeValidator(lambda name: "centre" if normalize_keyword(name) == "center" else name),
]


class ClassSettings(Settings):
    labels: OneOrMany[str] = ()
    """The labels in the file that make up this class. Default: the entry's key."""
    name: str | None = None
    """The class's name. Default: the entry's key."""
    color: Annotated[str, AfterValidator(_normalize_color)] | None = None
    """Its colour on the map, like `"#7fb069"`."""
    drop: bool = False
    """Whether its plots are excluded."""


def _expand_class_shorthand(value: Any) -> Any:
    # YAML reads an unquoted #7fb069 as a comment, and leaves nothing.
    if value is None or value == "":
        raise ValueError('has no value. Give a name, a list of labels, drop, or a colour in quotes, like "#7fb069"')
    if isinstance(value, dict | ClassSettings):
        return value
    if isinstance(value, list | tuple):
        return {"labels": value}
    if value is False or normalize_keyword(value) == "drop":
        return {"drop": True}
    return {"color": value} if str(value).startswith("#") else {"name": value}


def is_raster_path(location: object) -> bool:
    return redact_url(str(location)).lower().endswith(RASTER_SUFFIXES)


class JoinSettings(Settings):
    path: Location
    """The table: CSV, xlsx, Parquet, or any table that GDAL reads."""
    key: str | None = None
    """The plots' column that identifies their row. Default: the only column that both have."""
    table_key: str | None = None
    """The table's key column, where its name differs from `key`."""
    layer: str | None = None
    """The table's sheet or layer. Default: the only one with the label column."""


class ReferenceSettings(Settings):
    path: Location | Annotated[tuple[Location, ...], Field(min_length=1)]
    """A vector file, archive, point table or label raster; or a list or glob of them."""
    label: str | None = None
    """The column that holds the class. `file_name` takes each file's name. A label raster's is `value`."""
    target: str | None = None
    """In place of `label`: the column that holds a quantity, such as biomass. The run is then a regression."""
    join: Annotated[
        JoinSettings | None,
        BeforeValidator(lambda join: {"path": join} if isinstance(join, str | os.PathLike) else join),
    ] = None
    """A table whose columns are joined to the plots by a key. A path alone is short for `{path: ...}`."""
    layer: str | None = None
    """The layer or sheet of a file, or a glob of layers. Default: the only one with the label column."""
    id: str | None = None
    """The column that names each plot. Default: a column `id`, `plot_id` or `plot`, else the feature's number."""
    group: str | None = None
    """A column whose equal values keep plots on one side of every split, such as a tree's or a field's number."""
    x: str | None = None
    """A table's column of eastings or longitudes. Default: detected by name."""
    y: str | None = None
    """A table's column of northings or latitudes. Default: detected by name."""
    crs: Crs | None = None
    """The CRS of the coordinates, if the file declares none or a wrong one."""
    encoding: str | None = None
    """The text encoding of a shapefile without a .cpg file, such as `cp1250`."""
    radius: Annotated[float, Field(gt=0)] | str | None = None
    """Turns points into circles and lines into strips: metres, or the column that holds them."""
    buffer: float = 0
    """An inward buffer in metres for every polygon, against mixed pixels and position errors."""
    legend: Keyword[Literal["corine_1", "corine_2", "corine_3"]] | None = None
    """Reads the labels as CORINE Land Cover codes, and gives the names and colours of level 1, 2 or 3."""
    classes: dict[str, Annotated[ClassSettings, BeforeValidator(_expand_class_shorthand)]] = {}
    """Renames (`311: Forest`), merges (`Forest: [311, 312]`), drops (`999: drop`) or colours (`Reed: "#7fb069"`)."""
    review: OneOrMany[Location] = ()
    """Copies of runs' review.gpkg with the `verdict` column filled in (keep, drop or a class), oldest first."""
    weighting: Weighting = "centre"
    """Polygon statistics take the pixels whose `centre` is inside, or weight every pixel by its `coverage`."""

    @model_validator(mode="before")
    @classmethod
    def _expand_legend_shorthand(cls, values: Any) -> Any:
        """Expand `classes: corine` to `legend: corine_3`."""
        if isinstance(values, dict) and isinstance(values.get("classes"), str):
            return {key: value for key, value in values.items() if key != "classes"} | {"legend": values["classes"]}
        return values

    @model_validator(mode="before")
    @classmethod
    def _set_raster_label(cls, values: Any) -> Any:
        if isinstance(values, dict) and not values.get("join") and not values.get("target"):
            paths = values.get("path")
            if all(map(is_raster_path, paths if isinstance(paths, list | tuple) else [paths])):
                return {"label": RASTER_VALUE_COLUMN} | values
        return values

    @field_validator("label")
    @classmethod
    def _normalize_file_name_label(cls, label: str | None) -> str | None:
        return FILE_NAME_COLUMN if re.sub(r"[\W_]", "", str(label).lower()) == "filename" else label

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path,) if isinstance(self.path, str) else self.path

    @property
    def display_name(self) -> str:
        """`path` for messages, without the secrets of URLs."""
        return format_list(map(redact_url, self.paths), 2)

    @property
    def column(self) -> str | None:
        """The column that holds what is predicted: `label` or `target`."""
        return self.label or self.target

    @property
    def layer_column(self) -> str | None:
        """The column that each file must have, which also selects among layers."""
        column = self.join.key if self.join else self.column
        return None if column == FILE_NAME_COLUMN else column

    @property
    def declared_labels(self) -> set[str]:
        """The labels that `classes` mentions, case-folded."""
        return {label.casefold() for key, entry in self.classes.items() for label in (key, *entry.labels)}

    @model_validator(mode="after")
    def _validate_coordinate_columns(self) -> Self:
        if bool(self.x) != bool(self.y):
            raise ValueError("set both x and y, or neither")
        return self

    @model_validator(mode="after")
    def _validate_target(self) -> Self:
        if self.target and self.label:
            raise ValueError("set label for classes or target for a quantity, not both")
        if self.target and (self.classes or self.legend):
            raise ValueError(
                f"classes and legend apply to a label, but target={self.target} is a quantity. Remove them"
            )
        return self

    @field_validator("legend", mode="before")
    @classmethod
    def _normalize_legend(cls, name: Any) -> Any:
        level = re.fullmatch(r"corine_?(?:level|l)?_?(\d)?", str(normalize_keyword(name)))
        return f"corine_{level[1] or 3}" if level else name

    @field_validator("radius", mode="before")
    @classmethod
    def _parse_radius(cls, radius: Any) -> Any:
        metres = re.fullmatch(r"(-?\d+(?:\.\d+)?) ?m?", str(radius))
        if metres and float(metres[1]) <= 0:
            raise ValueError("must be more than 0 metres. Leave it out to sample the pixel under each point")
        return float(metres[1]) if metres else radius

    @field_validator("buffer")
    @classmethod
    def _validate_buffer(cls, metres: float) -> float:
        if metres < 0:
            raise ValueError(f"always goes inward, so write {-metres:g}. To widen points or lines, use radius")
        return metres


class ZonalSettings(Settings):
    """The arguments of `quadrat.zonal_stats`."""

    statistics: OneOrMany[Statistic] = Field(min_length=1)
    """The statistics to compute for each polygon."""
    weighting: Weighting = "centre"
    """As `reference.weighting`."""
