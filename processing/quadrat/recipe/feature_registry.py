"""The feature registry: the settings class of each `op`, and the module that implements it."""

from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, SerializeAsAny, ValidationInfo

from quadrat.recipe import embedding, focal, lidar, profile, spectral, temporal, terrain, texture
from quadrat.recipe.base import FeatureSettings, normalize_keyword


class FeatureRegistration(NamedTuple):
    settings_class: type[FeatureSettings]
    module_name: str


FEATURE_REGISTRY: dict[str, FeatureRegistration] = {}


def register_feature(settings_class: type[FeatureSettings], module_name: str) -> None:
    """Make the default `op` of `settings_class` available to recipes.

    The module `module_name` defines `OPERATION`, a `quadrat.features.context.FeatureOperation`. It is imported on
    first use, so that loading a recipe imports no kernel.
    """
    # `SerializeAsAny` cannot build a deferred serializer, which a process that unpickles a recipe would need.
    settings_class.model_rebuild()
    FEATURE_REGISTRY[settings_class.model_fields["op"].default] = FeatureRegistration(settings_class, module_name)


def _parse_feature(value: Any, info: ValidationInfo) -> Any:
    """Validate a mapping with the settings class that is registered for its `op`."""
    if not isinstance(value, dict):
        return value
    if "op" not in value:
        raise ValueError("needs an `op`, such as op: texture")
    if (op := str(normalize_keyword(value["op"]))) not in FEATURE_REGISTRY:
        raise ValueError(f"unknown op '{op}'. Choose from {', '.join(map(repr, FEATURE_REGISTRY))}")
    return FEATURE_REGISTRY[op].settings_class.model_validate(value | {"op": op}, context=info.context)


Feature = Annotated[SerializeAsAny[FeatureSettings], BeforeValidator(_parse_feature)]
"""The settings of any registered feature."""

register_feature(spectral.MnfSettings, "quadrat.features.components")
register_feature(spectral.PcaSettings, "quadrat.features.components")
register_feature(spectral.SavgolSettings, "quadrat.features.savgol")
register_feature(spectral.IndicesSettings, "quadrat.features.indices")
register_feature(spectral.ExpressionSettings, "quadrat.features.expression")
register_feature(texture.TextureSettings, "quadrat.features.texture.layer")
register_feature(focal.FocalSettings, "quadrat.features.focal")
register_feature(embedding.EmbeddingSettings, "quadrat.features.embedding.layer")
register_feature(profile.ProfileSettings, "quadrat.features.profile")
register_feature(lidar.LidarSettings, "quadrat.features.lidar.layer")
register_feature(terrain.TerrainSettings, "quadrat.features.terrain.layer")
register_feature(temporal.InterpolateSettings, "quadrat.features.temporal.interpolation")
register_feature(temporal.TemporalSettings, "quadrat.features.temporal.metrics")
