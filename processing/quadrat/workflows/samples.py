"""A recipe's feature table and splits, in the forms that pandas and scikit-learn take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator

from quadrat.core.errors import ExperimentError
from quadrat.evaluation.splits import Split, make_splits
from quadrat.execution.cache import retry_on_cache_miss
from quadrat.execution.runner import Runner, ThreadRunner
from quadrat.graph.scenarios import compute_max_support_radius, get_scenario_layers, resolve_scenario_columns
from quadrat.graph.workspace import open_layer_graph
from quadrat.inference.resolution import resolve_recipe
from quadrat.recipe.loading import RecipeLike, load_recipe
from quadrat.recipe.recipe import Recipe
from quadrat.sampling.table import SampleIndex
from quadrat.workflows.python_inputs import open_python_recipe


class RecipeSplitter(BaseCrossValidator):
    """The splits of a recipe's `validation`, for the `cv` argument of scikit-learn. They index the complete table."""

    def __init__(self, splits: Sequence[Split], row_count: int) -> None:
        self.splits = splits
        self.row_count = row_count

    def __repr__(self) -> str:
        return f"RecipeSplitter({len(self.splits)} splits of {self.row_count} rows)"

    def split(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training and test row indices of each split. `y` and `groups` are ignored."""
        if X is not None and (row_count := X.shape[0] if hasattr(X, "shape") else len(X)) != self.row_count:
            raise ExperimentError(
                f"The splits index {self.row_count:,} rows, but X has {row_count:,}. Keep every row of the table."
            )
        if isinstance(X, pd.DataFrame | pd.Series) and not X.index.is_monotonic_increasing:
            raise ExperimentError("The splits index the rows in their original order. Restore it with sort_index().")
        return ((split.train.copy(), split.test.copy()) for split in self.splits)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return len(self.splits)


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """The rows that a run trains and tests on. It unpacks as `table, splits`."""

    table: pd.DataFrame
    """One float32 column for each feature, with NaN for missing, then `label` (or `target`) and `group`."""
    splits: RecipeSplitter
    """The recipe's splits, for any `cv` argument of scikit-learn. They need every row of `table`, in order."""
    scenarios: dict[str, list[str]]
    """The column names of each scenario."""
    weights: pd.Series
    """The pixel count that each row represents. It is above 1 in the plots that `validation.max_pixels` subsamples."""
    locations: gpd.GeoDataFrame
    """Each row's `plot` id, and its pixel centre or polygon."""
    notes: list[str]
    """The notes that a run would make about its inputs."""

    @property
    def X(self) -> pd.DataFrame:
        """The feature columns of `table`."""
        return self.table.iloc[:, :-2]

    @property
    def y(self) -> pd.Series:
        """The `label` or `target` column of `table`."""
        return self.table.iloc[:, -2]

    @property
    def groups(self) -> pd.Series:
        """The `group` column of `table`. The rows of one group stay on one side of every split."""
        return self.table["group"]

    def __iter__(self) -> Iterator[Any]:
        return iter((self.table, self.splits))

    def __repr__(self) -> str:
        return f"Samples({len(self.table)} rows, {self.X.shape[1]} features, {self.splits.get_n_splits()} splits)"


def load_samples(recipe: RecipeLike, *, workers: int | None = None, **overrides: Any) -> Samples:
    """Sample a recipe's layers at its plots, and split the rows as `quadrat.run` does. Nothing is published.

    Args:
        recipe: A path, URI, YAML text or mapping.
        workers: The number of threads. The default is one for each available core.
        **overrides: As for `quadrat.run`.

    Returns:
        The `Samples`: a feature table with a row for each pixel or polygon, and its splits.

    Example:
        >>> samples = quadrat.load_samples("recipe.yaml", repeats=4)
        >>> list(samples.X)[:2], samples.splits.get_n_splits()
        (['img.red', 'img.nir'], 4)
    """
    with open_python_recipe(load_recipe, recipe=recipe, **{"trust": (), **overrides}) as loaded_recipe:
        return _sample_recipe(loaded_recipe, ThreadRunner(workers))


@retry_on_cache_miss
def _sample_recipe(recipe: Recipe, runner: Runner) -> Samples:
    with open_layer_graph(recipe, runner) as graph:
        reference = graph.reference
        graph = graph.derive_graph(resolve_recipe(graph))
        layers = get_scenario_layers(graph)
        sampling = graph.unit.extract_features(reference, layers)
        samples = sampling.samples.drop_unlabeled_rows()
        scenarios = resolve_scenario_columns(graph, samples.columns)
        rows, notes = samples.rows, [*graph.list_notes(), *sampling.notes]
        plan = make_splits(rows, recipe.validation, compute_max_support_radius(layers, graph.grid))
    names, y = [column.name for column in samples.columns], rows.target.y
    table = pd.DataFrame(samples.values.T, columns=names)
    table["target" if recipe.target else "label"] = y if recipe.target else np.array(rows.classes)[y]
    table["group"] = rows.plots["group"].to_numpy()[rows.plot]
    return Samples(
        table=table,
        splits=RecipeSplitter(plan.splits, len(table)),
        scenarios={name: [names[index] for index in indices] for name, indices in scenarios.items()},
        weights=pd.Series(rows.weight, name="weight"),
        locations=_locate_rows(rows),
        notes=notes,
    )


def _locate_rows(rows: SampleIndex) -> gpd.GeoDataFrame:
    plots = rows.plots.iloc[rows.plot]
    geometries = plots.geometry.to_numpy()
    if rows.pixel is not None:
        geometries = gpd.points_from_xy(*rows.grid.transform * (rows.pixel[:, 1] + 0.5, rows.pixel[:, 0] + 0.5))
    return gpd.GeoDataFrame({"plot": plots["id"].to_numpy()}, geometry=geometries, crs=plots.crs)
