"""The settings of an ingest as text, as the command line and the flow's form take them."""

import re
from typing import Any

LIST_SETTINGS = ("scale", "offset", "band_names", "shift")


def parse_ingest_settings(**raw_values: str | None) -> dict[str, Any]:
    """Return the keyword arguments of `quadrat.ingest` for the non-empty `raw_values`."""
    return {name: _parse_setting(name, text) for name, text in raw_values.items() if text}


def _parse_setting(name: str, text: str) -> Any:
    if name in LIST_SETTINGS or (name == "wavelengths" and re.fullmatch(r"[\d.,\s]+", text)):
        return [item.strip() for item in text.split(",")]
    return False if name == "nodata" and text.lower() == "false" else text
