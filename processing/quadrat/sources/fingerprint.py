"""Existence checks, content fingerprints and streams of files and archive members, on a disk, S3 or HTTP."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from io import BufferedReader
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit, urlunsplit

import requests
from botocore.exceptions import ClientError
from xxhash import xxh3_128

from quadrat.core.errors import SourceError
from quadrat.execution.keys import compute_digest
from quadrat.sources.archives import open_member, read_member_sizes, read_to_end, split_member_path
from quadrat.sources.content_hash import get_local_version
from quadrat.storage.redaction import redact_url
from quadrat.storage.remote import open_file, open_http_response, translate_request_errors
from quadrat.storage.s3_accounts import S3Location, get_account
from quadrat.storage.urls import is_http_url, is_remote, is_s3_url

# Files that change how a raster or a cloud is read: appended to its name, or replacing its extension.
APPENDED_SIDECAR_EXTENSIONS = (".aux.xml", ".hdr", ".msk")
REPLACING_SIDECAR_EXTENSIONS = (".hdr", ".prj", ".tfw", ".tifw", ".jgw", ".pgw", ".j2w", ".wld", ".imd")
PREFIX_BYTES = 2**14
"""The length of the prefix that is hashed over HTTP. In a compressed COG, it includes the tile sizes."""
MD5_ETAG_PATTERN = re.compile(r'"[0-9a-f]{32}(-\d+)?"')
CREDENTIAL_PARAMETER_PATTERN = re.compile(
    r"x-(amz|goog|oss)-.*|s[eipstv]|s(ip|pr|rt?|dd|es|k[estv]|[akut]+o?id|ktid|cid)|exp|md5|hash|hdn(ts|ea)|jwt|verify"
    r"|.*(sig|token|.key|key.|expir|auth|policy|credential|secret|passw|hmac|nonce|session|accessid).*",
    re.IGNORECASE,
)
"""The query parameters of presigned URLs, Azure SAS tokens and the like, which authorize a request."""


class FileState(NamedTuple):
    fingerprint: str
    size: int | None
    sidecars: tuple[str, ...]
    """The hrefs of its sidecar files."""


class _FileStat(NamedTuple):
    size: int | None
    version: str
    """Empty for a sidecar file that cannot change the result."""


def compute_file_fingerprint(href: str) -> str:
    """Return a hash that changes with the content of `href` or a sidecar. Raises `SourceError` if it is missing."""
    return get_file_state(href).fingerprint


def get_file_state(href: str) -> FileState:
    """Return the state of `href`, from ETags on S3, validators over HTTP, and `get_local_version` on a disk."""
    stats = _stat_files([href, *_list_sidecar_hrefs(href)])
    if href not in stats:
        raise SourceError(f"There is no file {redact_url(href)}. Check the path.")
    return FileState(
        compute_digest([stat for stat in stats.values() if stat.version]), stats[href].size, tuple(stats)[1:]
    )


def file_exists(href: str) -> bool:
    return href in _stat_files([href]) if is_remote(href) or split_member_path(href) else os.path.isfile(href)


@contextmanager
def open_stream(href: str) -> Iterator[BufferedReader]:
    """Open a file or an archive member for reading and seeking."""
    if member_path := split_member_path(href):
        archive_href, member_name = member_path
        with open_stream(archive_href) as archive, open_member(archive_href, archive, member_name) as member:
            yield member
    else:
        with open_file(href) as file:
            yield file


def read_small_file(href: str) -> str:
    """Return the text of a metadata file."""
    with open_stream(href) as file:
        return file.read().decode(errors="replace")


def list_archive(href: str) -> list[str]:
    """Return the names of an archive's members."""
    return list(_read_archive_index(href, compute_file_fingerprint(href)))


@lru_cache(maxsize=256)
def _read_archive_index(href: str, version: str) -> dict[str, int]:
    with open_stream(href) as file:
        return read_member_sizes(href, file)


@lru_cache(maxsize=2**16)
def _verify_member(href: str, version: str) -> None:
    """Read a zip member to its end, which checks its CRC. GDAL does not, and returns corrupt pixels."""
    with open_stream(href) as file:
        read_to_end(file)


def _stat_members(archive_href: str, hrefs: list[str]) -> dict[str, _FileStat]:
    """Stat those of `hrefs` that are in the archive. A member has the version of its archive."""
    version = compute_file_fingerprint(archive_href)
    sizes = _read_archive_index(archive_href, version)
    names = {href: href.removeprefix(f"{archive_href}/") for href in hrefs}
    # A zip has a checksum for each member. On S3, verifying it would download every band in full.
    if names[hrefs[0]] in sizes and archive_href.lower().endswith(".zip") and not is_remote(archive_href):
        _verify_member(hrefs[0], version)
    return {href: _FileStat(sizes[name], f"{version}/{name}") for href, name in names.items() if name in sizes}


def _list_sidecar_hrefs(href: str) -> list[str]:
    url = urlsplit(href) if is_http_url(href) else None
    path = url.path if url else href
    stem, extension = os.path.splitext(path)
    names = [path + suffix for suffix in APPENDED_SIDECAR_EXTENSIONS] + [
        stem + suffix for suffix in REPLACING_SIDECAR_EXTENSIONS
    ]
    if url is None:
        return names + [stem + suffix.upper() for suffix in REPLACING_SIDECAR_EXTENSIONS]
    # Over HTTP each candidate costs a request, so only formats that require a sidecar are probed.
    headers = [] if extension.lower() in (".tif", ".tiff", ".jp2", ".las", ".laz") else [f"{path}.hdr", f"{stem}.hdr"]
    if extension.lower() in (".png", ".jpg", ".jpeg"):
        headers = [f"{path}.aux.xml", f"{stem}{extension[:2]}{extension[-1]}w", f"{stem}.wld"]
    return [urlunsplit(url._replace(path=name)) for name in headers]


def _stat_files(hrefs: list[str]) -> dict[str, _FileStat]:
    """Stat those of `hrefs` that exist. The first is the main file, and determines the backend."""
    if member_path := split_member_path(hrefs[0]):
        return _stat_members(member_path[0], hrefs)
    return (
        _stat_s3_objects if is_s3_url(hrefs[0]) else _stat_http_files if is_remote(hrefs[0]) else _stat_local_files
    )(hrefs)


def _stat_local_files(hrefs: list[str]) -> dict[str, _FileStat]:
    return {href: _FileStat(os.path.getsize(href), get_local_version(href)) for href in hrefs if os.path.isfile(href)}


def _stat_s3_objects(hrefs: list[str]) -> dict[str, _FileStat]:
    client = get_account(hrefs[0]).client
    bucket, key, *_ = S3Location.parse(hrefs[0])
    stem, extension = os.path.splitext(key)
    objects = []
    with suppress(FileNotFoundError), translate_request_errors(hrefs[0]):
        # One listing covers the file and all its sidecars. The account may lack permission to list.
        with suppress(ClientError):
            objects = client.list_objects_v2(Bucket=bucket, Prefix=stem + extension[:1]).get("Contents", [])
        if all(item["Key"] != key for item in objects):
            head = client.head_object(Bucket=bucket, Key=key)
            objects.append({"Key": key, "Size": head["ContentLength"], "ETag": head["ETag"]})
    stats_by_href = {
        hrefs[0].removesuffix(key) + item["Key"]: _FileStat(item["Size"], item["ETag"]) for item in objects
    }
    return {href: stats_by_href[href] for href in hrefs if href in stats_by_href}


def _stat_http_files(hrefs: list[str]) -> dict[str, _FileStat]:
    stats = {}
    for href in hrefs:
        # A server may answer any error status for a sidecar that it lacks.
        sidecar_errors = () if href == hrefs[0] else (requests.HTTPError,)
        with suppress(FileNotFoundError), translate_request_errors(href), suppress(*sidecar_errors):
            stats[href] = _stat_http_file(href)
    return stats


def _stat_http_file(url: str) -> _FileStat:
    # A signed URL is valid only for GET, so HEAD cannot be used.
    with open_http_response(url, {"Range": f"bytes=0-{PREFIX_BYTES - 1}"}) as response:
        size = response.headers.get("Content-Range", response.headers.get("Content-Length", "")).rpartition("/")[2]
        version = _compute_http_version(url, response)
        if response.status_code != 200:
            # A connection returns to the pool only once its body has been read. A 200 may hold the entire file.
            response.raw.drain_conn()
    return _FileStat(int(size) if size.isdigit() else None, version)


def _compute_http_version(url: str, response: requests.Response) -> str:
    """Identify the content from `response`, which is its first `PREFIX_BYTES`, unless that has no validator."""
    validator = response.headers.get("ETag") or response.headers.get("Last-Modified")
    if not validator:
        with translate_request_errors(url), open_http_response(url) as full_response:
            return _hash_body(full_response)
    prefix_hash = _hash_body(response, PREFIX_BYTES)
    if MD5_ETAG_PATTERN.fullmatch(validator):
        return compute_digest(validator, prefix_hash)
    # Other validators often encode only size and time, so they distinguish the versions of one resource only.
    parts = urlsplit(url)
    selectors = sorted(
        pair
        for pair in parse_qsl(parts.query, keep_blank_values=True)
        if not CREDENTIAL_PARAMETER_PATTERN.fullmatch(pair[0])
    )
    return compute_digest(validator, prefix_hash, parts.path, selectors)


def _hash_body(response: requests.Response, max_bytes: int | None = None) -> str:
    hasher = xxh3_128()
    byte_count = 0
    for chunk in response.iter_content(PREFIX_BYTES):
        hasher.update(chunk[: max_bytes and max_bytes - byte_count])
        byte_count += len(chunk)
        if max_bytes and byte_count >= max_bytes:
            break
    return hasher.hexdigest()
