"""Settings of a recipe's schedule."""

import re
from zoneinfo import available_timezones

from croniter import CroniterError, croniter
from pydantic import field_validator

from quadrat.core.formatting import format_suggestion
from quadrat.recipe.base import Settings

# Prefect schedules with an older croniter, without nearest weekdays (15W), random (R) or hashed (H) values.
UNSUPPORTED_CRON_ITEM = re.compile(r"(?i)\b([rh]|w\d+|[\dl]+w)\b")


class ScheduleSettings(Settings):
    cron: str
    """When to run, as minute, hour, day, month and weekday: `0 6 * * MON`."""
    timezone: str = "UTC"
    """The time zone of `cron` and of relative dates, such as `Europe/Warsaw`."""

    @field_validator("cron")
    @classmethod
    def _validate_cron(cls, cron: str) -> str:
        fields = cron.split()
        if item := UNSUPPORTED_CRON_ITEM.search(cron):
            raise ValueError(f"'{cron}' contains '{item[0]}', which Prefect's scheduler does not support")
        try:
            if len(fields) != 5:
                raise CroniterError(f"it has {len(fields)} fields")
            # Computing an occurrence also rejects a date that does not exist, such as 30 February.
            croniter(cron).get_next()
        except CroniterError as error:
            raise ValueError(f"'{cron}' is not minute, hour, day, month and weekday: {error}") from None
        return " ".join(fields)

    @field_validator("timezone")
    @classmethod
    def _normalize_timezone(cls, zone: str) -> str:
        zones = {name.lower(): name for name in sorted(available_timezones())}
        if zone.lower() not in zones:
            raise ValueError(f"'{zone}' is not a time zone. {format_suggestion(zone, zones.values())}")
        return zones[zone.lower()]
