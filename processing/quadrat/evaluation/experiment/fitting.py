"""The experiment's expensive step: select features if configured, fit a model, and predict the test rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from quadrat.estimators.tasks import fit_rows
from quadrat.evaluation.experiment.shared_samples import SharedSamples, share_samples
from quadrat.evaluation.selection import select_columns
from quadrat.evaluation.splits import Split
from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Workspace
from quadrat.recipe.classifiers import ClassifierSettings
from quadrat.recipe.selection import SelectionSettings
from quadrat.runs.accuracy import CandidateName
from quadrat.runs.selection_documents import SelectionEvidence
from quadrat.sampling.table import FeatureTable, SampleIndex
from quadrat.storage.store import Arrays, Store


@dataclass(frozen=True, eq=False)
class Candidate:
    """A scenario with a classifier."""

    scenario: str
    classifier: ClassifierSettings
    columns_by_scenario: Mapping[str, Sequence[int]]
    """The columns of the scenario, or of each scenario that `selection` selects from."""
    selection: SelectionSettings | None = None

    @property
    def name(self) -> tuple[str, str]:
        return self.scenario, self.classifier.title

    @property
    def columns(self) -> list[int]:
        """The distinct columns of `columns_by_scenario`."""
        return list(dict.fromkeys(column for columns in self.columns_by_scenario.values() for column in columns))

    def to_json(self) -> CandidateName:
        return {"scenario": self.scenario, "classifier": self.classifier.title}


class FitResult(NamedTuple):
    model_path: str
    """The model's path in the store, if it was saved."""
    columns: list[int]
    predicted: np.ndarray
    evidence: SelectionEvidence
    """Why the columns were selected. Empty without a selection."""


class _FitJob(NamedTuple):
    candidate: Candidate
    train: NDArray[np.uint8]
    test: NDArray[np.uint8]
    """One bit for each row."""
    seed: int


class CandidateFitter:
    def __init__(self, samples: FeatureTable, support_radius: int, seed: int, workspace: Workspace) -> None:
        self.samples, self.support_radius, self.seed, self.runner = samples, support_radius, seed, workspace.runner
        self.shared_samples = share_samples(samples, workspace.store)

    def fit(
        self, step: str, candidates: Sequence[Candidate], splits: Sequence[Split], *, save_models: bool = False
    ) -> dict[Candidate, list[FitResult]]:
        """Fit each candidate on each split, as one named step."""
        packed = [(self.pack_rows(split.train), self.pack_rows(split.test)) for split in splits]
        seeds = np.random.SeedSequence(self.seed).generate_state(len(splits)) >> 1
        jobs = [
            _FitJob(_remove_map_settings(candidate), train, test, int(seed))
            for candidate in candidates
            for (train, test), seed in zip(packed, seeds, strict=True)
        ]
        fits = iter(
            self.runner.map(step, partial(_run_fit_job, self.shared_samples, self.support_radius, save_models), jobs)
        )
        return {candidate: [next(fits) for _ in splits] for candidate in candidates}

    def pack_rows(self, indices: NDArray[np.int32]) -> NDArray[np.uint8]:
        """Return a bit mask over the rows of the samples, set at `indices`."""
        return np.packbits(np.bincount(indices, minlength=len(self.samples.rows.plot)))


def count_voters(classifier: ClassifierSettings, rows: SampleIndex, split_count: int) -> int:
    """Return how many of the first splits' models make the map.

    Polygons need every model that held one out.
    """
    return split_count if rows.is_zonal else min(classifier.voters or split_count, split_count)


def _remove_map_settings(candidate: Candidate) -> Candidate:
    """Return `candidate` without `voters`, which must not change the cache keys of its fits."""
    return replace(candidate, classifier=candidate.classifier.model_copy(update={"voters": None}))


def _run_fit_job(shared: SharedSamples, support_radius: int, save_model: bool, job: _FitJob) -> FitResult:
    samples, store, classifier = shared.load(), shared.store, job.candidate.classifier
    rows = samples.rows
    train, test = (np.flatnonzero(np.unpackbits(bits)) for bits in (job.train, job.test))
    columns, evidence = _get_or_select_columns(samples, store, support_radius, job, train)
    key = compute_digest(
        rows.key, [samples.column_keys[column] for column in columns], classifier, *job[1:], save_model
    )
    model_path = f"models/{key}.npz"

    @cache
    def fit_and_predict() -> Arrays:
        values = samples.values[np.ix_(np.array(columns), train)]
        model = fit_rows(classifier, values, rows, train, rows.weight, job.seed)
        if save_model and not store.exists(model_path):
            store.write_arrays(model_path, model.to_arrays())
        return {
            "predicted": model.predict(samples.test_values[np.ix_(np.array(columns), test)])
            if len(test)
            else rows.target.y[:0]
        }

    # Cache cleaning may have deleted the model but not its predictions.
    if save_model and not store.exists(model_path):
        fit_and_predict()
    predictions = store.get_or_compute_arrays(f"predictions/{key}.npz", fit_and_predict)
    return FitResult(model_path, columns, predictions["predicted"], evidence)


def _get_or_select_columns(
    samples: FeatureTable, store: Store, support_radius: int, job: _FitJob, train: NDArray[np.intp]
) -> tuple[list[int], SelectionEvidence]:
    candidate, settings, candidate_columns = job.candidate, job.candidate.selection, job.candidate.columns
    if settings is None:
        return candidate_columns, {}

    def run_selection() -> dict[str, Any]:
        selected = select_columns(
            settings, samples, candidate.columns_by_scenario, train, candidate.classifier, support_radius, job.seed
        )
        # Indices into the samples change with other scenarios; indices into `candidate_columns` do not.
        index_by_column = {column: index for index, column in enumerate(candidate_columns)}
        return {"places": [index_by_column[column] for column in selected.columns], "evidence": selected.evidence}

    inputs = {
        name: [(samples.column_keys[column], samples.columns[column]) for column in columns]
        for name, columns in candidate.columns_by_scenario.items()
    }
    key = compute_digest(samples.rows.key, inputs, settings, candidate.classifier, support_radius, job.train, job.seed)
    selected = store.get_or_compute_json(f"selections/{key}.json", run_selection)
    return [candidate_columns[index] for index in selected["places"]], selected["evidence"]
