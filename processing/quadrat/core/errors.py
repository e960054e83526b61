"""Errors that the user can correct. The command line prints these without a traceback, and exits with status 2."""


class QuadratError(Exception):
    """A problem with the user's input. The message names the cause and the remedy."""


class RecipeError(QuadratError):
    """The recipe, or an argument, is malformed or contradicts itself."""


class SourceError(QuadratError):
    """Imagery or a point cloud cannot be found, read or parsed."""


class NoClearScenes(SourceError):
    """The period has too few clear observations to map. On a schedule this is a state, not a failure."""


class ReferenceDataError(QuadratError):
    """The field data cannot be read or used."""


class NoCoordinates(ReferenceDataError):
    """A table has no coordinate or geometry columns."""


class FeatureError(QuadratError):
    """A feature cannot be computed from its inputs."""


class ExperimentError(QuadratError):
    """The samples cannot support the requested validation, selection or classifier."""


class StoreError(QuadratError):
    """The output or the cache cannot be read or written."""


class CacheMissError(FileNotFoundError):
    """A cache entry is absent, or was corrupt and has been deleted. `retry_on_cache_miss` handles it."""


class LimitError(QuadratError):
    """The job exceeds one of the limits in `quadrat.core.limits`."""
