import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import f_classif

from quadrat.evaluation.selection.context import SelectionContext
from quadrat.evaluation.selection.elimination import select_by_elimination
from tests.estimators.sample_tables import (
    make_classifier_settings,
    make_selection_settings,
    make_signal_and_noise_samples,
    make_square_plots,
)
from tests.support import skip_or_fail

pytestmark = pytest.mark.integration

RFE = """
suppressMessages(library(caret))
set.seed(1)
table <- read.csv("table.csv")
index <- lapply(strsplit(readLines("training_rows.txt"), " "), as.integer)
names(index) <- paste0("split", seq_along(index))
lda_by_f <- ldaFuncs
lda_by_f$rank <- function(object, x, y) {
  f <- sapply(x, function(band) oneway.test(band ~ y, var.equal = TRUE)$statistic)
  data.frame(Overall = f, var = names(x))[order(-f), ]
}
control <- rfeControl(functions = %s, method = "LGOCV", index = index)
found <- rfe(table[-1], factor(table$label), sizes = c(2, 3, 4, 8), rfeControl = control)
write.csv(found$results, "curve.csv")
writeLines(found$optVariables, "bands.txt")
writeLines(as.character(pickSizeTolerance(found$results, "Accuracy", 1.5, TRUE)), "tolerant.txt")
"""


def make_context(name, params, **options):
    samples = make_signal_and_noise_samples(make_square_plots(180), 17, strength=2)
    settings = make_selection_settings("elimination", sizes=[2, 3, 4, 8], **options)
    return SelectionContext(
        settings,
        samples.columns,
        {"all": range(20)},
        samples,
        np.arange(180),
        make_classifier_settings(name, **params),
        0,
        0,
    )


def run_caret(context, functions, directory):
    """Return caret's curve, bands and size within 1.5%, on the same table and splits."""
    if not shutil.which("Rscript"):
        skip_or_fail("R with caret")
    table = pd.DataFrame(
        context.samples.values.T.astype(float), columns=context.get_column_names(context.candidate_columns)
    )
    table.insert(0, "label", [f"c{label}" for label in context.samples.rows.target.y])
    table.to_csv(directory / "table.csv", index=False)
    (directory / "training_rows.txt").write_text(
        "".join(" ".join(map(str, s.train + 1)) + "\n" for s in context.splits)
    )
    (directory / "rfe.R").write_text(RFE % functions)
    subprocess.run(["Rscript", "rfe.R"], cwd=directory, check=True)
    bands, size_within_tolerance = ((directory / name).read_text().split() for name in ("bands.txt", "tolerant.txt"))
    return pd.read_csv(directory / "curve.csv"), set(bands), int(size_within_tolerance[0])


def rank_by_f_statistic(context, rows):
    return f_classif(
        context.get_values(context.selectable_columns, rows).T.astype(float), context.samples.rows.target.y[rows]
    )[0]


def test_with_one_ranking_and_classifier_the_curve_and_the_bands_equal_carets(tmp_path):
    context = make_context("lda", {"shrinkage": 0})
    curve, bands, size_within_tolerance = run_caret(context, "lda_by_f", tmp_path)
    selected = select_by_elimination(context, rank_by_f_statistic)
    actual = pd.DataFrame(selected.evidence["curve"])
    np.testing.assert_allclose(
        actual[["bands", "mean", "sd"]], curve[["Variables", "Accuracy", "AccuracySD"]], atol=1e-9
    )
    assert set(context.get_column_names(selected.columns)) == bands
    lenient = make_context("lda", {"shrinkage": 0}, tolerance=1.5)
    assert select_by_elimination(lenient, rank_by_f_statistic).evidence["size"] == size_within_tolerance


def test_forest_elimination_ranks_the_signal_and_approximates_carets_curve(tmp_path):
    context = make_context("random_forest", {"n_estimators": 100})
    curve, bands, _ = run_caret(context, "rfFuncs", tmp_path)
    selected = select_by_elimination(context)
    assert (
        {entry["name"] for entry in selected.evidence["ranking"][:3]}
        == set(context.get_column_names([0, 1, 2]))
        <= bands
    )
    assert [point["mean"] for point in selected.evidence["curve"]] == pytest.approx(
        curve["Accuracy"].tolist(), abs=0.04
    )
