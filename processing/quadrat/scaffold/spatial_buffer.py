"""Whether the plots are far enough apart for moving-window features."""

from collections.abc import Sequence
from contextlib import suppress

from quadrat.core.errors import QuadratError
from quadrat.evaluation.auto.windows import build_sample_index
from quadrat.evaluation.splits import make_splits
from quadrat.execution.runner import create_temporary_workspace
from quadrat.recipe.reference import ReferenceSettings
from quadrat.recipe.validation import ValidationSettings
from quadrat.sampling.reference import read_reference
from quadrat.scaffold.entries import RecipeEntry, SourceEntry

GENERATED_REPEAT_COUNT = 10
"""`validation.repeats` of a generated recipe."""


def find_buffer_violating_radii(
    first_source: SourceEntry, reference: RecipeEntry, support_radii: Sequence[int]
) -> list[int]:
    """Return the `support_radii`, in pixels, at which some class cannot be split with a spatial buffer."""
    if first_source.layer is None or not reference.is_enabled or not reference.settings.keys() & {"label", "target"}:
        return []
    # Errors in the reference are reported by `quadrat check`.
    with suppress(QuadratError), create_temporary_workspace() as workspace:
        sample_index = build_sample_index(
            read_reference(ReferenceSettings(**reference.settings)), first_source.layer.grid, workspace
        )
        validation = ValidationSettings(repeats=GENERATED_REPEAT_COUNT)
        return [
            radius for radius in support_radii if make_splits(sample_index, validation, radius).violates_buffer.any()
        ]
    return []
