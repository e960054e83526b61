"""Radiometric drift of new imagery from the imagery that the models were trained on."""

from collections.abc import Mapping, Sequence

from quadrat.core.formatting import format_list, format_number
from quadrat.runs.map_documents import (
    Drift,
)

MAX_MEDIAN_SHIFT = 0.25
"""Of a band's median, in interquartile ranges of the baseline."""

Quartiles = Mapping[str, Sequence[float]]


def describe_drift(before: Quartiles, after: Quartiles, shifted_classes: Sequence[str], hint: str) -> Drift:
    """Return the `drift` of change.json. `hint` follows the warning about drifted bands."""
    bands = {
        name: {"before": median, "after": after[name][1], "shift": (after[name][1] - median) / (high - low)}
        for name, (low, median, high) in before.items()
        if name in after and high > low
    }
    drifted = [name for name, band in bands.items() if abs(band["shift"]) > MAX_MEDIAN_SHIFT]
    sentences = []
    if drifted:
        max_band = max(drifted, key=lambda name: abs(bands[name]["shift"]))
        sentences.append(
            f"The imagery has drifted in {len(drifted)} of the {len(bands)} bands compared: "
            f"the median of {max_band} went from {format_number(bands[max_band]['before'], 4)} "
            f"to {format_number(bands[max_band]['after'], 4)}."
        )
    if shifted_classes:
        sentences.append(
            f"The plots of {format_list(shifted_classes)} look different. That was taken for the season, "
            "and they still train the models."
        )
    warning = " ".join([sentences[0], hint, *sentences[1:]] if drifted else sentences) or None
    return {"warning": warning, "bands": bands, "shifted_classes": list(shifted_classes)}
