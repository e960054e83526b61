"""The inverse of `Target.to_arrays`."""

from collections.abc import Mapping

import numpy as np

from quadrat.targets.classification import ClassificationTarget
from quadrat.targets.protocol import Target
from quadrat.targets.regression import RegressionTarget


def load_target(arrays: Mapping[str, np.ndarray]) -> Target:
    if "classes" in arrays:
        return ClassificationTarget(tuple(arrays["classes"].tolist()), arrays["y"])
    return RegressionTarget(arrays["name"].item(), arrays["y"], arrays["edges"])
