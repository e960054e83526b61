"""Collection of errors, so that all are reported together."""

from collections.abc import Iterator
from contextlib import contextmanager

from quadrat.core.errors import QuadratError, RecipeError


class ErrorCollector:
    """Collects QuadratErrors. An error that several steps raise is recorded once."""

    def __init__(self) -> None:
        self.errors: dict[str, QuadratError] = {}

    @contextmanager
    def capture(self, name: str = "") -> Iterator[None]:
        """Record and suppress a QuadratError. `name` is the layer or selection to name in its message."""
        try:
            yield
        except QuadratError as error:
            is_named = not name or f"'{name}'" in str(error)
            self.errors.setdefault(str(error), error if is_named else type(error)(f"In '{name}': {error}"))

    def raise_errors(self) -> None:
        errors = list(self.errors.values())
        if len(errors) > 1:
            lines = "".join(f"\n  - {error}" for error in errors)
            raise RecipeError(f"{len(errors)} problems stop the run:{lines}")
        if errors:
            raise errors[0]
