"""Unit inference for wavelengths that declare no unit."""

from collections.abc import Sequence

# No optical or thermal band falls between the two, so a value's magnitude determines its unit.
MICROMETRE_RANGE = (0.2, 20)
NANOMETRE_RANGE = (200, 20_000)


def convert_to_nanometres(values: Sequence[float]) -> list[float] | None:
    """Convert `values` from nanometres or micrometres. Return None if they are in the range of neither."""
    for (low, high), factor in ((NANOMETRE_RANGE, 1), (MICROMETRE_RANGE, 1000)):
        if all(low <= value <= high for value in values):
            return [round(float(value) * factor, 6) for value in values]
    return None
