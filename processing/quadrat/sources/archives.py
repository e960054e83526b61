"""Files inside zip and tar archives. A member is addressed as if the archive were a directory: `order.zip/a.tif`."""

import gzip
import lzma
import os
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

from quadrat.core.errors import SourceError
from quadrat.storage.urls import is_s3_url

ARCHIVE_EXTENSIONS = (".zip", ".tar", ".tar.gz", ".tgz")
ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
)
"""zipfile raises RuntimeError for an encrypted member and for an unsupported compression method."""
READ_CHUNK_BYTES = 2**20
ARCHIVE_PATH_PATTERN = re.compile(r"(?i)\.(zip|tar|tar\.gz|tgz)(?=/.)")

_archive_versions: dict[str, dict[tuple[int, int], int]] = {}


class ArchiveMember(NamedTuple):
    name: str
    size: int
    """Uncompressed, in bytes."""
    open: Callable[[], Any]


def is_archive(href: str) -> bool:
    """Whether `href` is an archive on a disk or S3. A local directory with such a name is not."""
    return href.lower().endswith(ARCHIVE_EXTENSIONS) and (is_s3_url(href) or os.path.isfile(href))


def split_member_path(href: str) -> tuple[str, str] | None:
    """Return (archive href, member name), or None if `href` is not inside an archive."""
    ends = (match.end() for match in ARCHIVE_PATH_PATTERN.finditer(href))
    return next(((href[:end], href[end + 1 :]) for end in ends if is_archive(href[:end])), None)


def build_gdal_member_path(archive_path: str, member_name: str) -> str:
    """Return GDAL's name for a member of the archive that GDAL names `archive_path`.

    GDAL caches an archive's index and decompressor state by its path, so each version of a local one has another
    spelling: `/a.zip`, `/./a.zip` and so on.
    """
    prefix = "/vsizip/" if archive_path.lower().endswith(".zip") else "/vsitar/"
    if os.path.isfile(archive_path):
        status = os.stat(archive_path)
        versions = _archive_versions.setdefault(archive_path, {})
        version_index = versions.setdefault((status.st_ino, status.st_ctime_ns), len(versions))
        archive_path = "/." * version_index + os.path.abspath(archive_path)
    return f"{prefix}{archive_path}/{member_name}"


def read_member_sizes(archive_href: str, file: IO[bytes]) -> dict[str, int]:
    """Return the uncompressed size of each regular member, by name."""
    with _open_source_archive(archive_href, file) as archive:
        sizes = {member.name: member.size for member in iterate_members(archive)}
        if isinstance(archive, tarfile.TarFile):
            read_to_end(archive.fileobj)
        return sizes


def read_to_end(file: Any) -> None:
    """Make a decompressor verify its checksum, which GDAL's random access does not."""
    while file.read(READ_CHUNK_BYTES):
        pass


@contextmanager
def open_member(archive_href: str, file: IO[bytes], name: str) -> Iterator[Any]:
    with _open_source_archive(archive_href, file) as archive:
        member = next((member for member in iterate_members(archive) if member.name == name), None)
        if member is None:
            raise SourceError(f"The archive {archive_href} has no member {name}. Check the path.")
        with member.open() as stream:
            yield stream


def open_archive(archive_href: str, file: IO[bytes]) -> zipfile.ZipFile | tarfile.TarFile:
    """Open `file` in the format of `archive_href`. This and later reads raise `ARCHIVE_ERRORS` if it is damaged."""
    return zipfile.ZipFile(file) if archive_href.lower().endswith(".zip") else tarfile.open(fileobj=file)


def iterate_members(archive: zipfile.ZipFile | tarfile.TarFile) -> Iterator[ArchiveMember]:
    """Yield the regular files. A tar archive is read only as far as the iteration goes."""
    if isinstance(archive, zipfile.ZipFile):
        return (
            ArchiveMember(_normalize_name(info.filename), info.file_size, partial(archive.open, info))
            for info in archive.infolist()
            if not info.is_dir()
        )
    return (
        ArchiveMember(_normalize_name(info.name), info.size, partial(archive.extractfile, info))
        for info in archive
        if info.isfile()
    )


def _normalize_name(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/"))


@contextmanager
def _open_source_archive(archive_href: str, file: IO[bytes]) -> Iterator[zipfile.ZipFile | tarfile.TarFile]:
    try:
        with open_archive(archive_href, file) as archive:
            yield archive
    except ARCHIVE_ERRORS as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise SourceError(
            f"Cannot read {archive_href}: it is encrypted, truncated or damaged ({reason}). Download it again."
        ) from None
