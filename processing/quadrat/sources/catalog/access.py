"""Asset access: SAS tokens, per-source S3 credentials and requester-pays. Secrets never leave this process."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from dateutil.parser import isoparse
from rasterio.io import DatasetReader

from quadrat.core.errors import SourceError
from quadrat.execution.runner import count_available_cores
from quadrat.sources.catalog import providers
from quadrat.sources.catalog.documents import read_document
from quadrat.sources.fingerprint import FileState, get_file_state
from quadrat.sources.gdal import read_raster
from quadrat.storage.prefetch import MAX_CONNECTIONS
from quadrat.storage.redaction import redact_url
from quadrat.storage.s3_accounts import S3Location, describe_charges, get_account
from quadrat.storage.urls import is_remote, is_s3_url

TOKEN_MARGIN_SECONDS = 300
_tokens: dict[str, tuple[str, float]] = {}
"""Each container's token and its expiry time, by the URL that issues it."""
_tokens_lock = threading.Lock()


@dataclass(frozen=True)
class AssetAccess:
    """A source's access settings. `credentials` is an account name, never a secret, so this is safe to serialise."""

    credentials: str | None = None
    requester_pays: bool = False

    def add_account(self, href: str) -> str:
        """Return `href` with the source's account in it, if it is on S3."""
        if not is_s3_url(href):
            return href
        location = S3Location.parse(href)
        return location._replace(
            credentials=self.credentials or location.credentials,
            requester_pays=self.requester_pays or location.requester_pays,
        ).href

    def validate_hrefs(self, hrefs: Iterable[str]) -> list[str]:
        """Raise, before any request, if a bucket lacks credentials or consent to charges. Return notes on charges."""
        bucket_hrefs = sorted({f"s3://{urlsplit(href).netloc}" for href in hrefs if is_s3_url(href)})
        for bucket_href in bucket_hrefs:
            get_account(self.add_account(bucket_href))
        return [
            describe_charges(location.bucket)
            for location in map(S3Location.parse, bucket_hrefs)
            if location.bucket_config.requester_pays
        ]

    def get_file_state(self, href: str) -> FileState:
        """Return the file's fingerprint and sidecars. Raise `SourceError` if it is missing."""
        return _call_with_token(self.add_account(href), get_file_state)

    def read[Result](self, href: str, action: Callable[[DatasetReader], Result], **settings: Any) -> Result:
        """Call `read_raster` with the source's credentials and a current token."""
        return _call_with_token(self.add_account(href), lambda signed: read_raster(signed, action, **settings))


def get_connection_count(href: str) -> int:
    """Return the maximum number of concurrent reads for files at the location of `href`."""
    if not is_remote(href):
        return count_available_cores()
    quota = S3Location.parse(href).bucket_config.quota if is_s3_url(href) else None
    return quota.max_connections if quota else MAX_CONNECTIONS


def _call_with_token[Result](href: str, function: Callable[[str], Result]) -> Result:
    """Call `function` with `href`, signed by Planetary Computer if its container requires a token.

    Any other Azure container is first read unchanged, since it may be public or already signed by its owner.
    """
    url = urlsplit(href)
    requires_token = url.netloc in providers.SIGNED_HOSTS
    if not requires_token and not url.netloc.endswith(providers.AZURE_BLOB_DOMAIN):
        return function(href)
    service = os.environ.get("PC_SDK_SAS_URL", providers.TOKEN_SERVICE_URL).rstrip("/")
    token_url = f"{service}/{url.netloc.split('.')[0]}/{url.path.lstrip('/').partition('/')[0]}"
    token = _get_token(token_url) if requires_token or token_url in _tokens else None
    try:
        return function(f"{redact_url(href)}?{token}" if token else href)
    except SourceError as read_error:
        try:
            token = _get_token(token_url, rejected_token=token)
        except SourceError as token_error:
            raise (token_error if token else read_error) from None
    return function(f"{redact_url(href)}?{token}")


def _get_token(token_url: str, rejected_token: str | None = None) -> str:
    with _tokens_lock:
        token, expiry = _tokens.get(token_url, ("", 0.0))
        if token == rejected_token or expiry - time.time() < TOKEN_MARGIN_SECONDS:
            response = read_document(token_url)
            if not {"token", "msft:expiry"} <= response.keys():
                raise SourceError(f"{token_url} returned no token. Try again later.")
            token = response["token"]
            _tokens[token_url] = token, isoparse(response["msft:expiry"]).timestamp()
        return token
