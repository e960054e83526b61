import json
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats

from quadrat.core.errors import ExperimentError
from quadrat.evaluation.experiment import run_experiment
from quadrat.sampling.table import FeatureColumn
from quadrat.storage.store import to_json
from testkit.synthetic_plots import make_class_signal, make_recipe, make_rows, make_samples

SCENARIOS = {"ls few": [0], "ls all": [0, 1], "s2 few": [3], "s2 all": [3, 4]}
FACTORS = {
    "sensor": {"Landsat": ["ls few", "ls all"], "Sentinel": ["s2 few", "s2 all"]},
    "input": {"few": ["ls few", "s2 few"], "all": ["ls all", "s2 all"]},
}
ROWS = make_rows(np.repeat([0, 1, 2], [30, 25, 8]), unit="polygon")
SAMPLES = replace(
    make_samples(ROWS, np.vstack([make_class_signal(ROWS, np.random.default_rng(i), 1 + i) for i in range(2)])),
    columns=tuple(
        FeatureColumn(layer, band, "median")
        for layer, bands in {"ls": ["red", "nir", "swir"], "s2": ["Red", "NIR", "edge"]}.items()
        for band in bands
    ),
)


def make_analysis_recipe(analysis, **settings):
    sources = dict.fromkeys(["image", "ls", "s2"], "image.tif")
    return make_recipe(SCENARIOS, {"repeats": 6}, analysis=analysis, sources=sources, **{"unit": "polygon"} | settings)


def run_analysis(workspace, analysis, scenarios=SCENARIOS, **settings):
    experiment = run_experiment(make_analysis_recipe(analysis, **settings), SAMPLES, scenarios, 0, workspace)
    return json.loads(to_json(experiment.statistics)), experiment.accuracy["results"]


def test_scores_are_analysed_by_scenario_by_default(workspace):
    document, results = run_analysis(workspace, {})
    expected = stats.f_oneway(*(result["overall_accuracy"]["values"] for result in results))
    assert document["scores"]["overall_accuracy"]["anova"][0]["f"] == pytest.approx(expected.statistic)
    assert document["sample_size"]["needed"] == 196
    by_class = document["scores"]["producers_accuracy"]["lda"]
    assert by_class["factors"] == ["class", "scenario"]
    assert by_class["ranges"][0]["max"] == max(results[0]["per_class"]["class 0"]["producers_accuracy"]["values"])


def test_factors_cross_with_the_classifier(workspace):
    scores = run_analysis(workspace, {"factors": FACTORS}, classifiers=["lda", "minimum_distance"])[0]["scores"][
        "macro_f1"
    ]
    effects = {row["effect"]: row.get("omega_squared") for row in scores["anova"]}
    assert "sensor x input x classifier" in effects
    assert effects["sensor"] > 0.1 > effects["classifier"]
    assert len(scores["tukey"]["groups"]) == 8


def test_separability_uses_the_bands_that_all_sensors_share(workspace):
    analysis = {"separability": {"sensors": {"Landsat": "ls", "Sentinel": "s2"}}}
    median = run_analysis(workspace, analysis, {"ls few": [0]})[0]["separability"]["median"]
    assert list(median["bands"]) == ["red", "nir"]
    assert (median["model"]["factors"], median["model"]["count"]) == (["band", "sensor", "class"], 63 * 4)
    first_class = median["bands"]["red"]["tukey"]["class"]["groups"][0]
    assert first_class["mean"] == pytest.approx(SAMPLES.values[[0, 3], :30].mean())
    assert first_class["letters"] == ["a"]


def test_draws_are_balanced_at_foodys_size_without_classes_too_small_for_it(workspace):
    analysis = {"margin": 0.1, "representativeness": {"draws": 3, "repeats": 2, "scenarios": "s2 all"}}
    document = run_analysis(workspace, analysis)[0]
    draws = document["representativeness"]
    assert (document["sample_size"]["needed"], draws["per_class"], draws["left_out"]) == (49, 25, ["class 2"])
    assert draws["overall_accuracy"]["s2 all"]["count"] == 3 * 2 * 2
    assert [entry["class"] for entry in draws["users_accuracy"]["ranges"]] == ["class 0", "class 1"]


def test_draws_that_are_too_large_stop_the_run_before_any_fit(workspace):
    with pytest.raises(ExperimentError, match=r"at least 98 polygons.*Lower its per_class"):
        run_analysis(workspace, {"representativeness": {}})
    assert not workspace.store.list_names("models")


@pytest.mark.parametrize(
    ("analysis", "settings", "message"),
    [
        ({"factors": {"sensor": {"a": "ls al", "b": "s2 all"}}}, {}, "Did you mean 'ls all'"),
        ({"factors": {"sensor": {"a": "ls all", "b": "ls all"}}}, {}, "each scenario in only one"),
        ({"factors": FACTORS | {"input": {"few": "ls few", "all": "s2 all"}}}, {}, "no scenario is Landsat and all"),
        ({"separability": {"sensors": {"a": "ls"}}}, {"unit": "pixel"}, "Set unit: polygon"),
        ({"separability": {"sensors": {"a": "ls"}}}, {"statistics": "mean"}, "no measured statistic 'median'"),
        ({"representativeness": {"classifier": "catboost"}}, {}, "no classifier 'catboost'"),
    ],
)
def test_unsupported_analysis_raises(analysis, settings, message):
    with pytest.raises(ValidationError, match=message):
        make_analysis_recipe(analysis, **settings)
