"""Settings of sources that are searched in a STAC catalogue."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, StringConstraints, ValidationInfo, field_validator

from quadrat.core.limits import MAX_CLOUD_BUFFER_METRES
from quadrat.recipe.base import Keyword, OneOrMany, convert_path_to_text, normalize_keyword, resolve_recipe_path
from quadrat.recipe.rasters import DatedSettings
from quadrat.storage.urls import is_url

PROVIDER_NAMES = {
    "earth_search": "earth-search",
    "earthsearch": "earth-search",
    "planetary_computer": "planetary-computer",
    "copernicus": "copernicus-data-space",
    "copernicus_data_space": "copernicus-data-space",
    "cdse": "copernicus-data-space",
    "usgs": "usgs",
    "usgs_landsatlook": "usgs",
    "landsatlook": "usgs",
}
"""Provider names by accepted spelling."""

MaskCategory = Literal["cloud", "cirrus", "shadow", "snow"]
DEFAULT_MASK: tuple[MaskCategory, ...] = ("cloud", "cirrus", "shadow")


def _expand_mask_boolean(value: Any) -> Any:
    return DEFAULT_MASK if value is True else () if value in (False, None, "none") else value


Percent = Annotated[
    float, Field(ge=0, le=100), BeforeValidator(lambda value: value.rstrip("% ") if isinstance(value, str) else value)
]


class CatalogSettings(DatedSettings):
    catalog: Annotated[
        str, StringConstraints(min_length=1, strip_whitespace=True), BeforeValidator(convert_path_to_text)
    ]
    """`earth-search`, `planetary-computer`, `copernicus-data-space` or `usgs`; or an API URL, a static catalogue,
    an Item file, or a directory or glob of Item files.
    """
    collection: str | None = None
    """The collection's id. Needed where the catalogue has several."""
    where: dict[str, OneOrMany[bool | float | str]] = {}
    """Item properties, and the values to keep, such as `{platform: landsat-9}`."""
    asset: str | None = None
    """The key of the multi-band file or point cloud to read, where an Item has several."""
    mask: Annotated[OneOrMany[Keyword[MaskCategory]], BeforeValidator(_expand_mask_boolean)] = DEFAULT_MASK
    """What to mask in Sentinel-2, Landsat and HLS scenes, or `false` for nothing."""
    cloud_buffer: float = Field(60, ge=0, le=MAX_CLOUD_BUFFER_METRES)
    """Metres masked around clouds and their shadows."""
    max_cloud: Percent = 100
    """Exclude days on which more than this percentage of the imaged part of the area is masked."""
    max_days: int | None = Field(None, ge=1)
    """Use only this many days, the clearest over the area, in each composite."""
    min_clear: Percent | None = None
    """Fail unless this percentage of the area has a clear observation. Default: 25, or any pixel for Item files."""
    min_observations: int = Field(1, ge=1)
    """The minimum number of clear days for a pixel to count towards `min_clear`."""
    skip_unreadable: bool = False
    """Skip and report scenes with a missing or unreadable file, instead of failing."""
    credentials: Annotated[str, StringConstraints(pattern=r"^\w+$", to_upper=True)] | None = None
    """The NAME in `QUADRAT_NAME_ACCESS_KEY_ID` and the related environment variables, for scenes on S3."""
    requester_pays: bool = False
    """Agree that the AWS account pays for reading requester-pays buckets."""
    loader: Keyword[Literal["odc_stac", "stackstac"]] = "odc_stac"
    """The library that loads scenes in another CRS than the grid. Both give the same values."""

    @field_validator("catalog")
    @classmethod
    def _resolve_catalog(cls, value: str, info: ValidationInfo) -> str:
        url = urlsplit(value if is_url(value) else "")
        if "@" in url.netloc or re.search(r"(?i)(sig|signature|token|key)=", url.query):
            raise ValueError("the address holds a password or token, and the recipe is published. Remove it")
        return PROVIDER_NAMES.get(normalize_keyword(value)) or resolve_recipe_path(value, info)
