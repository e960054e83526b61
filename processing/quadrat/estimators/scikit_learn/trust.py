"""Which Python types a stored estimator may contain. Loading one imports its types, and prediction calls them."""

import importlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from quadrat.core.errors import ExperimentError
from quadrat.storage.store import Arrays

TYPES_KEY = "types"
"""The array that lists the types of a model that skops does not trust by default. skops refuses any other."""
TRUSTED_TYPES_KEY = "trusted_types"
"""The array that lists those that the user trusts. `apply_trust` replaces whatever a run's file has there."""

SAFE_TYPES = frozenset(
    (
        *(f"numpy.{name}" for name in ("dtype", "mean", "median", "max", "min")),
        "scipy.interpolate._bsplines.BSpline",
        "scipy.interpolate._bsplines._BSpline",
        "sklearn.calibration._CalibratedClassifier",
        "sklearn.calibration._SigmoidCalibration",
        "sklearn.calibration._TemperatureScaling",
        "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
        "sklearn.gaussian_process._gpc._BinaryGaussianProcessClassifierLaplace",
        "sklearn.impute._iterative._ImputerTriplet",
        "sklearn.neighbors._ball_tree.BallTree",
        "sklearn.neighbors._kd_tree.KDTree",
        "sklearn.tree._tree.Tree",
        "sklearn.utils._bunch.Bunch",
    )
)
"""Numerical types that scikit-learn's estimators contain. None imports, evaluates, or opens a file."""
SAFE_MODULES = frozenset(
    f"sklearn.{name}"
    for name in (
        *("_loss.loss", "gaussian_process.kernels", "model_selection._split", "neural_network._stochastic_optimizers"),
        *("feature_selection._mutual_info", "feature_selection._univariate_selection"),
        *("metrics._classification", "metrics._dist_metrics", "metrics._ranking", "metrics._regression"),
        "metrics._scorer",
    )
)
"""The same holds for whatever these modules define, but not for what they import."""

_TRUSTED_TYPES: ContextVar[frozenset[str]] = ContextVar("trusted_types", default=frozenset())


@contextmanager
def trust_types(types: Any) -> Iterator[None]:
    """Trust classes and functions, or their names as "module.name", in the calling thread."""
    types = [types] if isinstance(types, str) or callable(types) else types
    names = (entry if isinstance(entry, str) else f"{entry.__module__}.{entry.__name__}" for entry in types)
    token = _TRUSTED_TYPES.set(frozenset(names))
    try:
        yield
    finally:
        _TRUSTED_TYPES.reset(token)


def get_trusted_types() -> frozenset[str]:
    return _TRUSTED_TYPES.get()


def apply_trust(arrays: Arrays, trusted_types: Collection[str], subject: str) -> Arrays:
    """Return the arrays of a model from a stored run, with `trusted_types` as the only ones that it may load."""
    if TYPES_KEY not in arrays:
        return arrays
    validate_types(types := arrays[TYPES_KEY].tolist(), trusted_types, subject)
    return {**arrays, TRUSTED_TYPES_KEY: np.array([name for name in types if name in trusted_types], str)}


def validate_types(types: Iterable[str], trusted_types: Collection[str], subject: str) -> None:
    """Raise unless each of `types` is safe or trusted. No module is imported that is not in `SAFE_MODULES`."""
    if untrusted := [name for name in types if name not in trusted_types and not is_safe_type(name)]:
        raise ExperimentError(
            f"{subject} contains code from outside scikit-learn, which would be imported and run whenever the stored "
            f"model is loaded. If you trust it, pass trust={untrusted} in Python, or --trust with each name."
        )


def is_safe_type(name: str) -> bool:
    module_name, _, attribute = name.rpartition(".")
    if module_name not in SAFE_MODULES:
        return name in SAFE_TYPES
    return getattr(getattr(importlib.import_module(module_name), attribute, None), "__module__", None) == module_name
