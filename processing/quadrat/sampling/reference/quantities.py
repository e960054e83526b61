"""Detection of a measured quantity in the column that should hold classes."""

import re

import pandas as pd

from quadrat.core.errors import ReferenceDataError
from quadrat.core.formatting import format_list
from quadrat.recipe.reference import FILE_NAME_COLUMN, RASTER_VALUE_COLUMN, ReferenceSettings
from quadrat.storage.tables import is_number

CODE_NAME = re.compile(r"(?i)class|klas|code|label|type|categor|species|taxon")
QUANTITY_NAME = re.compile(
    r"(?i)height|elevation|altitude|depth|diameter|dbh|biomass|volume|density|percent|pct|\bage\b"
)
UNIT_SUFFIX = re.compile(r"(?i) ?(%|[cm]?m[23²³]?|ft|kg|t/ha)$")


def validate_categorical(labels: pd.Series, settings: ReferenceSettings) -> None:
    """Raise if `labels` are measurements. `legend`, or a class under `classes`, declares them to be codes."""
    is_declared = settings.legend or any(not entry.drop for entry in settings.classes.values())
    column, labels = str(settings.label), labels[labels != ""]
    if not is_declared and column != FILE_NAME_COLUMN and is_quantity(labels, column):
        raise ReferenceDataError(
            f"Column '{column}' of {settings.display_name} holds a quantity, not classes: {labels.nunique():,} "
            f"distinct numbers in {len(labels):,} plots ({format_list(labels.unique(), 3)}). "
            "To map it, write `target` in place of `label`. "
            "Otherwise set `label` to the column of classes. If these are class codes, name "
            "at least one under `classes`."
        )


def is_quantity(labels: pd.Series, column: str) -> bool:
    """Return whether the labels are numbers that are too varied to be codes such as 311 or 3.1."""
    values = [UNIT_SUFFIX.sub("", label) for label in labels.unique()]
    numbers = list(filter(is_number, values))
    if len(numbers) < max(0.9 * len(values), 5):
        return False
    is_mostly_unique = 2 * len(numbers) > len(labels)
    if any(re.search(r"[.,]", number) for number in numbers) and (is_mostly_unique or len(numbers) > 30):
        return True
    if CODE_NAME.search(column) or column == RASTER_VALUE_COLUMN:
        return False
    return len(numbers) > (10 if QUANTITY_NAME.search(column) else 50 if is_mostly_unique else len(labels))
