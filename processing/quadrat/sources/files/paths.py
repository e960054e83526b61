"""Expand file paths, globs, directories and archives, on disk or S3, to the hrefs of data files."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse, islice
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from quadrat.core.errors import LimitError, SourceError
from quadrat.core.formatting import format_list
from quadrat.core.limits import MAX_FILES
from quadrat.sources.archives import ARCHIVE_EXTENSIONS, is_archive, split_member_path
from quadrat.sources.files.containers import (
    CONTAINER_EXTENSIONS,
    convert_subdataset_name,
    list_s3_entries,
    split_container_href,
)
from quadrat.sources.files.delivery_files import AUXILIARY_FILE_PATTERN, drop_superseded_files, select_delivery_images
from quadrat.sources.fingerprint import file_exists, list_archive
from quadrat.storage.redaction import redact_url
from quadrat.storage.urls import is_http_url, is_remote, is_s3_url, is_url

POINT_CLOUD_EXTENSIONS = (".las", ".laz")
ENVI_EXTENSIONS = ("", ".dat", ".img", ".bsq", ".bil", ".bip", ".raw", ".bin", ".envi")
DATA_FILE_EXTENSIONS = (".tif", ".tiff", ".jp2", ".img", ".asc", ".hdr", *CONTAINER_EXTENSIONS, *POINT_CLOUD_EXTENSIONS)
SIDECAR_FILE_PATTERN = re.compile(
    r"(?i)(\.(xml|aux|ovr|msk|prj|[tjp]\w\w?w|wld|imd|rpb|til|sta|enp|lax|json|geojson|txt|csv|md|pdf|qml|ya?ml)"
    r"|thumbs\.db|/__MACOSX/.*)$"
)


def get_file_name(href: str) -> str:
    return os.path.basename(urlsplit(href).path if is_http_url(href) else href)


def is_point_cloud(href: str) -> bool:
    return get_file_name(href).lower().endswith(POINT_CLOUD_EXTENSIONS)


def find_files(locations: Sequence[str]) -> list[str]:
    """Return the unique files of `locations`, in order. Globs and directories are sorted, without auxiliary files."""
    matches = [href for location in locations for href in _expand_location(convert_subdataset_name(location))]
    if len(matches) > MAX_FILES:
        raise LimitError(
            f"{redact_url(locations[0])} names {len(matches):,} files; the limit is {MAX_FILES:,}. Narrow it."
        )
    return drop_superseded_files(
        list(dict.fromkeys(_find_envi_data_file(href) if href.lower().endswith(".hdr") else href for href in matches))
    )


def exclude_auxiliary_files(hrefs: Sequence[str]) -> list[str]:
    return [href for href in hrefs if not (_is_sidecar(href) or AUXILIARY_FILE_PATTERN.search(href))]


def _is_sidecar(href: str) -> bool:
    return bool(SIDECAR_FILE_PATTERN.search(href)) or get_file_name(href).startswith(".")


def _expand_location(location: str) -> list[str]:
    is_s3 = is_s3_url(location)
    if is_url(location) and not is_remote(location):
        raise SourceError(f"Cannot read {location.partition('://')[0]}:// addresses. Give a path, s3:// or https://.")
    if is_remote(location) and not is_s3 and get_file_name(location).lower().endswith(ARCHIVE_EXTENSIONS):
        raise SourceError(f"Cannot read the archive {redact_url(location)} over HTTP. Copy it to a disk or S3.")
    if not (is_s3 and glob.has_magic(location)) and (is_archive(location) or split_member_path(location)):
        return _expand_archive(location.rstrip("/"))
    if (is_remote(location) and not is_s3) or os.path.isfile(location):
        return [location]
    if container := split_container_href(location):
        root, variable = container
        if variable:
            return [f"{match}/{variable}" for match in _expand_location(root)]
        if os.path.isdir(root) or not glob.has_magic(root):
            return [root]
    if glob.has_magic(location) and not os.path.isdir(location):
        matches = match_glob(location)
        directories = {href for href in matches if os.path.isdir(href) and not href.endswith(".zarr")}
        files = [href for href in matches if href not in directories]
        # Directories count only where no image matches, as for `*.SAFE`.
        images = exclude_auxiliary_files(files) or _find_deliveries(sorted(directories)) or files
        if not images:
            raise SourceError(f"No file matches {location}. Check the directory, and the extension's letter case.")
        return list(filterfalse(is_archive, images)) or [member for href in images for member in _expand_archive(href)]
    if os.path.isdir(location) or (is_s3 and (location.endswith("/") or not file_exists(location))):
        return _expand_directory(location.rstrip("/"))
    return [location]


def _expand_directory(directory: str) -> list[str]:
    names = _list_s3_names(directory) if is_remote(directory) else sorted(os.listdir(directory))
    if is_remote(directory) and not names:
        raise SourceError(f"There is no file or directory {directory}. Check the path.")
    hrefs = [f"{directory}/{name}" for name in names if "/" not in name and name.lower().endswith(DATA_FILE_EXTENSIONS)]
    # A directory of auxiliary files alone, such as an index, was named on purpose.
    if (
        images := exclude_auxiliary_files(hrefs)
        or _find_deliveries([directory])
        or list(filterfalse(_is_sidecar, hrefs))
    ):
        return images
    raise SourceError(f"{directory} holds no raster or point cloud. For subdirectories, give a glob such as **/*.tif.")


def _select_images(hrefs: Iterable[str]) -> list[str]:
    return exclude_auxiliary_files([href for href in hrefs if href.lower().endswith(DATA_FILE_EXTENSIONS)])


def _find_deliveries(directories: Sequence[str]) -> list[str]:
    """Return the images of the deliveries at any depth of `directories`, or else of those in their archives."""
    hrefs = sorted(islice((href for directory in directories for href in _walk_directory(directory)), MAX_FILES + 1))
    if len(hrefs) > MAX_FILES:
        raise LimitError(f"{directories[0]} holds over {MAX_FILES:,} files. Give the directory of one delivery.")
    members = (f"{archive}/{name}" for archive in filter(is_archive, hrefs) for name in sorted(list_archive(archive)))
    return select_delivery_images(_select_images(hrefs)) or select_delivery_images(_select_images(members))


def _walk_directory(directory: str) -> Iterator[str]:
    if is_remote(directory):
        return (f"{directory}/{name}" for name in _list_s3_names(directory))
    return (f"{parent}/{name}" for parent, _, names in os.walk(directory) for name in names)


def _expand_archive(location: str) -> list[str]:
    """Expand an archive, or a member, directory or glob inside one."""
    archive, pattern = split_member_path(location) or (location, "")
    names = sorted(list_archive(archive))
    if pattern in names:
        return [location]
    if hrefs := [f"{archive}/{name}" for name in names if not pattern or name.startswith(f"{pattern}/")]:
        images = _select_images(hrefs)
        images = select_delivery_images(images) or images
    else:
        hrefs = [f"{archive}/{name}" for name in names if PurePosixPath(name).full_match(pattern)]
        images = exclude_auxiliary_files(hrefs) or hrefs
    if not images:
        raise SourceError(
            f"{location} holds no raster or point cloud. The archive has {format_list(names, 5) or 'no file'}."
        )
    return images


def match_glob(pattern: str) -> list[str]:
    """Return every file or directory on disk, or object on S3, that matches `pattern`, sorted."""
    return sorted(_match_s3_glob(pattern) if is_s3_url(pattern) else _match_local_glob(Path(pattern)))


def _match_local_glob(pattern: Path) -> list[str]:
    """Match `pattern`, treating brackets in the name of an existing directory as literal."""
    directory = next(filter(os.path.isdir, pattern.parents))
    names = glob.glob(str(pattern.relative_to(directory)), root_dir=directory, recursive=True)
    return [str(directory / name) for name in names if (directory / name).exists()]


def _match_s3_glob(pattern: str) -> list[str]:
    directory = re.split(r"[*?\[]", pattern)[0].rpartition("/")[0]
    relative_pattern = pattern.removeprefix(f"{directory}/")
    return [
        f"{directory}/{name}" for name in _list_s3_names(directory) if PurePosixPath(name).full_match(relative_pattern)
    ]


def _list_s3_names(directory: str) -> list[str]:
    # A Zarr store is a prefix, and stands for one file.
    return list(dict.fromkeys(re.sub(r"(?<=\.zarr)/.*", "", entry.path) for entry in list_s3_entries(directory)))


def _find_envi_data_file(header: str) -> str:
    """Return the data file of the ENVI `header`, since GDAL cannot open the header itself."""
    stem = header[:-4]
    for extension in (*ENVI_EXTENSIONS, *map(str.upper, ENVI_EXTENSIONS[1:]), ".tif"):
        if file_exists(stem + extension):
            return stem + extension
    if not file_exists(header):
        raise SourceError(f"There is no file {redact_url(header)}. Check the path.")
    raise SourceError(
        f"{redact_url(header)} is an ENVI header without its data file. Put that in the same directory, "
        f"under the same name with no extension or {format_list(ENVI_EXTENSIONS[1:])}."
    )
