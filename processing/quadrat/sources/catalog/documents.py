"""Fetch STAC documents."""

import json
import threading
from typing import TYPE_CHECKING, Any

import cachetools

from quadrat.core.errors import SourceError
from quadrat.storage.http_session import TIMEOUT_SECONDS, get_http_session
from quadrat.storage.redaction import redact_url
from quadrat.storage.remote import open_http_response, translate_request_errors
from quadrat.storage.store import open_parent_store
from quadrat.storage.urls import is_http_url

if TYPE_CHECKING:
    from pystac_client.exceptions import APIError
    from pystac_client.stac_api_io import StacApiIO


StacDocument = dict[str, Any]


@cachetools.cached({}, lock=threading.Lock())
def get_stac_io() -> StacApiIO:
    """Return pystac-client's transport, with the timeout and retry back-off that it lacks by default."""
    from pystac_client.stac_api_io import StacApiIO

    transport = StacApiIO(timeout=TIMEOUT_SECONDS)
    transport.session = get_http_session()
    return transport


def read_document(href: str) -> StacDocument:
    """Read the JSON object at `href`: a local path, or an S3 or HTTP URL."""
    try:
        if is_http_url(href):
            with translate_request_errors(href), open_http_response(href) as response:
                document = json.loads(response.content)
        else:
            store, name = open_parent_store(href)
            document = json.loads(store.read(name))
    except FileNotFoundError:
        raise SourceError(f"There is no file {redact_url(href)}. Check the path.") from None
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise SourceError(f"{redact_url(href)} is not STAC JSON. Give a STAC API, a catalog.json or an Item file.")
    return document


def build_request_error(href: str, error: APIError) -> SourceError:
    status = getattr(error, "status_code", None)
    outcome = f"answered {status}" if status else "did not answer"
    hint = "Check the address and settings" if status and status < 429 else "Check the address, or try again later"
    return SourceError(f"{redact_url(href)} {outcome} ({' '.join(redact_url(str(error)).split())[:300]}). {hint}.")


def get_links(document: StacDocument, relation: str) -> list[StacDocument]:
    return [link for link in document.get("links") or [] if link.get("rel") == relation and link.get("href")]
