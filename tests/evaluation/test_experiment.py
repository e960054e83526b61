import json
import pickle
from dataclasses import replace
from importlib.resources import files

import jsonschema
import numpy as np
import pytest
from sklearn import metrics

from quadrat.estimators import load_model
from quadrat.evaluation.experiment import fitting, run_experiment, shared_samples
from quadrat.evaluation.splits import make_splits
from quadrat.execution.runner import ThreadRunner, Workspace
from quadrat.storage.store import open_store, to_json
from testkit.synthetic_plots import make_class_signal, make_recipe, make_rows, make_samples

SCHEMA = json.loads(files("quadrat.runs").joinpath("accuracy.schema.json").read_text())
SCENARIOS = {"weak": range(4), "strong": range(4, 8), "twin": range(8, 12)}
LABELS = [*np.arange(60) % 3, 3]


def make_site_samples(**options):
    """Return three classes of 20 polygons, and one of a single polygon. Some rows represent several pixels."""
    rng = np.random.default_rng(0)
    rows = make_rows(LABELS, rng.integers(1, 12, 61), **options)
    rows = replace(rows, weight=1.0 + 2 * (rows.plot % 5 == 0))
    return make_samples(rows, np.vstack([make_class_signal(rows, rng, strength) for strength in (0.5, 2.5, 2.5)]))


def run_site_experiment(workspace, samples=None, scenarios=SCENARIOS, validation=None, support_radius=0, **settings):
    recipe = make_recipe(scenarios, {"repeats": 8} | (validation or {}), **settings)
    return run_experiment(recipe, samples or make_site_samples(), scenarios, support_radius, workspace)


def serialize_accuracy(experiment):
    return json.loads(to_json({"format": 1, "classes": [], "left_out": [], "notes": [], **experiment.accuracy}))


@pytest.fixture
def fitted_tables(monkeypatch):
    """The training table of every model that is fitted."""
    tables, fit_rows = [], fitting.fit_rows
    monkeypatch.setattr(fitting, "fit_rows", lambda *args: tables.append(args[1]) or fit_rows(*args))
    return tables


def test_scores_are_those_of_the_stored_models_by_scikit_learn(workspace):
    samples = make_site_samples()
    rows, experiment = samples.rows, run_site_experiment(workspace, samples)
    result, confusion = experiment.accuracy["results"][1], 0
    splits = make_splits(rows, make_recipe(SCENARIOS, {"repeats": 8}).validation, 0).splits
    for i, (stored, split) in enumerate(zip(experiment.get_or_fit_models("strong", "lda"), splits, strict=True)):
        model = load_model(workspace.store.read_arrays(stored.path))
        pair = rows.target.y[split.test], model.predict(samples.values[np.ix_(stored.columns, split.test)])
        weight, plot = rows.weight[split.test], rows.plot[split.test]
        f1 = metrics.f1_score(*pair, labels=[0, 1, 2], average=None, sample_weight=weight)
        by_polygon = metrics.accuracy_score(*pair, sample_weight=1 / np.bincount(plot)[plot])
        assert result["macro_f1"]["values"][i] == pytest.approx(f1.mean())
        assert result["per_class"]["class 1"]["f1"]["values"][i] == pytest.approx(f1[1])
        assert result["by_polygon"]["overall_accuracy"]["values"][i] == pytest.approx(by_polygon)
        confusion += metrics.confusion_matrix(*pair, labels=range(4), sample_weight=weight).T
    assert result["confusion"] == confusion.tolist()


def test_real_difference_is_significant_and_a_tie_is_not(workspace):
    experiment = run_site_experiment(workspace)
    comparisons = experiment.accuracy["comparisons"]
    macro = {(c["a"]["scenario"], c["b"]["scenario"]): c for c in comparisons if c["metric"] == "macro_f1"}
    assert {pair: c["significant"] for pair, c in macro.items()} == {
        ("weak", "strong"): True,
        ("weak", "twin"): True,
        ("strong", "twin"): False,
    }
    assert macro["weak", "strong"]["difference"] > 0.2
    assert {c["class"] for c in comparisons if c["exploratory"]} == {"class 0", "class 1", "class 2"}
    assert experiment.accuracy["verdicts"][0].startswith("We cannot tell whether")
    assert experiment.accuracy["verdicts"][1].startswith(
        f"{experiment.selected_candidate[0]} is better than weak: macro F1 +"
    )


def test_a_class_of_one_polygon_is_named_and_not_scored(workspace):
    experiment = run_site_experiment(workspace)
    assert experiment.accuracy["validation"]["not_scored"] == ["class 3"]
    assert serialize_accuracy(experiment)["results"][0]["per_class"]["class 3"]["f1"]["mean"] is None
    assert any("not scored" in note and "class 3" in note for note in experiment.notes)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("options", "validation"),
    [
        ({}, {"repeats": 1}),
        ({}, {"folds": 30, "repeats": 1}),
        ({}, {"blocks": 900, "buffer": 10}),
        ({}, {"split": "pixel"}),
        ({"unit": "polygon"}, {}),
        ({"held_out": np.arange(61) < 30}, {"reference": {"path": "check.gpkg"}}),
    ],
)
def test_every_design_matches_the_schema_and_has_intervals(workspace, options, validation):
    experiment = run_site_experiment(
        workspace, make_site_samples(**options), {"weak": range(4), "strong": range(4, 8)}, validation
    )
    accuracy = serialize_accuracy(experiment)
    jsonschema.Draft202012Validator(SCHEMA).validate(accuracy)
    score = accuracy["results"][1]["overall_accuracy"]
    assert 0.5 < score["ci95"][0] < score["mean"] < score["ci95"][1] < 1
    assert accuracy["comparisons"][1]["significant"]
    assert (
        accuracy["validation"]["optimistic"]
        == ("split" in validation)
        == ("optimistic" in experiment.accuracy["verdicts"][-1])
    )


@pytest.mark.parametrize(
    ("options", "validation"),
    [
        ({"corners": np.column_stack(np.divmod(np.arange(61), 8)) * 4}, {}),
        ({"held_out": np.arange(61) < 30, "groups": np.arange(61) % 50}, {"reference": {"path": "check.gpkg"}}),
    ],
)
def test_buffer_violations_and_shared_groups_are_flagged_optimistic(workspace, options, validation):
    experiment = run_site_experiment(
        workspace, make_site_samples(**options), {"all": range(4)}, validation, support_radius=10
    )
    assert experiment.accuracy["validation"]["optimistic"]
    assert experiment.notes[0].startswith("The scores are optimistic")


def test_a_rerun_fits_nothing_and_a_changed_scenario_only_itself(workspace, fitted_tables):
    settings = {"map": {"scenario": "strong"}}
    first = run_site_experiment(workspace, **settings)
    fitted_tables.clear()
    assert serialize_accuracy(run_site_experiment(workspace, **settings)) == serialize_accuracy(first)
    assert not fitted_tables
    moved = make_site_samples().take_columns([*range(4, 12), 0, 1])
    run_site_experiment(workspace, moved, {"strong": range(4), "twin": range(4, 8), "weak": [8, 9]}, **settings)
    assert [len(table) for table in fitted_tables] == [2] * 8


def test_a_model_that_was_cleared_from_the_store_is_fitted_again(workspace):
    path = run_site_experiment(workspace).get_or_fit_models("weak", "lda")[0].path
    workspace.store.delete(path)
    run_site_experiment(workspace)
    assert workspace.store.exists(path)


class RemoteRunner(ThreadRunner):
    """Like a worker on another machine, it has only the pickled task and the store."""

    def map(self, name, function, items):
        shared_samples._tables_in_memory.clear()
        payloads = [pickle.dumps((function, item)) for item in items]
        assert all(len(payload) < 5000 for payload in payloads)
        return [function(item) for function, item in map(pickle.loads, payloads)]


def test_remote_workers_give_the_same_results(workspace, tmp_path):
    settings = {"selection": {"pick": {"of": ["weak", "twin"], "method": "best_scenario", "splits": 2}}}
    local = run_site_experiment(workspace, support_radius=1, **settings)
    remote = run_site_experiment(
        Workspace(open_store(tmp_path / "remote"), RemoteRunner()), support_radius=1, **settings
    )
    assert serialize_accuracy(remote) == serialize_accuracy(local)
    assert to_json(remote.selections) == to_json(local.selections)


def test_selection_sees_only_training_rows_and_its_candidates_are_not_reported(workspace, monkeypatch):
    training_sets, select = [], fitting.select_columns
    monkeypatch.setattr(fitting, "select_columns", lambda *args: training_sets.append(tuple(args[3])) or select(*args))
    scenarios = {"auto: weak": range(4), "auto: strong": range(4, 8)}
    samples, selection = make_site_samples(), {"auto": {"of": list(scenarios), "method": "best_scenario", "splits": 2}}
    experiment = run_site_experiment(workspace, samples, scenarios, selection=selection)
    splits = make_splits(samples.rows, make_recipe(scenarios, {"repeats": 8}).validation, 0).splits
    assert set(training_sets) == {tuple(split.train) for split in splits} | {tuple(range(len(samples.rows.plot)))}
    assert [result["scenario"] for result in experiment.accuracy["results"]] == ["auto"]
    assert experiment.selections["auto"]["lda"]["bands"] == [f"image.b{i}" for i in range(4, 8)]


def test_map_settings_determine_the_candidate_and_refit(workspace, fitted_tables):
    samples = make_site_samples()
    assert run_site_experiment(workspace, map=False).selected_candidate[0] != "weak"
    named = run_site_experiment(workspace, samples, map={"scenario": "weak", "method": "refit"})
    expected = named.accuracy["map_accuracy"]
    assert named.selected_candidate == ("weak", "lda")
    assert not expected["picked_as_best"]
    assert expected["macro_f1"]["mean"] == named.accuracy["results"][0]["macro_f1"]["mean"]
    assert len(named.get_or_fit_models("weak", "lda")) == 1
    assert np.array_equal(fitted_tables[-1], samples.values[:4])


def test_accuracy_increases_with_agreement(workspace):
    levels = run_site_experiment(workspace, scenarios={"all": range(8)}, validation={"repeats": 30}).accuracy[
        "map_accuracy"
    ]
    levels = levels["by_agreement"]
    assert sum(level["share"] for level in levels) == pytest.approx(1)
    assert levels[3]["accuracy"] > levels[1]["accuracy"] + 0.1


def test_two_polygons_per_class_give_a_valid_document(workspace):
    rows = make_rows([0, 0, 1, 1], 3)
    samples = make_samples(rows, np.random.default_rng(0).normal(size=(2, 12)))
    accuracy = serialize_accuracy(run_site_experiment(workspace, samples, {"a": [0], "b": [1]}))
    jsonschema.Draft202012Validator(SCHEMA).validate(accuracy)
    scores = [result["macro_f1"]["mean"] for result in accuracy["results"]]
    assert accuracy["map_accuracy"]["macro_f1"]["mean"] == pytest.approx(np.mean(scores))


def test_the_audit_ranks_a_wrong_label_first_and_names_the_right_one(workspace):
    truth = make_rows(LABELS, 4)
    values = make_class_signal(truth, np.random.default_rng(1), 6)
    samples = make_samples(make_rows([*LABELS[:7], 2, *LABELS[8:]], 4), values)
    review = run_site_experiment(workspace, samples, {"all": range(4)}, {"audit": True}).review
    assert list(review) == ["id", "label", "likely_class", "evidence", "rank", "verdict", "geometry"]
    assert review.loc[0, ["id", "label", "likely_class", "rank", "verdict"]].tolist() == [
        "7",
        "class 2",
        "class 1",
        1,
        "",
    ]
    assert (review["evidence"] > 0).sum() == 1
    assert review.crs == truth.plots.crs
    assert np.isnan(review["evidence"].iloc[-1])


def test_folds_that_lack_a_class_are_pooled_so_that_a_missed_class_still_counts(workspace):
    rows = make_rows(np.repeat([0, 1], [36, 4]))
    samples = make_samples(rows, np.ones((1, 40)))
    accuracy = run_site_experiment(workspace, samples, {"blind": [0]}, {"folds": 40, "repeats": 1}).accuracy
    assert accuracy["validation"]["pooled"]
    assert accuracy["results"][0]["macro_f1"]["mean"] == pytest.approx((2 * 36 / (40 + 36) + 0) / 2)


def test_comparisons_grow_linearly_with_many_results(workspace):
    scenarios = {f"s{index}": [index % 4] for index in range(18)} | {"strong": range(4, 8)}
    accuracy = run_site_experiment(workspace, None, scenarios, {"repeats": 3}, map={"scenario": "s5"}).accuracy
    macro_f1 = [entry for entry in accuracy["comparisons"] if entry["metric"] == "macro_f1"]
    pairs = [frozenset((entry["a"]["scenario"], entry["b"]["scenario"])) for entry in macro_f1]
    expected = {frozenset((a, b)) for a in ("strong", "s0", "s5") for b in scenarios if a != b}
    assert len(pairs) == len(expected) == 51
    assert set(pairs) == expected
    smallest = min(macro_f1, key=lambda entry: entry["p_value"])
    assert smallest["p_value_holm"] == pytest.approx(min(1, smallest["p_value"] * 19 * 18 / 2))


def test_voters_limit_the_map_and_its_agreement_but_not_the_scores(workspace):
    scenarios = {"weak": range(4)}
    full, limited = (
        run_site_experiment(workspace, scenarios=scenarios, classifiers={"name": "lda", "voters": voters})
        for voters in (None, 4)
    )
    first_splits = run_site_experiment(workspace, scenarios=scenarios, validation={"repeats": 4})
    paths = [[model.path for model in run.get_or_fit_models("weak", "lda")] for run in (full, limited, first_splits)]
    assert len(paths[0]) == 8
    assert paths[1] == paths[0][:4] == paths[2]
    documents = [serialize_accuracy(run) for run in (full, limited, first_splits)]
    assert documents[1]["results"] == documents[0]["results"]
    agreements = [document["map_accuracy"]["by_agreement"] for document in documents]
    assert agreements[0] != agreements[1] == agreements[2]
