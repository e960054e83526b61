import itertools
import json
from dataclasses import replace

import numpy as np
import pytest

from quadrat.core.errors import ExperimentError, RecipeError
from quadrat.evaluation.selection import pin_reused_run, summarize_selection
from quadrat.evaluation.selection.context import SelectionContext
from quadrat.evaluation.selection.elimination import find_first_within_tolerance
from quadrat.recipe.selection import SelectionSettings
from quadrat.sampling.table import FeatureColumn
from quadrat.storage.store import open_store, to_json
from tests.estimators.sample_tables import (
    build_samples_from_rows,
    fit_classifier,
    make_classifier_settings,
    make_selection_settings,
    make_signal_and_noise_samples,
    make_square_plots,
    run_selection,
)


@pytest.mark.parametrize("name", ["lda", "random_forest", "catboost"])
def test_importance_keeps_the_signal(name):
    selected = run_selection(
        make_selection_settings("importance"), make_signal_and_noise_samples(make_square_plots(240, 2), 12), name=name
    )
    assert selected.columns[:3] == [0, 1, 2]
    assert {entry["name"] for entry in selected.evidence["importance"]["band"]["ranking"][:3]} == {
        "signal.b0",
        "signal.b1",
        "signal.b2",
    }
    first, second = selected.evidence["importance"]["layer"]["ranking"]
    assert (first["name"], first["hits"], second["name"]) == ("signal", 10, "noise")
    assert first["mean"] > 0.4 > 0.1 > second["mean"]


def test_control_columns_reject_noise_that_passes_the_hit_count():
    rows, retained_noise = make_square_plots(300, 2), {False: [], True: []}
    for seed, control in itertools.product(range(4), retained_noise):
        samples = make_signal_and_noise_samples(rows, 100, seed, strength=1.5)
        columns = run_selection(make_selection_settings("importance", control=control), samples, seed=seed).columns
        assert columns[:3] == [0, 1, 2]
        retained_noise[control].append((len(columns) - 3) / 100)
    assert np.mean(retained_noise[False]) > 0.15
    assert np.mean(retained_noise[True]) < 0.03


def test_importance_by_family_retains_families_and_keep_columns():
    samples = make_signal_and_noise_samples(make_square_plots(240), 6)
    families = ["mean"] * 4 + ["entropy"] * 4 + [None]
    columns = [FeatureColumn("ti" if family else "dtm", f"b{n}", family=family) for n, family in enumerate(families)]
    selected = run_selection(
        make_selection_settings("importance", by="family", keep="dtm"), replace(samples, columns=tuple(columns))
    )
    assert selected.columns == [0, 1, 2, 3, 8]


def test_importance_falls_back_to_top_bands_with_a_note():
    rows, settings = make_square_plots(60), make_selection_settings("importance")
    samples = build_samples_from_rows(rows, np.zeros((9, 60)))
    selected = run_selection(settings, samples)
    assert len(selected.columns) == 3
    assert "3 bands that ranked highest" in summarize_selection(settings, samples, [selected], selected)["notes"][0]


def test_shuffled_labels_score_at_chance_after_selection_among_1000_noise_layers():
    rows, settings = (
        make_square_plots(120, n_classes=2),
        make_selection_settings("importance", splits=6, train=0.7, shuffles=1),
    )
    all_rows, scores = np.arange(120), {"inside": [], "leaky": []}
    train, test = all_rows[:60], all_rows[60:]
    for seed in range(5):
        samples = build_samples_from_rows(rows, np.random.default_rng(seed).normal(size=(1000, 120)))
        for mode, selection_rows in (("inside", train), ("leaky", all_rows)):
            values = samples.values[run_selection(settings, samples, selection_rows, "minimum_distance").columns]
            model = fit_classifier(make_classifier_settings("minimum_distance"), values[:, train], rows.target.y[train])
            scores[mode].append(np.mean(model.predict(values[:, test]) == rows.target.y[test]))
    assert np.mean(scores["inside"]) == pytest.approx(0.5, abs=0.06)
    assert np.mean(scores["leaky"]) > 0.58


@pytest.mark.parametrize(
    "options",
    [
        {"method": "importance"},
        {"method": "elimination"},
        {"method": "best_measure"},
        {"method": "window"},
        {"method": "window", "rule": "semivariogram"},
        {"method": "best_scenario"},
    ],
)
def test_selection_ignores_rows_outside_the_training_set(options):
    rows, settings = make_square_plots(60, 5), make_selection_settings(**options, splits=2, max_pixels=500)
    textures = [FeatureColumn("ti", f"s2_red_{m}_{w}", family=m) for m in ("mean", "variance") for w in (3, 5)]
    samples = build_samples_from_rows(
        rows, make_signal_and_noise_samples(rows, 2).values, [FeatureColumn("s2", "red"), *textures]
    )
    is_training = rows.plot < 36
    perturbed = replace(
        samples,
        values=np.where(is_training, samples.values, np.float32(1e6)),
        rows=replace(
            rows,
            target=replace(rows.target, y=np.where(is_training, rows.target.y, 0)),
            weight=np.where(is_training, 1.0, 50),
        ),
    )
    candidates = {"few": [0], "all": range(5)}
    first, second = (
        run_selection(settings, table, np.flatnonzero(is_training), candidates=candidates)
        for table in (samples, perturbed)
    )
    assert first == second
    json.dumps(summarize_selection(settings, samples, [first], first), allow_nan=False)


def test_subsampling_preserves_plot_weights():
    rows = make_square_plots(30, 10)
    rows = replace(rows, weight=1.0 + rows.plot % 4)
    train = np.flatnonzero((rows.plot > 4) & ((rows.plot != 7) | (np.arange(3000) % 100 < 3)))
    settings = make_selection_settings("importance", max_pixels=200)
    context = SelectionContext(
        settings,
        (),
        {},
        build_samples_from_rows(rows, np.zeros((1, 3000))),
        train,
        make_classifier_settings("lda"),
        0,
        0,
    )
    assert 175 < len(context.subsampled_rows) <= 200
    assert np.bincount(rows.plot, context.weight) == pytest.approx(np.bincount(rows.plot[train], rows.weight[train]))


def test_elimination_selects_the_informative_bands():
    samples = make_signal_and_noise_samples(make_square_plots(150), 37)
    selected = run_selection(make_selection_settings("elimination", sizes=[1, 3, 20, 99], tolerance=1.5), samples)
    assert selected.columns == [0, 1, 2]
    curve = {point["bands"]: point["mean"] for point in selected.evidence["curve"]}
    assert list(curve) == [1, 3, 20, 40]
    assert curve[3] > max(curve[1], curve[40])


def test_the_elimination_curve_of_noise_stays_at_chance():
    rows = make_square_plots(200, n_classes=2)
    samples = build_samples_from_rows(rows, np.random.default_rng(0).normal(size=(300, 200)))
    curve = run_selection(
        make_selection_settings("elimination", sizes=[8, 32]), samples, name="minimum_distance"
    ).evidence["curve"]
    assert np.mean([point["mean"] for point in curve]) == pytest.approx(0.5, abs=0.07)


def test_tolerance_is_relative_to_the_best_score():
    scores = np.array([0.5, 0.787, 0.789, 0.8, 0.8])
    assert [find_first_within_tolerance(scores, tolerance) for tolerance in (0, 1.5, 50)] == [3, 2, 0]


def test_first_scenario_is_selected_unless_exceeded_by_the_margin():
    settings, rows = make_selection_settings("best_scenario"), make_square_plots(120)
    candidates = {"first": [0, 3], "noise": [3, 4], "signal": [0, 1, 2]}
    selected = run_selection(settings, make_signal_and_noise_samples(rows, 2), candidates=candidates)
    assert (selected.columns, selected.evidence["chosen"]) == ([0, 1, 2], "signal")
    equal = {"first": [0, 1, 2, 3], "second": [0, 1, 2, 4]}
    selected_names = [
        run_selection(settings, make_signal_and_noise_samples(rows, 2, seed), candidates=equal).evidence["chosen"]
        for seed in range(12)
    ]
    assert selected_names.count("first") >= 10


def test_with_too_few_polygons_to_compare_the_first_scenario_is_used():
    samples = make_signal_and_noise_samples(make_square_plots(3, 3), 2)
    selected = run_selection(
        make_selection_settings("best_scenario"), samples, candidates={"first": [4], "second": [0]}
    )
    assert selected.columns == [4]
    assert "too few polygons" in selected.evidence["notes"][0]


def test_summary_reports_selection_frequencies():
    samples, settings = (
        make_signal_and_noise_samples(make_square_plots(90), 1),
        make_selection_settings("best_scenario"),
    )
    first, second = (
        run_selection(settings, samples, candidates={"a": [3], name: columns})
        for name, columns in (("b", [0, 1]), ("c", [0]))
    )
    summary = summarize_selection(settings, samples, [first, first, first, second], second)
    assert summary["bands"] == ["signal.b0"]
    assert summary["kept"] == [{"name": "signal.b0", "share": 1}, {"name": "signal.b1", "share": 0.75}]
    assert summary["choices"] == [{"choice": "b", "share": 0.75}, {"choice": "c", "share": 0.25}]
    assert summary["bands_per_split"] == [2, 2, 2, 1]


def publish_selection(directory, run, document):
    store = open_store(directory)
    store.write(f"{run}/selection.json", to_json(document))
    store.write_json(f"{run}/item.json", {"id": run, "collection": "site", "properties": {}})
    store.write_json(f"{run}/models/index.json", {"features": {}})
    store.write_json("latest.json", {"run": run, "period": None, "map": None, "accuracy": "", "report": ""})


def select_and_summarize(settings, samples, **options):
    selected = run_selection(settings, samples, **options)
    return summarize_selection(settings, samples, [selected], selected)


def test_reuse_matches_bands_by_name_and_notes_shared_plots(tmp_path):
    samples = make_signal_and_noise_samples(make_square_plots(90), 5)
    publish_selection(
        tmp_path / "a",
        "r1",
        {"lean": {"lda": select_and_summarize(make_selection_settings("elimination", sizes=3), samples)}},
    )
    reuse = make_selection_settings("reuse", run=tmp_path / "a")
    same = select_and_summarize(reuse, samples.take_columns([7, 2, 1, 0]), name="catboost")
    assert same["bands"] == ["signal.b2", "signal.b1", "signal.b0"]
    assert "optimistic" in same["notes"][0]

    elsewhere = select_and_summarize(
        reuse, make_signal_and_noise_samples(make_square_plots(90, corner=(400_000, 5_000_000)), 5)
    )
    assert elsewhere["notes"] == []
    publish_selection(tmp_path / "b", "r1", {"lean": {"lda": elsewhere}})
    assert (
        "optimistic"
        in select_and_summarize(make_selection_settings("reuse", run=tmp_path / "b" / "r1"), samples)["notes"][0]
    )
    assert pin_reused_run(reuse).run == str(tmp_path / "a" / "r1")


def test_reuse_names_what_is_ambiguous_or_missing(tmp_path):
    samples, summary = make_signal_and_noise_samples(make_square_plots(9), 1), {"bands": ["hs.b9"], "plot_marks": []}
    publish_selection(
        tmp_path, "r1", {"lean": {"lda": summary}, "leaner": {"catboost": summary, "random_forest": summary}}
    )
    for options, message in [
        ({}, r"2 selections \(lean, leaner\). Choose with `name`"),
        ({"name": "leen"}, "Did you mean 'lean'"),
        ({"name": "leaner"}, "Choose with `classifier_title`"),
        ({"name": "lean"}, "1 band that scenario all lacks: hs.b9"),
    ]:
        with pytest.raises(ExperimentError, match=message):
            run_selection(make_selection_settings("reuse", run=tmp_path, **options), samples)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "window", "sizes": 3}, "method window does not take sizes"),
        ({"method": "reuse"}, "needs `run`"),
        ({"method": "importance", "at_least": 11}, "only 10 splits"),
        ({"method": "magic"}, "method: must be 'importance'"),
    ],
)
def test_invalid_settings_raise_with_the_cause(options, message):
    with pytest.raises(RecipeError, match=message):
        make_selection_settings(**options)


@pytest.mark.parametrize("method", ["Importance", "elimination", "best measure", "window", "best_scenario"])
def test_settings_round_trip_through_json(method):
    settings = make_selection_settings(method)
    assert SelectionSettings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "importance", "keep": "nois"}, "Did you mean 'noise'"),
        ({"method": "elimination", "keep": ["noise", "signal"]}, "none is left to select"),
        ({"method": "window"}, "op: texture"),
    ],
)
def test_settings_incompatible_with_the_scenario_raise(options, message):
    with pytest.raises(ExperimentError, match=message):
        run_selection(make_selection_settings(**options), make_signal_and_noise_samples(make_square_plots(12), 1))
