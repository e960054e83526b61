from datetime import date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from quadrat.core.errors import RecipeError
from quadrat.recipe.catalogs import CatalogSettings
from quadrat.recipe.dates import Period, resolve_period
from quadrat.recipe.validation_errors import validate_settings

NOW = datetime(2024, 3, 31, 6)
JUNE = "2020-06-01/2020-06-30"


@pytest.mark.parametrize(
    "text",
    [
        *(JUNE, "2020-06", "2020/06", "06/2020", "6.2020", "June 2020", "JUN-2020", "2020-06-01 to 2020-06-30"),
        *("2020-06-01 - 2020-06-30", "2020-06-01\u20132020-06-30", "2020-06-01..2020-06-30", "20200601-20200630"),
        *("1 June 2020 to 30 June 2020", "June 1st, 2020 until June 30th, 2020", "1-30 June 2020", "1 to 30 Jun 2020"),
        *("from 2020-6-1 to 30.06.2020", "2020/06/01-2020/06/30", "2020/06/01 to 06/30/2020", "June 1-30, 2020"),
        *("2020-06-01T00:00:00Z/2020-06-30T23:59:59Z", "between 2020.06.01 and 2020.06.30", " 2020-06-01 / 2020-06 "),
    ],
)
def test_equivalent_period_formats_parse_equally(text):
    assert str(resolve_period(text, NOW)) == JUNE


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2020", "2020-01-01/2020-12-31"),
        ("2019-2020", "2019-01-01/2020-12-31"),
        ("2019/2020", "2019-01-01/2020-12-31"),
        ("2020-02", "2020-02-01/2020-02-29"),
        ("1 June 2020", "2020-06-01/2020-06-01"),
        ("2020-06/2020-08", "2020-06-01/2020-08-31"),
        ("November to March 2021", "2020-11-01/2021-03-31"),
        ("2020-06-01/..", "2020-06-01/2024-03-31"),
        ("2020-06/", "2020-06-01/2024-03-31"),
        ("since 2023", "2023-01-01/2024-03-31"),
        ("../2020-06", "1900-01-01/2020-06-30"),
        ("until 2020", "1900-01-01/2020-12-31"),
        ("last 30 days", "2024-03-02/2024-03-31"),
        ("Last 3 months", "2024-01-01/2024-03-31"),
        ("last month", "2024-02-01/2024-02-29"),
        ("last week", "2024-03-18/2024-03-24"),
        ("last year", "2023-01-01/2023-12-31"),
        ("this year", "2024-01-01/2024-03-31"),
        ("yesterday", "2024-03-30/2024-03-30"),
        ("this year's June to August", "2024-06-01/2024-08-31"),
        ("last year\u2019s 15 May to 10 Sept", "2023-05-15/2023-09-10"),
        ("last year's November to February", "2023-11-01/2024-02-29"),
        ("June-August last year", "2023-06-01/2023-08-31"),
    ],
)
def test_period_resolves_to_expected_dates(text, expected):
    assert str(resolve_period(text, NOW)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("01/06/2020", "day first or month first"),
        ("01.06.2020 to 30.06.2020", "day first or month first"),
        ("2020-06-31", "calendar has no 2020-06-31"),
        ("2020-13", "calendar has no"),
        ("2020-07/2020-06", "before it starts"),
        ("June to August", "no year"),
        ("summer", "cannot read"),
        ("1/6/20", "cannot read"),
        ("", "cannot read"),
        ("last 99999 years", "year"),
    ],
)
def test_invalid_period_error_names_the_cause(text, cause):
    with pytest.raises(RecipeError, match=f"dates: .*{cause}"):
        validate_settings(CatalogSettings, {"catalog": "usgs", "dates": text})


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (2020, "2020-01-01/2020-12-31"),
        (date(2020, 6, 1), "2020-06-01/2020-06-01"),
        ([date(2020, 6, 1), "2020-06-30"], JUNE),
        ({"start": "2020-06", "end": datetime(2020, 6, 30, 12)}, JUNE),
        ({"start": 2024}, "2024-01-01/2024-03-31"),
    ],
)
def test_non_string_yaml_values_parse_as_periods(value, expected):
    assert str(resolve_period(CatalogSettings(catalog="usgs", dates=value).dates, NOW)) == expected


@given(
    st.dates(date(1972, 1, 1), date(2100, 1, 1)),
    st.integers(0, 2000),
    st.sampled_from(["%Y-%m-%d", "%d %B %Y", "%b %d, %Y", "%Y%m%d", "%d-%b-%Y"]),
    st.sampled_from(["/", " to ", " - "]),
)
def test_formatted_period_round_trips(start, days, date_format, separator):
    end = start + timedelta(days)
    assert resolve_period(f"{start:{date_format}}{separator}{end:{date_format}}", NOW) == Period(start, end)


@given(st.text("0123456789-/. junetolast", max_size=24))
def test_arbitrary_text_parses_or_raises_value_error(text):
    try:
        period = resolve_period(text, NOW)
    except ValueError:
        return
    assert period.start <= period.end


def test_catalog_paths_resolve_against_the_recipe_and_provider_names_do_not(tmp_path):
    def resolve_catalog(text):
        return validate_settings(CatalogSettings, {"catalog": text}, base=str(tmp_path)).catalog

    assert resolve_catalog("Earth Search") == "earth-search"
    assert resolve_catalog("stac/catalog.json") == str(tmp_path / "stac" / "catalog.json")
    with pytest.raises(RecipeError, match="password") as error_info:
        resolve_catalog("https://me:hunter2@example.org/stac")
    assert "hunter2" not in str(error_info.value)
