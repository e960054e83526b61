"""Settings of the embedding feature."""

import os
import re
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, ValidationInfo

from quadrat.recipe.base import FeatureSettings, convert_path_to_text, resolve_recipe_path


def is_hub_name(model: str) -> bool:
    """Return whether `model` has the form `owner/name`. After validation, a directory is absolute and never does."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model, re.ASCII))


def _resolve_model(model: str, info: ValidationInfo) -> str:
    directory = resolve_recipe_path(model, info)
    return model if is_hub_name(model) and not os.path.isdir(directory) else directory


ModelLocation = Annotated[
    str, StringConstraints(min_length=1), BeforeValidator(convert_path_to_text), AfterValidator(_resolve_model)
]


class EmbeddingSettings(FeatureSettings):
    """Features from a pretrained vision model, on RGB or false-colour imagery. Needs `quadrat[embeddings]`."""

    location_fields: ClassVar[tuple[str, ...]] = ("model", "revision")

    op: Literal["embedding"] = "embedding"
    model: ModelLocation = "facebook/dinov2-small"
    """A Hugging Face Hub name, or a directory with `config.json` and `model.safetensors`."""
    revision: str | None = Field(None, pattern=r"^\w[\w.-]*$")
    """The Hub model's branch, tag or commit. Default: `main`, or the commit that the run in `fit_from` used."""
    chip: int = Field(112, ge=16, le=1024)
    """The side in pixels of the squares that the model sees. Half the side gives finer detail in 4 times the time."""
    components: int = Field(64, ge=1, le=1024)
    """How many principal components of the model's output to keep."""
