"""Layers whose bands are formulas over other layers' bands, used by indices and expressions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from quadrat.execution.keys import compute_digest
from quadrat.features.stack import validate_band_count
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band, BandRequest, Layer, Pixels, inherit_layer_fields
from quadrat.recipe.dates import Period
from quadrat.recipe.formula import Formula, FormulaName, FormulaOperation

PIXEL_BATCH_SIZE = 2**15


class BoundFormula(NamedTuple):
    """A formula and the bands of each of its terms. A term with several bands evaluates to their sum."""

    steps: Formula
    terms: Mapping[str, BandRequest]
    variable: str | None = None
    """The output's name without its date, if the formula is one date of a series."""
    series_time: Period | None = None
    """That date."""

    @property
    def time(self) -> Period | None:
        """The date in a series, else the time common to all input bands, or None."""
        times = {term.layer.bands[index].time for term in self.terms.values() for index in term.bands}
        return self.series_time or (times.pop() if len(times) == 1 else None)


@dataclass(eq=False, kw_only=True)
class FormulaLayer(Layer):
    formulas: tuple[BoundFormula, ...]

    def get_input_requests(self, bands: Sequence[int]) -> list[BandRequest]:
        return [term for band in bands for term in self.formulas[band].terms.values()]

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        pixels = np.empty((len(bands), *window.shape), np.float32)
        remaining_inputs, strip_height = iter(inputs), max(PIXEL_BATCH_SIZE // window.width, 1)
        for band_pixels, band in zip(pixels, bands, strict=True):
            formula = self.formulas[band]
            terms = {name: next(remaining_inputs) for name in formula.terms}
            # Strips keep the intermediate arrays in the CPU cache.
            for top in range(0, window.height, strip_height):
                rows = slice(top, top + strip_height)
                band_pixels[rows] = evaluate_formula(
                    formula.steps, {name: term[:, rows] for name, term in terms.items()}
                )
        return pixels


def build_formula_layer(name: str, formulas: Mapping[str, BoundFormula]) -> FormulaLayer:
    validate_band_count(name, len(formulas), "Use fewer formulas or dates.")
    terms = [term for formula in formulas.values() for term in formula.terms.values()]
    bands_used = {
        band: {
            name: [f"{term.layer.name}.{term.layer.bands[i].name}" for i in term.bands]
            for name, term in formula.terms.items()
        }
        for band, formula in formulas.items()
    }
    return FormulaLayer(
        name=name,
        bands=tuple(Band(band, time=formula.time, variable=formula.variable) for band, formula in formulas.items()),
        key=compute_digest(
            [formula.steps for formula in formulas.values()], [(term.layer.key, term.bands) for term in terms]
        ),
        details={"bands_used": bands_used},
        formulas=tuple(formulas.values()),
        **inherit_layer_fields(list(dict.fromkeys(term.layer for term in terms))),
    )


def evaluate_formula(steps: Formula, terms: Mapping[str, Pixels]) -> np.ndarray:
    """Evaluate `steps` in float64. Return NaN where an input is missing or the result is not finite."""
    stack: list[Any] = []
    with np.errstate(all="ignore"):
        values = {name: reduce(np.add, term.astype(np.float64)) for name, term in terms.items()}
        for step in steps:
            if isinstance(step, FormulaOperation):
                stack[-step.operands :] = [_OPERATIONS[step.symbol](*stack[-step.operands :])]
            else:
                stack.append(values[step.text] if isinstance(step, FormulaName) else np.float64(step))
        result = stack.pop().astype(np.float32)
    return _mask_non_finite(result, result, *values.values())


def _mask_non_finite(result: Any, *operands: Any) -> np.ndarray:
    is_defined = reduce(np.logical_and, map(np.isfinite, operands))
    return result if is_defined.all() else np.where(is_defined, result, np.nan)


def _wrap_with_finite_check(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
    """Propagate non-finite operands as NaN, which `function` could otherwise hide, as in 1 / (1 / 0)."""
    return lambda *operands: _mask_non_finite(function(*operands).astype(np.float64, copy=False), *operands)


def _wrap_comparison(compare: np.ufunc) -> Callable[..., np.ndarray]:
    """Compare in float32, the precision of the bands, so that a pixel of 0.1 equals the literal 0.1."""
    return _wrap_with_finite_check(lambda left, right: compare(left.astype(np.float32), right.astype(np.float32)))


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": _wrap_with_finite_check(np.divide),
    "**": _wrap_with_finite_check(np.power),
    "negative": np.negative,
    "<": _wrap_comparison(np.less),
    "<=": _wrap_comparison(np.less_equal),
    ">": _wrap_comparison(np.greater),
    ">=": _wrap_comparison(np.greater_equal),
    "==": _wrap_comparison(np.equal),
    "!=": _wrap_comparison(np.not_equal),
    "and": _wrap_with_finite_check(np.logical_and),
    "or": _wrap_with_finite_check(np.logical_or),
    "not": _wrap_with_finite_check(np.logical_not),
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": _wrap_with_finite_check(np.exp),
    "log": np.log,
    "log10": np.log10,
    "min": _wrap_with_finite_check(np.minimum),
    "max": _wrap_with_finite_check(np.maximum),
    "where": lambda condition, if_true, if_false: _mask_non_finite(
        np.where(condition != 0, if_true, if_false), condition
    ),
}
