"""The process-wide HTTP session, for catalogues, files and reference data."""

import threading

import cachetools
import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

TIMEOUT_SECONDS = (15, 90)
"""The connect timeout and the read timeout."""
CONNECTION_POOL_SIZE = 32
# A search is a POST, but is idempotent, so every method may be retried.
RETRY_POLICY = Retry(
    5, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504), allowed_methods=None, raise_on_status=False
)


@cachetools.cached({}, lock=threading.Lock())
def get_http_session() -> requests.Session:
    """Return the shared session, which retries with exponential backoff under `RETRY_POLICY`."""
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=RETRY_POLICY, pool_maxsize=CONNECTION_POOL_SIZE))
    return session
