"""The unmapped area of an entry of maps.json, in words."""

from collections.abc import Mapping
from typing import Any

from quadrat.core.formatting import format_list

CAUSE_DESCRIPTIONS = {
    "area": "outside the recipe's area",
    "mask": "excluded by the recipe's mask",
    "no_data": "under cloud or without data",
    "gap": "with missing bands that the training data had",
}


def format_unmapped_area(map_entry: Mapping[str, Any]) -> str | None:
    """Return None if nothing is unmapped, or if the run did not measure it."""
    hectares_by_cause = map_entry.get("unmapped_hectares", {})
    parts = [
        f"{_format_hectares(hectares)} {description}"
        for cause, description in CAUSE_DESCRIPTIONS.items()
        if (hectares := hectares_by_cause.get(cause))
    ]
    return f"Mapped: {_format_hectares(map_entry['hectares'])}. Not mapped: {'; '.join(parts)}." if parts else None


def format_gap_note(map_entry: Mapping[str, Any]) -> str | None:
    if not map_entry["gap_bands"]:
        return None
    return (
        f"{_format_hectares(map_entry['unmapped_hectares']['gap'])} are nodata because bands such as "
        f"{format_list(map_entry['gap_bands'], 5)} are missing there, and the training data had no such gap. "
        "Complete those bands, leave them out of the scenario, or add plots where they are missing."
    )


def _format_hectares(hectares: float) -> str:
    return "under 0.01 ha" if 0 < hectares < 0.005 else f"{hectares:,.2f} ha"
