"""The base classes and field types of all settings."""

import os
import re
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, StringConstraints, ValidationInfo

from quadrat.storage.urls import is_url


class Settings(BaseModel):
    """Frozen, and rejects unknown keys. Each field's docstring is its entry in the recipe reference."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )


def resolve_location(location: str, base: str | None) -> str:
    """Make the path or URI `location` absolute, relative to `base` or else to the working directory."""
    location = os.path.expanduser(location)
    if is_url(location) or os.path.isabs(location):
        return location
    # A recipe written on Windows may run on Linux workers.
    relative = location.replace("\\", "/")
    if base and is_url(base):
        scheme, rest = base.split("://", 1)
        return f"{scheme}://{os.path.normpath(f'{rest}/{relative}').replace(os.sep, '/')}"
    return os.path.abspath(os.path.join(base or "", relative))


def resolve_recipe_path(location: str, info: ValidationInfo) -> str:
    if re.search(r"[\x00-\x1f]", location):
        raise ValueError(f"{location!r} has a control character. In double quotes \\ starts one: write / instead")
    if os.name != "nt" and re.match(r"[A-Za-z]:[\\/]|\\\\", location):
        raise ValueError(
            f"{location} is a Windows path, and this is not Windows. Make it relative to the recipe's directory"
        )
    return resolve_location(location, (info.context or {}).get("base"))


def convert_path_to_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _wrap_scalar(value: Any) -> Any:
    return value if isinstance(value, list | tuple | range) else [value]


def normalize_keyword(value: Any) -> Any:
    """Convert a keyword such as `Random Forest` or `random-forest` to `random_forest`."""
    return value.strip().lower().replace(" ", "_").replace("-", "_") if isinstance(value, str) else value


Location = Annotated[
    str, StringConstraints(min_length=1), BeforeValidator(convert_path_to_text), AfterValidator(resolve_recipe_path)
]
"""A file, directory, glob or URI. Absolute after validation."""

type OneOrMany[Value] = Annotated[tuple[Value, ...], BeforeValidator(_wrap_scalar)]
"""A list. A scalar is accepted as a list of one item."""

type Keyword[Value] = Annotated[Value, BeforeValidator(normalize_keyword)]
"""Wraps a `Literal` to make it case-insensitive."""

DROP_DUPLICATES = AfterValidator(lambda values: tuple(dict.fromkeys(values)))
"""Keeps the first occurrence of each item of a list."""

LayerName = Annotated[str, StringConstraints(pattern=r"^[^\W\d]\w*$", max_length=64)]
"""Letters, digits and underscores, so that `layer.band` and expressions are unambiguous."""


class FeatureSettings(Settings):
    """The base of every feature's settings."""

    interpolates_input: ClassVar[bool] = False
    """Whether the source in `of` defaults to bilinear resampling."""
    location_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that only locate something whose content the feature compares with that of the run in `fit_from`."""

    op: str
    of: OneOrMany[str]
    """The input layers. `s2.red` selects one band."""
    fit_from: Location | None = None
    """A published run whose grey levels, axes or period to reuse. Ops that fit nothing ignore it."""

    def has_data_dependent_bands(self) -> bool:
        """Return whether the names or the count of the output bands depend on pixel values."""
        return False

    def get_input_references(self) -> tuple[str, ...]:
        """Return every `layer` or `layer.band` that the feature reads."""
        return self.of
