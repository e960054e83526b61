import pytest

from quadrat.sources.dated_names import parse_dated_name


@pytest.mark.parametrize(
    ("name", "days", "remainder"),
    [
        ("red_2020_06_15", ["2020-06-15"], "red"),
        ("2020-06-15T10:00:08", ["2020-06-15"], ""),
        ("20200615_B4", ["2020-06-15"], "B4"),
        ("X2020.06.15", ["2020-06-15"], ""),
        ("ndvi 2020-6-5", ["2020-06-05"], "ndvi"),
        ("ndvi_15.06.2020", ["2020-06-15"], "ndvi"),
        ("ndvi_06152020", ["2020-06-15"], "ndvi"),
        ("ndvi_15Jun2020", ["2020-06-15"], "ndvi"),
        ("June 15, 2020", ["2020-06-15"], ""),
        ("NDVI_doy2020167", ["2020-06-15"], "NDVI"),
        ("ndvi_2020_06", ["2020-06-01"], "ndvi"),
        ("LC08_L2SP_190024_20200615_20200824_02_T1", ["2020-06-15"], "LC08_L2SP_190024_02_T1"),
        ("MOD13Q1.A2020161.h19v04.061.2020178123456", ["2020-06-09"], "MOD13Q1_h19v04.061"),
        ("ndvi_03-04-2020", ["2020-03-04", "2020-04-03"], "ndvi"),
        ("s2_2020-06-15_2021-01-02", ["2020-06-15", "2021-01-02"], "s2"),
        ("ndvi_2020-02-30", [], "ndvi_2020-02-30"),
        ("ndvi_2020_10m", [], "ndvi_2020_10m"),
        ("tile_500000_5800000", [], "tile_500000_5800000"),
    ],
)
def test_dates_are_parsed_from_a_name(name, days, remainder):
    parsed = parse_dated_name(name)
    assert ([f"{timestamp:%F}" for timestamp in parsed.timestamps], parsed.remainder) == (days, remainder)
