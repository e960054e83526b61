"""A feature defined outside the package needs only its settings, its `OPERATION` and one registration."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pytest

from quadrat.core.errors import RecipeError
from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import ThreadRunner
from quadrat.features.context import FeatureOperation
from quadrat.features.stack import stack_layers
from quadrat.preflight.report import check_recipe
from quadrat.raster.layer import Band, BandRequest, Layer, inherit_layer_fields
from quadrat.recipe.base import FeatureSettings
from quadrat.recipe.feature_registry import FEATURE_REGISTRY, register_feature
from quadrat.recipe.loading import load_recipe
from quadrat.workflows.run import run
from tests.sites import TRUE_CLASSES, read_map, write_small_site


class PowerSettings(FeatureSettings):
    op: Literal["power"] = "power"
    exponent: float = 2


@dataclass(eq=False, kw_only=True)
class PowerLayer(Layer):
    source: Layer
    exponent: float

    def get_input_requests(self, bands: Sequence[int]):
        return [BandRequest(self.source, bands)]

    def compute(self, window, bands, inputs):
        return abs(inputs[0]) ** self.exponent


def build_power_layer(settings, context):
    source = stack_layers(context.name, context.get_layers(settings.of))
    return PowerLayer(
        name=context.name,
        bands=tuple(Band(name.replace(".", "_")) for name in source.band_names),
        key=compute_digest(source.key, settings),
        source=source,
        exponent=settings.exponent,
        **inherit_layer_fields([source]),
    )


OPERATION = FeatureOperation(build_power_layer, is_pointwise=True)


@pytest.fixture
def registered_power():
    register_feature(PowerSettings, __name__)
    yield
    del FEATURE_REGISTRY["power"]


def test_registered_feature_is_checked_and_mapped(tmp_path, registered_power):
    features = {"root": {"op": "Power", "of": "img", "Exponent": "0,5"}}
    path = write_small_site(tmp_path, features=features, scenarios={"roots": ["root"]})
    recipe = load_recipe(path)
    assert recipe.features["root"] == PowerSettings(of=("img",), exponent=0.5)
    assert recipe.model_dump()["features"]["root"]["exponent"] == 0.5

    sections = check_recipe(recipe, ThreadRunner(1)).sections
    assert ["roots", "2", "root"] in [list(row) for section in sections for row in section.rows]

    class_map = read_map(run(path))
    assert (class_map == TRUE_CLASSES + 1).mean() > 0.7


def test_unknown_op_error_lists_registered_ops(tmp_path, registered_power):
    with pytest.raises(RecipeError, match=r"features\.root: unknown op 'powr'\. Choose from 'mnf', .*'power'\."):
        load_recipe(write_small_site(tmp_path, features={"root": {"op": "powr", "of": "img"}}))


def test_loading_a_recipe_imports_no_feature_module(tmp_path):
    path = write_small_site(tmp_path, features={"tex": {"op": "texture", "of": "img"}})
    script = (
        "import sys; from quadrat.recipe.loading import load_recipe; load_recipe(sys.argv[1]);"
        "assert not {'numba', 'quadrat.features'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)
