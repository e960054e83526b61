"""Analysis of variance of values by crossed factors. Every test here assumes independent values."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import scipy

from quadrat.core.limits import MAX_ANOVA_CELLS, MAX_ANOVA_SIZE
from quadrat.statistics.arrays import Floats
from quadrat.statistics.resampling import run_normality_test

AnovaTable = list[dict[str, Any]]


def analyse_cells(
    samples: Sequence[tuple[Sequence[str], Floats]], names: Sequence[str], trim: float = 0.2
) -> dict[str, Any]:
    """Run the standard and the trimmed ANOVA and test their assumptions, or return the reason under `skipped`.

    `samples` pairs a level of each factor in `names` with its values. NaN and factors of one level are excluded.
    """
    values = np.concatenate([np.empty(0), *(sample for _, sample in samples)])
    factors = pd.DataFrame([levels for levels, _ in samples], columns=list(names))
    factors = factors.loc[factors.index.repeat([len(sample) for _, sample in samples])]
    values, factors = values[np.isfinite(values)], factors[np.isfinite(values)]
    factors = factors.loc[:, factors.nunique() > 1]
    if factors.empty:
        return {"skipped": "There is only one group."}
    cells = _group_by_cell(values, factors)
    if min(map(len, cells)) < 2:
        return {"skipped": f"Some combination of {' and '.join(factors)} has fewer than two values."}
    if len(cells) > MAX_ANOVA_CELLS or len(cells) * len(values) > MAX_ANOVA_SIZE:
        return {"skipped": f"{len(values):,} values in {len(cells):,} combinations of levels make too large a model."}
    if not any(np.ptp(cell) for cell in cells):
        return {"skipped": "The values do not vary within any group."}
    return {
        "factors": list(factors),
        "count": len(values),
        "shapiro_wilk": run_normality_test(np.concatenate([cell - cell.mean() for cell in cells])),
        "levene": _run_levene_test(cells),
        "anova": compute_anova(values, factors),
        "trimmed_anova": compute_trimmed_anova(values, factors, trim),
    }


def compute_anova(values: Floats, factors: pd.DataFrame) -> AnovaTable:
    """Return every main effect and interaction with type III sums of squares, then the residuals."""
    from statsmodels.formula.api import ols
    from statsmodels.stats.anova import anova_lm

    # A formula is evaluated, so it must not contain users' names and levels.
    coded = pd.DataFrame({f"f{i}": pd.factorize(factors[name])[0] for i, name in enumerate(factors)})
    terms = [f"C({name}, Sum)" for name in coded]
    table = anova_lm(ols(f"value ~ {' * '.join(terms)}", coded.assign(value=values - values.mean())).fit(), typ=3)
    residual, total = table.loc["Residual"], values.var() * len(values)
    rows = []
    for name, factor_indices in _list_effects(factors):
        row = table.loc[":".join(terms[i] for i in factor_indices)]
        effect = compute_omega_squared(row["sum_sq"], row["df"], residual["sum_sq"] / residual["df"], total)
        rows.append(_describe_effect(name, row) | {"f": row["F"], "p_value": row["PR(>F)"], "omega_squared": effect})
    return [*rows, _describe_effect("residuals", residual)]


def compute_omega_squared(
    squares: float, degrees_of_freedom: float, residual_mean_square: float, total_squares: float
) -> float:
    """Return the fraction of the variance that an effect explains, corrected for chance."""
    return (squares - degrees_of_freedom * residual_mean_square) / (total_squares + residual_mean_square)


def compute_trimmed_anova(values: Floats, factors: pd.DataFrame, trim: float = 0.2) -> AnovaTable:
    """Run Johansen's test of trimmed means, which needs neither normality nor equal variances."""
    cells = _group_by_cell(values, factors)
    sizes = np.array([len(cell) for cell in cells])
    trimmed_sizes = sizes - 2 * np.floor(trim * sizes)
    means = np.array([scipy.stats.trim_mean(cell, trim) for cell in cells])
    squares = np.array([scipy.stats.mstats.winsorize(cell, (trim, trim)).var() for cell in cells]) * sizes
    return [
        {"effect": name, **_run_johansen_test(_build_contrasts(factors, factor_indices), means, squares, trimmed_sizes)}
        for name, factor_indices in _list_effects(factors)
    ]


def _build_contrasts(factors: pd.DataFrame, factor_indices: Sequence[int]) -> Floats:
    """Return contrasts of cell means: differences along the factors in `factor_indices`, and sums along the others."""
    return reduce(
        np.kron,
        (
            np.diff(np.eye(count), axis=0) if i in factor_indices else np.ones((1, count))
            for i, count in enumerate(factors.nunique())
        ),
    )


def _run_johansen_test(contrasts: Floats, means: Floats, squares: Floats, trimmed_sizes: Floats) -> dict[str, float]:
    degrees_of_freedom = len(contrasts)
    weighted = contrasts * squares / (trimmed_sizes * (trimmed_sizes - 1)).clip(min=1)
    covariance = weighted @ contrasts.T
    if trimmed_sizes.min() < 2 or np.linalg.matrix_rank(covariance) < degrees_of_freedom:
        return {"df": degrees_of_freedom, "q": np.nan, "p_value": np.nan}
    solved = np.linalg.solve(covariance, contrasts)
    q = float(means @ contrasts.T @ solved @ means)
    correction = ((weighted * solved).sum(axis=0) ** 2 / (trimmed_sizes - 1)).sum() / (2 * degrees_of_freedom)
    # The chi-square value whose corrected critical value is q.
    chi_square = scipy.optimize.brentq(
        lambda c: c + c * correction * (1 + 3 * c / (degrees_of_freedom + 2)) - q, -1e-9, abs(q) + 1
    )
    return {
        "df": degrees_of_freedom,
        "q": q,
        "p_value": float(scipy.special.chdtrc(degrees_of_freedom, max(chi_square, 0))),
    }


def _run_levene_test(cells: list[Floats]) -> dict[str, float]:
    with np.errstate(divide="ignore", invalid="ignore"):
        f, p_value = scipy.stats.levene(*cells, center="median")
    return {"f": float(f), "p_value": float(p_value)}


def _group_by_cell(values: Floats, factors: pd.DataFrame) -> list[Floats]:
    """Return the values of every combination of levels, with the last factor changing fastest."""
    shape = tuple(factors.nunique())
    cell = np.ravel_multi_index([pd.factorize(factors[name])[0] for name in factors], shape)
    ends = np.bincount(cell, minlength=math.prod(shape)).cumsum()
    return np.split(values[np.argsort(cell, kind="stable")], ends[:-1])


def _list_effects(factors: pd.DataFrame) -> list[tuple[str, tuple[int, ...]]]:
    return [
        (" x ".join(factors.columns[list(factor_indices)]), factor_indices)
        for order in range(1, factors.shape[1] + 1)
        for factor_indices in combinations(range(factors.shape[1]), order)
    ]


def _describe_effect(effect: str, row: pd.Series) -> dict[str, Any]:
    return {"effect": effect, "sum_of_squares": row["sum_sq"], "df": int(row["df"])}
