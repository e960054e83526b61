"""The named STAC providers, and the hosts that require authentication."""

from typing import NamedTuple


class StacProvider(NamedTuple):
    api_url: str
    collections: dict[str, str]
    """The provider's collection id for each provider-independent alias."""


PROVIDERS = {
    "earth-search": StacProvider(
        "https://earth-search.aws.element84.com/v1",
        {"sentinel-2": "sentinel-2-l2a", "landsat": "landsat-c2-l2"},
    ),
    "planetary-computer": StacProvider(
        "https://planetarycomputer.microsoft.com/api/stac/v1",
        {"sentinel-2": "sentinel-2-l2a", "landsat": "landsat-c2-l2"},
    ),
    "copernicus-data-space": StacProvider("https://stac.dataspace.copernicus.eu/v1", {"sentinel-2": "sentinel-2-l2a"}),
    "usgs": StacProvider(
        "https://landsatlook.usgs.gov/stac-server",
        {"landsat": "landsat-c2l2-sr", "landsat-c2-l2": "landsat-c2l2-sr"},
    ),
}

SIGNED_HOSTS = {"sentinel2l2a01.blob.core.windows.net", "landsateuwest.blob.core.windows.net"}
"""Planetary Computer's storage accounts that require a token on every read."""
AZURE_BLOB_DOMAIN = ".blob.core.windows.net"
TOKEN_SERVICE_URL = "https://planetarycomputer.microsoft.com/api/sas/v1/token"

LOGIN_HOSTS = {"landsatlook.usgs.gov"}
"""Hosts whose files are behind a login page, so that an asset's S3 alternate is read instead."""
