"""The unfitted estimator objects that this process was given. A recipe holds only their digests."""

import re
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from quadrat.core.errors import RecipeError
from quadrat.execution.keys import compute_digest
from quadrat.recipe.classifiers import EstimatorObjectParameters

_TEMPLATES: WeakValueDictionary[str, EstimatorTemplate] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class EstimatorTemplate:
    """Recipes can refer to it for as long as the caller of `register_template` holds it."""

    estimator: Any
    trusted_types: frozenset[str]
    digest: str

    @property
    def description(self) -> str:
        return " ".join(re.sub(r" at 0x[0-9a-f]+", "", repr(self.estimator)).split())


def register_template(estimator: Any, trusted_types: frozenset[str]) -> EstimatorTemplate:
    """Register an unfitted `estimator`, under a digest of its parameters and of the code of `trusted_types`."""
    import joblib

    digest = compute_digest(joblib.hash(estimator), [_read_module_version(name) for name in sorted(trusted_types)])
    return _TEMPLATES.setdefault(digest, EstimatorTemplate(estimator, trusted_types, digest))


def get_template(parameters: EstimatorObjectParameters) -> EstimatorTemplate:
    if not (template := _TEMPLATES.get(parameters.digest)):
        raise RecipeError(
            "classifiers has a scikit_learn entry, which only describes an estimator object: recipe text runs no "
            "code. To train it, pass the object in Python, as in quadrat.run(recipe, classifiers=[estimator])."
        )
    return template


def _read_module_version(type_name: str) -> tuple[str, bytes] | str:
    """Return what changes with the code of a type. For one without a file, as in a notebook, no result is reused."""
    module_name = type_name.rpartition(".")[0]
    path = getattr(sys.modules.get(module_name), "__file__", None)
    if not (path and Path(path).is_file()):
        return uuid.uuid4().hex
    return str(getattr(sys.modules[module_name.partition(".")[0]], "__version__", "")), Path(path).read_bytes()
