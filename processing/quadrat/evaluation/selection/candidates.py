"""The candidate columns of a selection, which are available before any pixel is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from quadrat.core.errors import ExperimentError
from quadrat.core.formatting import format_suggestion
from quadrat.recipe.selection import SelectionSettings
from quadrat.sampling.table import FeatureColumn


@dataclass(frozen=True, eq=False)
class CandidateFeatures:
    settings: SelectionSettings
    columns: Sequence[FeatureColumn]
    candidates: Mapping[str, Sequence[int]]
    """Each scenario's indices into `columns`."""

    @cached_property
    def candidate_columns(self) -> list[int]:
        """The distinct columns of all the candidates."""
        return list(dict.fromkeys(int(column) for columns in self.candidates.values() for column in columns))

    @cached_property
    def fixed_columns(self) -> list[int]:
        """The columns that `keep` names."""
        names = {index: _list_references(self.columns[index]) for index in self.candidate_columns}
        valid_names = dict.fromkeys(name for references in names.values() for name in references)
        for name in self.settings.keep:
            if name not in valid_names:
                raise ExperimentError(
                    f"selection keeps '{name}', which {self.origin} lacks. {format_suggestion(name, valid_names)}"
                )
        return [index for index, references in names.items() if any(name in self.settings.keep for name in references)]

    @cached_property
    def selectable_columns(self) -> list[int]:
        fixed = set(self.fixed_columns)
        if len(fixed) == len(self.candidate_columns):
            raise ExperimentError(
                f"selection keeps every band of {self.origin}, so none is left to select. Keep fewer."
            )
        return [column for column in self.candidate_columns if column not in fixed]

    @property
    def origin(self) -> str:
        """The candidates' description in messages."""
        return "scenario " + " + ".join(self.candidates)

    def get_column_names(self, columns: Sequence[int]) -> list[str]:
        return [self.columns[column].name for column in columns]


def _list_references(column: FeatureColumn) -> tuple[str, ...]:
    return column.layer, f"{column.layer}.{column.band}", column.name
