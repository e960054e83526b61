"""Analyses of variance of the polygons' zonal statistics, by class, sensor and band."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from quadrat.core.errors import ExperimentError
from quadrat.core.formatting import format_list
from quadrat.recipe.validation import SeparabilitySettings
from quadrat.sampling.table import FeatureColumn, FeatureTable
from quadrat.statistics.anova import analyse_cells
from quadrat.statistics.arrays import Floats
from quadrat.statistics.tukey import run_tukey_test


def analyse_separability(settings: SeparabilitySettings, samples: FeatureTable) -> dict[str, Any]:
    """Run, for each statistic, a class x sensor ANOVA in each band and one of all three factors."""
    rows = samples.rows
    counts = np.bincount(rows.target.y, minlength=len(rows.classes))
    members = {label: rows.target.y == i for i, label in enumerate(rows.classes) if counts[i] >= 2}
    document = {}
    for statistic in settings.statistics:
        columns = find_shared_bands(settings, samples.columns, statistic)
        cells = [
            ((band, sensor, label), samples.values[column, member].astype(float))
            for (band, sensor), column in columns.items()
            for label, member in members.items()
        ]
        bands = {band: [(key[1:], values) for key, values in cells if key[0] == band] for band, _ in columns}
        document[statistic] = {
            "left_out": [label for label in rows.classes if label not in members],
            "model": analyse_cells(cells, ["band", "sensor", "class"], settings.trim),
            "bands": {band: _analyse_band(band_cells, settings.trim) for band, band_cells in bands.items()},
        }
    return document


def _analyse_band(cells: list[tuple[tuple[str, str], Floats]], trim: float) -> dict[str, Any]:
    factors, tukey = ["sensor", "class"], {}
    for i, factor in enumerate(factors):
        levels = dict.fromkeys(key[i] for key, _ in cells)
        groups = {level: np.concatenate([values for key, values in cells if key[i] == level]) for level in levels}
        tukey[factor] = run_tukey_test(groups)
    return {**analyse_cells(cells, factors, trim), "tukey": tukey}


def find_shared_bands(
    settings: SeparabilitySettings, columns: Sequence[FeatureColumn], statistic: str
) -> dict[tuple[str, str], int]:
    """Return the column index of each (band, sensor), for the bands that every sensor has."""
    bands = {
        sensor: {
            column.band.lower(): index
            for index, column in enumerate(columns)
            if column.layer in layers and column.statistic == statistic
        }
        for sensor, layers in settings.sensors.items()
    }
    shared = [
        band for band in next(iter(bands.values())) if all(band in band_columns for band_columns in bands.values())
    ]
    if not shared:
        description = "; ".join(
            f"{sensor} has {format_list(band_columns) or 'none'}" for sensor, band_columns in bands.items()
        )
        raise ExperimentError(
            f"analysis.separability.sensors share no band with the statistic '{statistic}': {description}. "
            "Give matching bands the same name, and use each of these layers in a scenario."
        )
    return {(band, sensor): band_columns[band] for band in shared for sensor, band_columns in bands.items()}
