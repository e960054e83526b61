"""The account through which an s3:// href is reached: its keys, endpoint, billing and request quota.

An href may name its account, as in `s3://NAME+pays@bucket/key`, so the choice reaches every reader and worker.
NAME selects the `QUADRAT_NAME_*` variables, and `+pays` accepts requester-pays charges. Keys never leave the process.
"""

import os
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cachetools

from quadrat.core.errors import SourceError

MAX_POOL_CONNECTIONS = 64
MAX_THROTTLED_ATTEMPTS = 9
"""Their delays add up to over a minute, the period of a quota."""


@dataclass
class RequestQuota:
    """At most `max_requests` in any `period_seconds`, over `max_connections`, for this process."""

    max_requests: int
    period_seconds: float
    max_connections: int
    _request_times: deque[float] = field(default_factory=deque)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self.connection_slots = threading.Semaphore(self.max_connections)

    def wait_for_request(self, **_: Any) -> None:
        with self._lock:
            if len(self._request_times) == self.max_requests:
                time.sleep(max(self._request_times.popleft() + self.period_seconds - time.monotonic(), 0))
            self._request_times.append(time.monotonic())


class BucketConfig(NamedTuple):
    credentials: str = ""
    """The default NAME in QUADRAT_NAME_ACCESS_KEY_ID."""
    region: str | None = None
    endpoint: str | None = None
    """None is Amazon's."""
    requester_pays: bool = False
    quota: RequestQuota | None = None


BUCKETS = {
    "usgs-landsat": BucketConfig("USGS", "us-west-2", requester_pays=True),
    # The limit is 2,000 requests a minute. The margin covers requests in flight.
    "eodata": BucketConfig(
        "COPERNICUS", "default", "https://eodata.dataspace.copernicus.eu", quota=RequestQuota(1950, 60, 4)
    ),
}


class S3Location(NamedTuple):
    bucket: str
    key: str
    credentials: str = ""
    requester_pays: bool = False

    @classmethod
    def parse(cls, href: str) -> S3Location:
        authority, _, key = href.removeprefix("s3://").partition("/")
        account, _, bucket = authority.rpartition("@")
        name = account.removesuffix("+pays")
        if name and not name.replace("_", "").isalnum():
            raise SourceError(f"A URL in s3://{bucket} contains keys. Put them in environment variables instead.")
        return cls(bucket, key, name.upper(), name != account)

    @property
    def href(self) -> str:
        account = self.credentials + "+pays" * self.requester_pays
        return f"s3://{account}{'@' * bool(account)}{self.bucket}/{self.key}"

    @property
    def bucket_config(self) -> BucketConfig:
        return BUCKETS.get(self.bucket, BucketConfig())


class S3Account(NamedTuple):
    session: Any
    client: Any
    credentials: Any
    """botocore's, which renew themselves. None if requests are unsigned."""
    requester_pays: bool


def get_account(href: str) -> S3Account:
    """Return the account for `href`, without a request. Raises `SourceError` for missing keys or unaccepted charges."""
    location = S3Location.parse(href)
    bucket = location.bucket_config
    prefix = f"QUADRAT_{location.credentials or bucket.credentials}_"
    environment = frozenset(entry for entry in os.environ.items() if entry[0].startswith(("AWS_", prefix)))
    variables = {name.removeprefix(prefix) for name, value in environment if value and name.startswith(prefix)}
    has_keys = "PROFILE" in variables or {"ACCESS_KEY_ID", "SECRET_ACCESS_KEY"} <= variables
    is_public = "ENDPOINT_URL" in variables and variables <= {"ENDPOINT_URL", "REGION"} and not bucket.credentials
    hint = f"Set {prefix}ACCESS_KEY_ID and {prefix}SECRET_ACCESS_KEY, or {prefix}PROFILE"
    if not has_keys and not is_public and (location.credentials or bucket.endpoint):
        raise SourceError(f"s3://{location.bucket} needs separate credentials. {hint}.")
    if bucket.requester_pays and not has_keys and not location.requester_pays:
        raise SourceError(
            f"{describe_charges(location.bucket)} {hint}; or set requester_pays: true to pay with your default AWS "
            "credentials; or use catalog: planetary-computer, which is free."
        )
    return _create_account(
        prefix if has_keys or is_public else None,
        location.bucket if location.bucket in BUCKETS else "",
        location.requester_pays or bucket.requester_pays,
        is_public,
        environment,
    )


def describe_charges(bucket_name: str) -> str:
    return f"s3://{bucket_name} is requester-pays: AWS bills the reader for requests and downloads."


def clear_accounts() -> None:
    """Make the next request resolve its credentials again, in case another program has replaced them."""
    _create_account.cache_clear()


@cachetools.cached(cachetools.TTLCache(64, ttl=600), condition=threading.Condition())
def _create_account(
    prefix: str | None, bucket_name: str, requester_pays: bool, is_public: bool, environment: frozenset[tuple[str, str]]
) -> S3Account:
    """With a `prefix`, the AWS_ variables are ignored, since they belong to the output."""
    # Imported here, since a run without S3 need not wait for it.
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError

    variables = {name.removeprefix(prefix): value for name, value in environment if prefix and name.startswith(prefix)}
    bucket = BUCKETS.get(bucket_name, BucketConfig())
    try:
        session = boto3.Session(
            *(variables.get(name) for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")),
            region_name=variables.get("REGION") or bucket.region,
            profile_name=variables.get("PROFILE"),
        )
        credentials = None if is_public else session.get_credentials()
        client = session.client(
            "s3",
            endpoint_url=variables.get("ENDPOINT_URL") or bucket.endpoint,
            config=Config(
                retries={"mode": "standard"},
                max_pool_connections=MAX_POOL_CONNECTIONS,
                connect_timeout=10,
                ignore_configured_endpoint_urls=bool(prefix) or None,
                signature_version=None if credentials else UNSIGNED,
            ),
        )
    except BotoCoreError as error:
        raise SourceError(f"Cannot use the {prefix or 'AWS_'}* credentials: {error}.") from None
    if requester_pays:
        if credentials is None:
            raise SourceError("requester_pays needs AWS credentials, and none were found. Set them, or `credentials`.")
        client.meta.events.register("before-sign.s3", _add_payer_header)
    if bucket.quota:
        client.meta.events.register("before-send.s3", bucket.quota.wait_for_request)
    client.meta.events.register_first("needs-retry.s3", _get_throttling_delay)
    return S3Account(session, client, credentials, requester_pays)


def _add_payer_header(request: Any, **_: Any) -> None:
    request.headers["x-amz-request-payer"] = "requester"


def _get_throttling_delay(response: Any, attempts: int, **_: Any) -> float | None:
    """Return the seconds to wait after HTTP 429. botocore's retries end long before a quota is renewed."""
    if response is None or response[0].status_code != 429 or attempts >= MAX_THROTTLED_ATTEMPTS:
        return None
    retry_after = response[0].headers.get("Retry-After", "")
    return min(max(int(retry_after), 1), 60) if retry_after.isdigit() else min(2**attempts / 4, 30)
