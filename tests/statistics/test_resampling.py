import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from quadrat.statistics.resampling import (
    ResampledScore,
    adjust_p_values_holm,
    compute_confidence_interval,
    run_paired_test,
)


def make_score(values, test_to_train=1.0, units=100):
    values = np.array(values, float)
    return ResampledScore(values, np.nanmean(values), np.full(units, np.nanmean(values)), units, test_to_train)


def test_corrected_t_test_inflates_the_standard_error():
    a, b = np.random.default_rng(0).normal([[0.70], [0.72]], 0.02, (2, 50))
    uncorrected, actual = stats.ttest_rel(b, a), run_paired_test(make_score(b, 0.25) - make_score(a, 0.25))
    corrected = uncorrected.statistic / np.sqrt(1 + 50 * 0.25)
    assert actual["difference"] == pytest.approx((b - a).mean())
    assert actual["p_value_plain"] == pytest.approx(uncorrected.pvalue)
    assert actual["p_value"] == pytest.approx(2 * stats.t.sf(corrected, 49))
    assert actual["ci95"] == pytest.approx(stats.t.interval(0.95, 49, (b - a).mean(), (b - a).mean() / corrected))
    assert actual["p_value_normality"] == pytest.approx(stats.shapiro(b - a).pvalue)


def test_equal_scores_have_p_value_one():
    assert run_paired_test(make_score([0.5, 0.6, 0.7]) - make_score([0.5, 0.6, 0.7]))["p_value"] == 1


def test_one_split_of_equal_polygons_gives_wilsons_interval():
    is_correct = np.arange(2000) < 1700
    jackknife = (is_correct.sum() - is_correct) / 1999
    actual = compute_confidence_interval(ResampledScore(np.array([0.85]), 0.85, jackknife, 2000, 1.0))
    assert actual == pytest.approx(proportion_confint(1700, 2000, method="wilson"), abs=1e-4)


def test_a_perfect_score_on_few_polygons_is_still_uncertain():
    low, high = compute_confidence_interval(make_score([1, 1, 1], units=20))
    assert 0.8 < low < 0.85
    assert high == 1


@given(st.lists(st.floats(0, 1), min_size=2, max_size=20))
def test_interval_contains_the_mean_and_stays_in_range(values):
    low, high = compute_confidence_interval(make_score(values))
    assert 0 <= low <= np.mean(values) <= high <= 1


def test_holm_matches_the_definition_and_skips_nan():
    p_values = np.array([0.04, 0.001, 0.9, 0.012, 0.013])
    adjusted = adjust_p_values_holm(np.insert(p_values, 2, np.nan))
    assert np.isnan(adjusted[2])
    assert np.delete(adjusted, 2) == pytest.approx([0.08, 0.005, 0.9, 0.048, 0.048])


def test_holm_counts_untested_hypotheses():
    expected = [5 * 0.001, 4 * 0.02]
    assert adjust_p_values_holm(np.array([0.001, 0.02]), untested_count=3) == pytest.approx(expected)


def test_pooled_difference_uses_the_jackknife_error():
    by_unit = np.random.default_rng(0).normal(0.02, 0.2, 30)
    jackknife = (by_unit.sum() - by_unit) / 29
    result = run_paired_test(
        ResampledScore(np.array([0, np.nan, 0, 0]), by_unit.mean(), jackknife, 30, 0.25, sparse=True)
    )
    expected = stats.ttest_1samp(by_unit, 0)
    assert result["p_value"] == pytest.approx(expected.pvalue)
    assert result["ci95"] == pytest.approx(tuple(expected.confidence_interval()))


def test_splits_that_happen_to_agree_do_not_make_a_difference_significant():
    by_unit = np.random.default_rng(0).normal(0.05, 0.2, 30)
    jackknife = (by_unit.sum() - by_unit) / 29
    result = run_paired_test(ResampledScore(np.full(3, by_unit.mean()), by_unit.mean(), jackknife, 30, 1.0))
    assert result["p_value"] == pytest.approx(stats.ttest_1samp(by_unit, 0).pvalue)


@pytest.mark.parametrize("unit_count", [2, 5, 6, 12])
def test_a_difference_without_variance_has_the_p_value_of_the_sign_test(unit_count):
    result = run_paired_test(ResampledScore(np.ones(3), 1.0, np.ones(40), unit_count, 1.0))
    assert result["p_value"] == pytest.approx(stats.binomtest(unit_count, unit_count).pvalue)
    assert (result["ci95"][0] > 0) == (unit_count >= 6)


@given(st.lists(st.floats(-1, 1), min_size=2, max_size=20))
def test_the_interval_of_a_difference_stays_in_range(values):
    result = run_paired_test(make_score(values))
    assert -1 <= result["ci95"][0] <= result["difference"] <= result["ci95"][1] <= 1
