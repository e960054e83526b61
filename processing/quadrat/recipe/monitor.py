"""Settings of monitoring against a baseline run."""

from typing import Literal

from quadrat.recipe.base import Keyword, Location, OneOrMany, Settings


class MonitorSettings(Settings):
    run: Location | None = None
    """The baseline run's directory. Default: the newest run of this name whose period ends before this one's."""
    method: Keyword[Literal["retrain", "apply"]] = "retrain"
    """`retrain`: train on the unchanged plots, and reclassify the changed pixels.
    `apply`: classify every pixel with the baseline run's models and fitted features.
    """
    mask_clouds: bool = True
    """Mask new white areas that match no class, and their shadows. Turn it off where snow, salt or roofs are real."""
    seasonal_classes: OneOrMany[str] = ()
    """Classes whose plots always keep their labels, even when the season makes them look like another class."""

    def dump_detection_settings(self) -> str:
        """Return the settings of change detection that differ from their defaults, as JSON."""
        return self.model_dump_json(exclude={"run", "method"}, exclude_defaults=True)
