"""The stored forms of an estimate and of a test. Readers import them without SciPy."""

from typing import TypedDict


class ScoreSummary(TypedDict):
    mean: float
    sd: float
    ci95: list[float]
    values: list[float]


class PairedTest(TypedDict):
    difference: float
    ci95: list[float]
    p_value: float
    p_value_plain: float
    p_value_normality: float
