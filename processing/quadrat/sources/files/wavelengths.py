"""Band centres in nanometres, from a file's tags or the user's list or table."""

import re
from collections.abc import Sequence

import numpy as np
from rasterio.io import DatasetReader

from quadrat.core.errors import RecipeError
from quadrat.core.formatting import format_list
from quadrat.raster.wavelengths import MICROMETRE_RANGE, convert_to_nanometres

WAVELENGTH_IN_NAME_PATTERN = re.compile(r"(?i)(\d+\.?\d*)\s*(nm|nanomet\w+|[uµμ]m|micro\w+)\b")
NON_LENGTH_UNIT_PATTERN = re.compile(r"(?i)wavenumber|hz|index")
CENTRE_COLUMN_PATTERN = re.compile(r"(?i)wave|cent|lambda|^(wl|wvl|cwl|nm|[uµμ]m)(\b|_)|nanomet|micromet")
WIDTH_COLUMN_PATTERN = re.compile(r"(?i)fwhm|width|min|max")
WavelengthsWithNotes = tuple[dict[int, float], tuple[str, ...]]
"""Nanometres by band index, and notes for the user."""


def read_declared_wavelengths(dataset: DatasetReader, names: Sequence[str]) -> WavelengthsWithNotes:
    """Parse each band's centre from its tags or its name."""
    declared, unit = {}, ""
    for index, name in enumerate(names):
        tags = {key.lower(): text for key, text in dataset.tags(index + 1).items()}
        text = (
            tags.get("wavelength")
            or tags.get("central_wavelength")
            or tags.get("centralwavelength")
            or dataset.get_tag_item("CENTRAL_WAVELENGTH_UM", "IMAGERY", index + 1)
        )
        if text and (match := re.match(r"\s*\d+\.?\d*(e[+-]?\d+)?", text.lower())):
            declared[index], unit = float(match[0]), tags.get("wavelength_units", unit)
        elif name_match := WAVELENGTH_IN_NAME_PATTERN.search(name):
            declared[index], unit = float(name_match[1]), name_match[2]
    return normalize_wavelengths(declared, unit)


def normalize_wavelengths(declared: dict[int, float], unit: str) -> WavelengthsWithNotes:
    values = None if NON_LENGTH_UNIT_PATTERN.search(unit) else convert_to_nanometres(list(declared.values()))
    if values is None:
        return {}, ("the files' wavelengths are not nanometres or micrometres. Give `wavelengths`",)
    is_unit_inferred = bool(declared) and not WAVELENGTH_IN_NAME_PATTERN.search(f"1 {unit}")
    inferred_unit = (
        "micrometres" if is_unit_inferred and max(declared.values()) <= MICROMETRE_RANGE[1] else "nanometres"
    )
    notes = (f"the wavelengths have no unit; by their size they are {inferred_unit}",) if is_unit_inferred else ()
    return dict(zip(declared, values, strict=True)), notes


def resolve_wavelengths_setting(setting: Sequence[float] | str) -> list[float]:
    """Return the nanometres of the `wavelengths` setting, which is a list or the path of a table."""
    values = convert_to_nanometres(_read_wavelength_table(setting) if isinstance(setting, str) else setting)
    if values is None:
        description = f"in {setting}" if isinstance(setting, str) else format_list(setting, 4)
        raise RecipeError(
            f"The wavelengths {description} must all be nanometres (200 to 20,000) or all micrometres (0.2 to 20), "
            "with none missing."
        )
    return values


def _read_wavelength_table(location: str) -> list[float]:
    # Imported here, since ingest needs pandas for nothing else.
    from quadrat.storage.tables import is_number, parse_numbers, read_table

    table = read_table(location, header=False)
    if len(table) == 1 and table.shape[1] > 1:
        table = table.T.set_axis(["wavelength"], axis=1)
    if not all(is_number(cell) for cell in table.iloc[0]):
        table = read_table(location)
    numeric_columns = [column for column in table.columns if any(map(is_number, table[column]))]
    centre_columns = [
        column
        for column in numeric_columns
        if CENTRE_COLUMN_PATTERN.search(column) and not WIDTH_COLUMN_PATTERN.search(column)
    ]
    candidates = centre_columns or [column for column in numeric_columns if not _is_row_numbering(list(table[column]))]
    if len(candidates) != 1:
        raise RecipeError(
            f"Cannot tell which column of {location} holds the band centres ({format_list(table.columns)}). "
            "Name that one, and no other, 'wavelength'."
        )
    values = parse_numbers(table, candidates[0])
    if np.isnan(values).any():
        raise RecipeError(f"{location}, line {table.index[np.isnan(values).argmax()]}, has no wavelength. Fill it in.")
    # A table may have been sorted by something else; its band numbers still give the order.
    index_columns = [
        column for column in numeric_columns if column != candidates[0] and _is_row_numbering(list(table[column]))
    ]
    return values[np.argsort(parse_numbers(table, index_columns[0])) if index_columns else slice(None)].tolist()


def _is_row_numbering(cells: Sequence[str]) -> bool:
    """Return whether `cells` are consecutive integers from 0 or 1, in any order."""
    return any(set(cells) == {str(first + row) for row in range(len(cells))} for first in (0, 1))
