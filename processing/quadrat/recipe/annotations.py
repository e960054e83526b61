"""The types that a setting accepts, for input normalisation and the recipe reference."""

from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from typing_inspection.introspection import AnnotationSource, get_literal_values, inspect_annotation, is_union_origin

from quadrat.recipe.base import FeatureSettings, Settings, resolve_recipe_path
from quadrat.recipe.feature_registry import FEATURE_REGISTRY


class LocationMarker:
    """Represents `Location` in a list of types, where it would otherwise be `str`."""


def get_field_types(field: FieldInfo) -> list[Any]:
    return get_union_members(Annotated[field.annotation, None, *field.metadata])


def get_union_members(annotation: Any) -> list[Any]:
    """Flatten `annotation` into its member types, without aliases and `Annotated` metadata."""
    inspected = inspect_annotation(annotation, annotation_source=AnnotationSource.BARE, unpack_type_aliases="eager")
    if any(getattr(item, "func", None) is resolve_recipe_path for item in inspected.metadata):
        return [LocationMarker]
    if is_union_origin(get_origin(inspected.type)):
        return [member for argument in get_args(inspected.type) for member in get_union_members(argument)]
    if inspected.type is FeatureSettings:
        return [registration.settings_class for registration in FEATURE_REGISTRY.values()]
    return [inspected.type]


def get_item_types(types: list[Any]) -> list[Any]:
    """Return the item types of the tuples in `types`."""
    items = [item for member in types if get_origin(member) is tuple for item in get_args(member) if item is not ...]
    return [member for item in items for member in get_union_members(item)]


def get_mapping_value_types(types: list[Any]) -> list[Any]:
    """Return the value types of the dictionaries in `types`."""
    return [entry for member in types if get_origin(member) is dict for entry in get_union_members(get_args(member)[1])]


def filter_model_types(types: list[Any]) -> list[type[Settings]]:
    return [member for member in types if isinstance(member, type) and issubclass(member, Settings)]


def list_literal_choices(types: list[Any]) -> list[Any]:
    return [choice for member in types if get_origin(member) is Literal for choice in get_literal_values(member)]
