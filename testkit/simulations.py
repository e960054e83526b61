"""Seeded simulations with a known truth, which measure the error rates of the tests and the coverage of the intervals.

`python -m benchmarks.simulations` prints them. They use the product's splits, scores and tests with linear
discriminants, which are cheap enough to repeat a study hundreds of times, and in fewer studies with the ensemble.
"""

import tempfile
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from quadrat.estimators.tasks import fit_rows
from quadrat.evaluation.experiment import run_experiment
from quadrat.evaluation.scores import ClassificationScorer
from quadrat.evaluation.splits import make_splits
from quadrat.execution.runner import ThreadRunner, Workspace, create_temporary_workspace
from quadrat.features.context import FeatureContext
from quadrat.features.embedding.layer import build_embedding_layer
from quadrat.features.focal import build_focal_layer
from quadrat.recipe.classifiers import ClassifierSettings
from quadrat.recipe.embedding import EmbeddingSettings
from quadrat.recipe.focal import FocalSettings
from quadrat.recipe.validation import ValidationSettings
from quadrat.sampling.chip_supports import add_chip_supports
from quadrat.statistics.resampling import ALPHA, compute_confidence_interval, run_paired_test
from quadrat.storage.store import open_store
from quadrat.targets.metrics import compute_margins, compute_overall_metrics, cross_tabulate
from testkit.rasters import make_layer
from testkit.synthetic_plots import make_class_signal, make_recipe, make_rows, make_samples

METRICS = ("overall_accuracy", "macro_f1")
LDA = ClassifierSettings(name="lda", params={"shrinkage": 0})
ENSEMBLE = ClassifierSettings(name="ensemble")


class Measurement(NamedTuple):
    name: str
    value: float
    lower_bound: float | None = None
    upper_bound: float | None = None

    @property
    def is_within_bounds(self) -> bool:
        return (self.lower_bound is None or self.value >= self.lower_bound) and (
            self.upper_bound is None or self.value <= self.upper_bound
        )


@dataclass(frozen=True)
class SamplingDesign:
    """The parameters for drawing reference polygons from a simulated population."""

    polygons: tuple[int, ...]
    """Per class."""
    median_pixels: int
    log_size_std: float
    """The standard deviation of the logarithm of polygon size."""
    strength: float

    def draw_plots(self, rng):
        labels = np.repeat(np.arange(len(self.polygons)), self.polygons)
        sizes = self.median_pixels * rng.lognormal(0, self.log_size_std, len(labels))
        return make_rows(labels, np.ceil(sizes).clip(1, 200).astype(int))

    def draw_population(self, rng, strength):
        """Return the rows and values of enough new polygons that a model's score on them is its true score."""
        polygon_counts = tuple(count * (10_000 // sum(self.polygons)) for count in self.polygons)
        rows = replace(self, polygons=polygon_counts, median_pixels=1, log_size_std=0).draw_plots(rng)
        return rows, make_class_signal(rows, rng, strength)


ORDINARY = SamplingDesign((40, 30, 25, 15, 10), 4, 0.5, 1.8)
UNEQUAL = SamplingDesign((14, 10, 6, 4, 3), 6, 1.5, 2.2)
LARGE = SamplingDesign((400, 300, 250, 200, 150, 120, 100, 80), 1, 0, 2.2)
LARGE_GAIN = 0.24
"""The strength to add for a true gain of 0.06."""


def simulate_equal_feature_sets(studies: int, classifier=LDA, **validation) -> list[Measurement]:
    """Measure the false positive rate when comparing two equally good feature sets."""
    rng, tests = np.random.default_rng(11), []
    for seed in range(studies):
        scorer = _make_scorer(ORDINARY.draw_plots(rng), seed, validation)
        a, b = (
            _cross_validate(scorer, make_class_signal(scorer.rows, rng, ORDINARY.strength), classifier)[0] for _ in "ab"
        )
        tests.append({metric: run_paired_test(b[metric] - a[metric]) for metric in METRICS})

    def compute_rejection_rate(metric, key):
        return np.mean([test[metric][key] < ALPHA for test in tests])

    return [
        Measurement(
            "significant, overall accuracy", compute_rejection_rate("overall_accuracy", "p_value"), upper_bound=0.07
        ),
        Measurement("significant, macro F1", compute_rejection_rate("macro_f1", "p_value"), upper_bound=0.10),
        Measurement("significant by the plain t-test, macro F1", compute_rejection_rate("macro_f1", "p_value_plain")),
    ]


def simulate_real_gain(studies: int) -> list[Measurement]:
    """Measure the power to detect a gain of 0.06 with 1,600 plots, and the width of the intervals."""
    rng, strengths = np.random.default_rng(12), (LARGE.strength, LARGE.strength + LARGE_GAIN)
    landscapes = [LARGE.draw_population(np.random.default_rng(13), strength) for strength in strengths]
    detections, gains, widths = [], [], []
    for seed in range(studies):
        scorer = _make_scorer(LARGE.draw_plots(rng), seed, {})
        # The two sets share half of their noise variance, as they do when bands are added.
        shared, *independent_noise = (make_class_signal(scorer.rows, rng, 0) for _ in range(3))
        signal = np.eye(len(LARGE.polygons))[:, scorer.rows.target.y]
        values = [
            strength * signal + (shared + noise) / 2**0.5
            for strength, noise in zip(strengths, independent_noise, strict=True)
        ]
        (a, b), models = zip(*(_cross_validate(scorer, candidate) for candidate in values), strict=True)
        true_a, true_b = map(_compute_true_scores, models, landscapes, strict=True)
        gains.append(true_b - true_a)
        detections.append(
            [
                run_paired_test(b[metric] - a[metric])["p_value"] < ALPHA and b[metric].mean > a[metric].mean
                for metric in METRICS
            ]
        )
        widths += [
            np.abs(np.array(compute_confidence_interval(candidate[METRICS[0]])) - candidate[METRICS[0]].mean).max()
            for candidate in (a, b)
        ]
    return [
        *(
            Measurement(f"true gain, {metric}", gain)
            for metric, gain in zip(METRICS, np.mean(gains, axis=0), strict=True)
        ),
        *(
            Measurement(f"detected, {metric}", rate, lower_bound=0.9)
            for metric, rate in zip(METRICS, np.mean(detections, axis=0), strict=True)
        ),
        Measurement("widest half-interval of overall accuracy", max(widths), upper_bound=0.04),
    ]


def simulate_coverage(design: SamplingDesign, studies: int, classifier=LDA, **validation) -> list[Measurement]:
    """Measure how often the 95% interval contains the score of a study's models on new polygons."""
    rng, intervals, truths = np.random.default_rng(14), [], []
    landscape = design.draw_population(rng, design.strength)
    for seed in range(studies):
        scorer = _make_scorer(design.draw_plots(rng), seed, validation)
        scores, model = _cross_validate(scorer, make_class_signal(scorer.rows, rng, design.strength), classifier)
        intervals.append([compute_confidence_interval(scores[metric]) for metric in METRICS])
        truths.append(_compute_true_scores(model, landscape))
    (low, high), truth = np.moveaxis(intervals, 2, 0), np.mean(truths, axis=0)
    covered = ((low <= truth) & (truth <= high)).mean(axis=0)
    return [
        Measurement(f"covered, {metric}", rate, lower_bound=0.9) for metric, rate in zip(METRICS, covered, strict=True)
    ]


def simulate_selection_among_noise(studies: int, repeats: int, classifier="minimum_distance") -> list[Measurement]:
    """Measure the accuracy for two equal classes of the 10 best of 1,000 noise layers. Chance is 0.5."""
    rng, inside, before = np.random.default_rng(15), [], []
    selection = {"of": "all", "method": "elimination", "sizes": [10], "tolerance": 99, "splits": 2, "shuffles": 1}
    for _ in range(studies):
        rows = make_rows(rng.permutation(80) % 2)
        samples = make_samples(rows, rng.normal(size=(1000, 80)))
        settings = {"selection": {"selected": selection}, "classifiers": classifier, "repeats": repeats}
        experiment = _run_experiment(samples, {"all": range(1000)}, map={"scenario": "selected"}, **settings)
        inside.append(experiment.accuracy["map_accuracy"]["overall_accuracy"]["mean"])
        means = [samples.values[:, rows.target.y == label].mean(axis=1) for label in (0, 1)]
        best = np.argsort(-np.abs(means[0] - means[1]))[:10]
        before.append(_cross_validate(_make_scorer(rows, 0, {}), samples.values[best])[0]["overall_accuracy"].mean)
    return [
        Measurement("selected inside each split", np.mean(inside), lower_bound=0.45, upper_bound=0.55),
        Measurement("selected before splitting, as we do not", np.mean(before)),
    ]


def simulate_best_of_six(studies: int, repeats: int) -> list[Measurement]:
    """Measure by how much the best of six equal scenarios exceeds their mean macro F1, with 40 polygons."""
    rng, naive, nested = np.random.default_rng(16), [], []
    for _ in range(studies):
        rows = make_rows(np.arange(40) % 4, 4)
        samples = make_samples(rows, np.vstack([make_class_signal(rows, rng, 1.5) for _ in range(6)]))
        accuracy = _run_experiment(
            samples, {f"s{i}": range(4 * i, 4 * i + 4) for i in range(6)}, repeats, classifiers=LDA
        ).accuracy
        scores = [result["macro_f1"]["mean"] for result in accuracy["results"]]
        naive.append(max(scores) - np.mean(scores))
        nested.append(accuracy["map_accuracy"]["macro_f1"]["mean"] - np.mean(scores))
    return [
        Measurement("the naive score", np.mean(naive)),
        Measurement("the nested estimate", np.mean(nested), lower_bound=-0.03, upper_bound=0.03),
    ]


def simulate_wide_window_on_noise(studies: int, classifier=LDA, *, chained: bool) -> list[Measurement]:
    """Measure the accuracy of 49 px means of pure noise, for five classes with clustered plots. Chance is 0.2.

    Separate clusters are assigned to a split as units. `chained` ones touch, so a spatial buffer drops training pixels.
    """
    rng, scores = np.random.default_rng(17), {24: [], 0: []}
    for seed in range(studies):
        cluster, index_in_cluster = np.divmod(np.arange(160 if chained else 120), 4)
        if chained:
            corners = np.column_stack([np.zeros_like(index_in_cluster), (4 * cluster + index_in_cluster) * 20])
        else:
            corners = np.column_stack(np.divmod(cluster, 6)) * 80 + np.column_stack(np.divmod(index_in_cluster, 2)) * 8
        rows = make_rows(rng.permutation(cluster.max() + 1)[cluster] % 5, 4, corners + 24)
        noise = rng.standard_normal((30, *(rows.pixel.max(axis=0) + 25)), np.float32)
        values = ndimage.uniform_filter(noise, (1, 49, 49))[:, *rows.pixel.T]
        for support_radius, accuracies in scores.items():
            scorer = _make_scorer(rows, seed, {"repeats": 6, "train": 0.8}, support_radius)
            accuracies.append(_cross_validate(scorer, values, classifier)[0]["overall_accuracy"].mean)
    return [
        Measurement("with a spatial buffer", np.mean(scores[24]), lower_bound=0.1, upper_bound=0.25),
        Measurement("without a spatial buffer", np.mean(scores[0])),
    ]


def simulate_adaptive_window_on_noise(studies: int) -> list[Measurement]:
    """Measure the accuracy of adaptive 15 px means of pure noise, for five classes in touching clusters. Chance is 0.2.

    The noise is smoothed over 5 px, so that many windows shift.
    """
    rng, settings = np.random.default_rng(19), FocalSettings(of="blurred", window=15, statistics="mean", adaptive=True)
    cluster, scores = np.arange(160) // 4, []
    corners = np.column_stack([np.full(len(cluster), 16), 16 + 6 * np.arange(len(cluster))])
    for seed in range(studies):
        image = make_layer(rng.standard_normal((20, *(corners.max(axis=0) + 18)), np.float32))
        with create_temporary_workspace() as workspace:
            context = FeatureContext("blurred", image.grid, workspace, {"image": image})
            blurred = build_focal_layer(FocalSettings(of="image", window=5, statistics="mean"), context)
            layer = build_focal_layer(settings, replace(context, name="context", inputs={"blurred": blurred}))
        labels = rng.permutation(cluster.max() + 1)[cluster] % 5
        rows, shuffled_rows = make_rows(labels, 4, corners), make_rows(rng.permutation(labels), 4, corners)
        values = layer.read()[:, *rows.pixel.T]
        designs = (rows, layer.support_radius), (rows, 0), (shuffled_rows, layer.support_radius)
        scorers = [_make_scorer(design, seed, {"repeats": 6, "train": 0.9}, radius) for design, radius in designs]
        scores.append([_cross_validate(scorer, values)[0]["overall_accuracy"].mean for scorer in scorers])
    buffered, unbuffered, shuffled = np.mean(scores, axis=0)
    return [
        Measurement("with a spatial buffer", buffered, lower_bound=0.1, upper_bound=0.25),
        Measurement("without a spatial buffer", unbuffered),
        Measurement("with labels shuffled among plots", shuffled, lower_bound=0.1, upper_bound=0.25),
    ]


def simulate_embeddings_on_noise(studies: int, **options) -> list[Measurement]:
    """Measure the accuracy of embeddings of pure noise, for five classes with clustered plots. Chance is 0.2."""
    settings = EmbeddingSettings(of=("image",), **options)
    rng, chip, size, scores = np.random.default_rng(18), settings.chip, 10 * settings.chip, []
    image = make_layer(rng.random((3, size, size), np.float32))
    with create_temporary_workspace() as workspace:
        layer = build_embedding_layer(settings, FeatureContext("deep", image.grid, workspace, {"image": image}))
        pixels = layer.read()
    cluster_count = 30
    cluster = np.arange(4 * cluster_count) // 4
    for seed in range(studies):
        corners = rng.integers(0, size - chip // 2 - 2, (cluster_count, 2))[cluster]
        corners += rng.integers(0, chip // 2, corners.shape)
        rows = make_rows(cluster % 5, 4, corners)
        shuffled_rows = make_rows(rng.permutation(cluster) % 5, 4, corners)
        designs = add_chip_supports(rows, [layer]), rows, add_chip_supports(shuffled_rows, [layer])
        scorers = [_make_scorer(design, seed, {"repeats": 6, "train": 0.7}) for design in designs]
        scores.append(
            [_cross_validate(scorer, pixels[:, *rows.pixel.T])[0]["overall_accuracy"].mean for scorer in scorers]
        )
    separated, unseparated, shuffled = np.mean(scores, axis=0)
    return [
        Measurement("with chips on one side", separated, lower_bound=0.1, upper_bound=0.25),
        Measurement("with chips on both sides", unseparated),
        Measurement("with labels shuffled among plots", shuffled, lower_bound=0.1, upper_bound=0.25),
    ]


def _make_scorer(rows, seed, validation, support_radius=0):
    return ClassificationScorer(
        rows, make_splits(rows, ValidationSettings(seed=seed, **validation), support_radius), rows.weight
    )


def _cross_validate(scorer, values, classifier=LDA):
    """Return the overall scores, and the last split's model."""
    rows, values, predictions = scorer.rows, np.asarray(values, np.float32), []
    for train, test, _ in scorer.plan.splits:
        model = fit_rows(classifier, values[:, train], rows, train, rows.weight, 0)
        predictions.append(model.predict(values[:, test]))
    return scorer.score(predictions).overall, model


def _compute_true_scores(model, landscape):
    rows, values = landscape
    confusion = cross_tabulate(model.predict(values.astype(np.float32)), rows.target.y, None, (len(rows.classes),) * 2)
    return np.array([compute_overall_metrics(compute_margins(confusion))[metric] for metric in METRICS])


def _run_experiment(samples, scenarios, repeats, **settings):
    recipe = make_recipe(scenarios, validation={"repeats": repeats}, **settings)
    with tempfile.TemporaryDirectory() as directory:
        return run_experiment(recipe, samples, scenarios, 0, Workspace(open_store(directory), ThreadRunner(1)))


SIMULATIONS = {
    "Two equal feature sets, 120 polygons, 400 studies": lambda: simulate_equal_feature_sets(400),
    "The same with 5 folds x 10, 150 studies": lambda: simulate_equal_feature_sets(150, folds=5),
    "A real gain, 1,600 plots, 60 studies": lambda: simulate_real_gain(60),
    "Intervals, 120 polygons, 200 studies": lambda: simulate_coverage(ORDINARY, 200),
    "Intervals, 37 very unequal polygons, 200 studies": lambda: simulate_coverage(UNEQUAL, 200),
    "The same with 5 folds x 10, 200 studies": lambda: simulate_coverage(UNEQUAL, 200, folds=5),
    "Shuffled labels, 1,000 noise layers, 12 studies": lambda: simulate_selection_among_noise(12, 10),
    "The best of six equal scenarios, 30 studies": lambda: simulate_best_of_six(30, 20),
    "A wide window on noise, clusters apart, 15 studies": lambda: simulate_wide_window_on_noise(15, chained=False),
    "A wide window on noise, clusters chained, 15 studies": lambda: simulate_wide_window_on_noise(15, chained=True),
    "An adaptive window on noise, 15 studies": lambda: simulate_adaptive_window_on_noise(15),
    "Embeddings of noise, 30 studies (needs the extra)": lambda: simulate_embeddings_on_noise(30),
    "Ensemble: two equal feature sets, 10 splits, 200 studies": lambda: simulate_equal_feature_sets(
        200, ENSEMBLE, repeats=10
    ),
    "Ensemble: intervals, 37 very unequal polygons, 10 splits, 60 studies": lambda: simulate_coverage(
        UNEQUAL, 60, ENSEMBLE, repeats=10
    ),
    "Ensemble: shuffled labels, 1,000 noise layers, 6 studies": lambda: simulate_selection_among_noise(6, 2, ENSEMBLE),
    "Ensemble: a wide window on noise, clusters apart, 6 studies": lambda: simulate_wide_window_on_noise(
        6, ENSEMBLE, chained=False
    ),
    "Ensemble: a wide window on noise, clusters chained, 6 studies": lambda: simulate_wide_window_on_noise(
        6, ENSEMBLE, chained=True
    ),
}
