"""Files that hold named variables: NetCDF, HDF5 and Zarr. `cube.nc/B04` is the href of one variable or group.

GDAL only reads them from a disk, because it returns fill values for a remote Zarr chunk whose request failed, and
needs userfaultfd, which container runtimes block, for remote NetCDF. A remote file is copied to a temporary directory
once per process, and a remote Zarr store chunk by chunk.
"""

import itertools
import json
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import urlsplit, urlunsplit

import numpy as np
from filelock import FileLock
from rasterio.io import DatasetReader

from quadrat.core.errors import SourceError, StoreError
from quadrat.execution.keys import compute_digest
from quadrat.raster.grid import Window
from quadrat.sources.fingerprint import compute_file_fingerprint, file_exists, open_stream, read_small_file
from quadrat.sources.gdal import read_raster
from quadrat.storage.prefetch import map_concurrently
from quadrat.storage.redaction import redact_url
from quadrat.storage.store import StoreEntry, open_store
from quadrat.storage.urls import is_http_url, is_remote, is_s3_url

CONTAINER_EXTENSIONS = (".nc", ".nc4", ".h5", ".hdf5", ".he5", ".zarr")
CONTAINER_HREF_PATTERN = re.compile(
    rf"(?i)(.*(?:{'|'.join(map(re.escape, CONTAINER_EXTENSIONS))}))(?:/([^?]*))?(\?.*)?"
)
SUBDATASET_NAME_PATTERN = re.compile(r'(?i)(.*/)?(?:NETCDF|HDF5|ZARR):"?(.+?)"?:/*([^:"]+)')
ZARR_METADATA_FILES = (".zmetadata", ".zgroup", ".zarray", ".zattrs", "zarr.json")
MAX_CONCURRENT_DOWNLOADS = 8
# GDAL's netCDF and HDF5 drivers lock separately, but share one libhdf5, which is not thread-safe.
_HDF5_LOCK = threading.RLock()


def split_container_href(href: str) -> tuple[str, str] | None:
    """Return the container's href and the variable path within it ('' for all), or None for any other file."""
    if not (match := CONTAINER_HREF_PATTERN.fullmatch(href)):
        return None
    root = match[1] + (match[3] or "")
    if os.path.isdir(root) and not root.lower().endswith(".zarr"):
        return None
    return root, (match[2] or "").strip("/")


def join_container_href(root: str, member: str) -> str:
    """Append `member` to the path of `root`, keeping a URL's query."""
    if not member:
        return root
    if is_http_url(root):
        url = urlsplit(root)
        return urlunsplit(url._replace(path=f"{url.path}/{member}"))
    return f"{root}/{member}"


def convert_subdataset_name(location: str) -> str:
    """Convert GDAL's `NETCDF:"cube.nc":B04`, to which the recipe's directory is prepended, to `cube.nc/B04`."""
    if not (match := SUBDATASET_NAME_PATTERN.fullmatch(location)):
        return location
    return join_container_href(os.path.join(match[1] or "", match[2]), match[3])


def list_stored_files(href: str) -> list[str]:
    """Return the hrefs of the files that store `href`. A Zarr store on the web only lists its metadata files."""
    root, _ = split_container_href(href) or (href, "")
    return [join_container_href(root, name) for name in _list_zarr_files(root)] if is_zarr(root) else [root]


class ZarrArray(NamedTuple):
    shape: tuple[int, ...]
    chunk_shape: tuple[int, ...]
    dimension_names: tuple[str, ...]
    key_prefix: tuple[str, ...]
    key_separator: str
    format_version: int

    def list_chunk_keys(self, window: Window | None = None, band_indices: Sequence[int] = ()) -> Iterator[str]:
        """Yield the keys of the chunks that hold `band_indices` within `window`; by default, of every chunk."""
        ranges = [range(-(-size // step)) for size, step in zip(self.shape, self.chunk_shape, strict=True)]
        leading: Iterable[tuple[int, ...]] = [()]
        if window is not None:
            ranges = [
                range(span.start // step, (span.stop - 1) // step + 1)
                for span, step in zip(window.slices, self.chunk_shape[-2:], strict=True)
            ]
            indices = (np.unravel_index(index, self.shape[:-2]) for index in band_indices)
            leading = {tuple(np.floor_divide(index, self.chunk_shape[:-2]).tolist()) for index in indices}
        for outer, inner in itertools.product(leading, itertools.product(*ranges)):
            yield self.key_separator.join(map(str, (*self.key_prefix, *outer, *inner)))


@dataclass(frozen=True)
class ArrayContainer:
    href: str
    version: str
    zarr_nodes: tuple[str, ...] = ()
    """The paths of a Zarr store's groups and arrays. The root is '.'."""

    @classmethod
    def from_href(cls, href: str) -> ArrayContainer:
        """Fingerprint the container. For a remote Zarr store, also copy its metadata and coordinate arrays."""
        if not is_zarr(href):
            return cls(href, compute_file_fingerprint(href))
        names = _list_zarr_files(href)
        if is_s3_url(href):
            version = compute_digest([(entry.path, entry.size, entry.etag) for entry in list_s3_entries(href)])
        else:
            version = compute_digest(
                names, [compute_file_fingerprint(join_container_href(href, name)) for name in names]
            )
        metadata_files = [path for path in map(PurePosixPath, names) if path.name in ZARR_METADATA_FILES]
        container = cls(href, version, tuple(sorted({str(path.parent) for path in metadata_files})))
        if is_remote(href):
            container._download_members(map(str, metadata_files))
            for name in container.zarr_nodes:
                if (array := container.read_zarr_array(name)) and len(array.shape) == 1:
                    container._download_members(f"{name}/{key}" for key in array.list_chunk_keys())
        return container

    def get_local_path(self) -> str:
        if os.path.exists(self.href):
            return self.href
        suffix = PurePosixPath(self.href.partition("?")[0]).suffix
        path = Path(_get_download_directory().name, compute_digest(self.href, self.version) + suffix)
        if not is_zarr(self.href):
            _download_file(self.href, path)
        return str(path)

    def read_dataset[Result](self, template: str, action: Callable[[DatasetReader], Result]) -> Result:
        """Call `action` on the GDAL dataset named by `template`, in which `{}` stands for the local path.

        No handle stays open: libhdf5 would lock the file, and keep serving its old content after a replacement.
        """
        name = template.replace("{}", self.get_local_path(), 1)
        try:
            with nullcontext() if is_zarr(self.href) else _HDF5_LOCK:
                # Without the option, GDAL ignores x and y coordinates that have no CF attributes.
                return read_raster(name, action, GDAL_NETCDF_IGNORE_XY_AXIS_NAME_CHECKS=True)
        except SourceError as error:
            raise SourceError(str(error).replace(name, redact_url(self.href))) from None

    def read_zarr_array(self, name: str) -> ZarrArray | None:
        """Parse the metadata of the array at path `name`. Return None for a group or another format."""

        def read_json(file_name: str) -> dict[str, Any]:
            path = Path(self.get_local_path(), name, file_name)
            return json.loads(path.read_bytes()) if path.is_file() else {}

        try:
            if metadata := read_json(".zarray"):
                return ZarrArray(
                    shape=tuple(metadata["shape"]),
                    chunk_shape=tuple(metadata["chunks"]),
                    dimension_names=tuple(read_json(".zattrs").get("_ARRAY_DIMENSIONS", ())),
                    key_prefix=(),
                    key_separator=metadata.get("dimension_separator") or ".",
                    format_version=2,
                )
            if "shape" not in (metadata := read_json("zarr.json")):
                return None
            encoding = metadata["chunk_key_encoding"]
            prefix, separator = (("c",), "/") if encoding["name"] == "default" else ((), ".")
            return ZarrArray(
                shape=tuple(metadata["shape"]),
                chunk_shape=tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"]),
                dimension_names=tuple(map(str, metadata.get("dimension_names") or ())),
                key_prefix=prefix,
                key_separator=encoding.get("configuration", {}).get("separator", separator),
                format_version=3,
            )
        except (ValueError, KeyError, TypeError) as error:
            raise SourceError(f"{redact_url(self.href)} has invalid Zarr metadata for '{name}': {error!r}.") from None

    def _download_members(self, names: Iterable[str]) -> None:
        """Copy those of the store's files that exist. Zarr omits a chunk that only holds the fill value."""

        def download_member(name: str) -> None:
            href, path = join_container_href(self.href, name.removeprefix("./")), Path(self.get_local_path(), name)
            if ".." in PurePosixPath(name).parts or name.startswith("/"):
                raise SourceError(f"{redact_url(self.href)} lists the member {name!r}, which is outside the store.")
            if not path.exists() and file_exists(href):
                _download_file(href, path)

        map_concurrently(download_member, names, MAX_CONCURRENT_DOWNLOADS)


@dataclass(frozen=True)
class StoredVariable:
    container: ArrayContainer
    name: str
    template: str
    """As for `ArrayContainer.read_dataset`."""
    band_count: int

    def read(self, window: Window, band_indices: Sequence[int]) -> np.ndarray:
        """Read the stored values of the bands at the zero-based `band_indices`."""
        container, band_numbers = self.container, [index + 1 for index in band_indices]
        if is_remote(container.href) and (array := container.read_zarr_array(self.name)):
            container._download_members(f"{self.name}/{key}" for key in array.list_chunk_keys(window, band_indices))
        return container.read_dataset(self.template, lambda dataset: dataset.read(band_numbers, window=window.slices))


def is_zarr(root: str) -> bool:
    return root.partition("?")[0].lower().endswith(".zarr")


def _list_zarr_files(root: str) -> list[str]:
    if is_s3_url(root):
        names = [entry.path for entry in list_s3_entries(root)]
    elif is_remote(root):
        names = _list_consolidated_files(root)
    else:
        names = [path.relative_to(root).as_posix() for path in Path(root).rglob("*") if path.is_file()]
    if not set(names) & set(ZARR_METADATA_FILES):
        raise SourceError(f"There is no Zarr store {redact_url(root)}: found none of {', '.join(ZARR_METADATA_FILES)}.")
    return sorted(names)


def list_s3_entries(root: str) -> list[StoreEntry]:
    try:
        return open_store(root).list_entries()
    except StoreError as error:
        raise SourceError(str(error)) from None


def _list_consolidated_files(root: str) -> list[str]:
    with suppress(ValueError, KeyError, TypeError):
        if file_exists(href := join_container_href(root, ".zmetadata")):
            return [".zmetadata", *json.loads(read_small_file(href))["metadata"]]
        if file_exists(href := join_container_href(root, "zarr.json")):
            nodes = json.loads(read_small_file(href))["consolidated_metadata"]["metadata"]
            return ["zarr.json", *(f"{node}/zarr.json" for node in nodes)]
    raise SourceError(
        f"{redact_url(root)} has no valid consolidated metadata, which a Zarr store needs over HTTP. "
        "Check the URL, or give an s3:// or local path."
    )


@cache
def _get_download_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="quadrat-")


def remove_downloads() -> None:
    """Delete the local copies of remote containers now, rather than at exit."""
    _get_download_directory().cleanup()
    _get_download_directory.cache_clear()


def _download_file(href: str, path: Path) -> None:
    """Copy `href` to `path` unless it is there. `path` never holds a partial copy."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = Path(_get_download_directory().name, compute_digest(str(path)))
    with FileLock(f"{temp_path}.lock"):
        if not path.exists():
            with open_stream(href) as source, temp_path.open("wb") as target:
                shutil.copyfileobj(source, target)
            temp_path.rename(path)
