"""Settings of the per-pixel spectral features."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from quadrat.recipe.base import FeatureSettings, Keyword, LayerName, OneOrMany, normalize_keyword
from quadrat.recipe.formula import list_formula_names, parse_formula
from quadrat.recipe.windows import OddWindow

WAVELENGTH_TOLERANCE = 20.0


class ComponentSettings(FeatureSettings):
    """The base of the MNF and PCA settings."""

    components: int | float | Literal["kaiser", "scree"]

    @field_validator("components", mode="before")
    @classmethod
    def _parse_components(cls, value: Any) -> Any:
        if isinstance(value, str) and normalize_keyword(value) in ("kaiser", "scree"):
            return normalize_keyword(value)
        try:
            text = str(value).strip()
            number = float(text.removesuffix("%")) / 100 if text.endswith("%") else float(text)
        except ValueError:
            number = 0.0
        if 0 < number < 1:
            return number
        if number >= 1 and number.is_integer() and "%" not in text:
            return int(number)
        raise ValueError(f"expected a count, a share of variance below 1 (0.99), kaiser or scree, but got {value!r}")

    def has_data_dependent_bands(self) -> bool:
        return not isinstance(self.components, int)


class MnfSettings(ComponentSettings):
    """Minimum noise fraction: components in order of signal to noise, over all input bands together."""

    op: Literal["mnf"] = "mnf"
    components: int | float | Literal["kaiser", "scree"] = 30
    """How many to keep: a count, a fraction of the eigenvalues' sum (0.99), `kaiser` or `scree`."""


class PcaSettings(ComponentSettings):
    """Principal components, over all input bands together."""

    op: Literal["pca"] = "pca"
    components: int | float | Literal["kaiser", "scree"] = 3
    """How many to keep: a count, a fraction of variance (0.99), `kaiser` or `scree`."""
    matrix: Keyword[Literal["covariance", "correlation"]] = "covariance"
    """`correlation` gives every band the same weight, which suits bands in different units."""


class SavgolSettings(FeatureSettings):
    """Savitzky-Golay smoothing along each pixel's spectrum."""

    op: Literal["savgol"] = "savgol"
    of: OneOrMany[str] = Field(min_length=1, max_length=1)
    """The layer whose spectra are smoothed."""
    window: OddWindow = 7
    """The number of bands in each fit, odd."""
    order: int = Field(2, ge=0, le=10)
    """The degree of the polynomial."""
    derivative: int = Field(0, ge=0)
    """0 smooths; 1 and 2 give the slope and the curvature, per nanometre (per band without wavelengths)."""
    along: Keyword[Literal["bands", "time"]] = "bands"
    """`time` smooths each variable of a series over its dates, with derivatives per day. `bands` uses band order."""

    @model_validator(mode="after")
    def _validate_polynomial(self) -> Self:
        if self.order >= self.window:
            raise ValueError(f"order ({self.order}) must be below window ({self.window})")
        if self.derivative > self.order:
            raise ValueError(f"derivative ({self.derivative}) cannot exceed order ({self.order})")
        return self


class IndicesSettings(FeatureSettings):
    """Spectral indices of each input layer."""

    op: Literal["indices"] = "indices"
    names: OneOrMany[str] = Field(min_length=1)
    """The indices, in any letter case, such as NDVI."""
    bands: dict[Keyword[str], str] = {}
    """The band to use for a term of the formulas, such as {nir: b5, red: b4}. Default: by name, then by wavelength."""
    tolerance: float = Field(WAVELENGTH_TOLERANCE, ge=0)
    """How many nanometres a band's centre may lie from a wavelength that a formula names, such as R550."""


def _validate_formula(text: str) -> str:
    parse_formula(text)
    return text


class ExpressionSettings(FeatureSettings):
    """Bands computed by your own formulas."""

    op: Literal["expression"] = "expression"
    of: OneOrMany[str] = ()
    """Layers whose bands the formulas may name without a prefix, as `nir`. By default, such a name is a layer."""
    formulas: Annotated[
        dict[LayerName, Annotated[str, AfterValidator(_validate_formula)]],
        BeforeValidator(lambda formulas: {"value": formulas} if isinstance(formulas, str) else formulas),
    ] = Field(min_length=1)
    """By output band, a formula over `layer.band`. A single formula makes one band, named `value`."""

    def get_input_references(self) -> tuple[str, ...]:
        names = [name for text in self.formulas.values() for name in list_formula_names(parse_formula(text))]
        return tuple(dict.fromkeys([*self.of, *(name for name in names if "." in name or not self.of)]))


def build_mask_settings(expression: str) -> ExpressionSettings:
    """Return the settings that implement a recipe's `mask`: one band, which is 1 for retained pixels."""
    try:
        parse_formula(expression)
    except ValueError as error:
        raise ValueError(f"mask: {error}") from None
    return ExpressionSettings(formulas={"keep": f"({expression}) != 0"})
