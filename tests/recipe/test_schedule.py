import pytest
from prefect.client.schemas.schedules import CronSchedule

from quadrat.recipe.schedule import ScheduleSettings

ITEMS = (
    "* ? 0 1 7 12 13 23 24 31 32 59 60 L LW 15W W15 5L L5 5#2 5#6 MON wed-fri FRI-MON THU NOV-MAR jan-dec/2 */5 */0 "
    "5/2 1-5 5-1 1-5/2 1,2 1,,2 H R R(0-5) 1,R H(0-5) 20-L MON,5#2 -1 x 0-7"
)


def is_accepted(model, cron):
    try:
        model(cron=cron)
    except ValueError:
        return False
    return True


@pytest.mark.parametrize("field_index", range(5))
def test_cron_validation_agrees_with_prefect(field_index):
    expressions = [" ".join(item if index == field_index else "*" for index in range(5)) for item in ITEMS.split()]
    # Prefect declares random values unsupported, and only detects a bare R.
    expected = [
        cron for cron in expressions if is_accepted(CronSchedule, cron) and ",R" not in cron and "R(" not in cron
    ]
    assert [cron for cron in expressions if is_accepted(ScheduleSettings, cron)] == expected


@pytest.mark.parametrize("cron", ["0 6 30 2 *", "0 6 * *", "0 0 6 * * *"])
def test_a_cron_expression_needs_five_fields_and_an_occurrence(cron):
    with pytest.raises(ValueError, match="is not minute, hour, day, month and weekday"):
        ScheduleSettings(cron=cron)
