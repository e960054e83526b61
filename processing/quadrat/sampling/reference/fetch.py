"""Expansion of globs, and local copies of files that may be on S3 or a web server."""

import glob
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

from quadrat.core.errors import LimitError, ReferenceDataError
from quadrat.core.limits import MAX_FILES
from quadrat.sampling.reference.formats import METADATA_SUFFIXES, SIDECAR_SUFFIXES
from quadrat.sources.files.paths import match_glob
from quadrat.storage.redaction import redact_url
from quadrat.storage.remote import download_file
from quadrat.storage.urls import is_http_url, is_url


def expand_paths(paths: Sequence[str]) -> list[str]:
    """Return each file once, in the given order. A glob's matches are sorted, and exclude sidecar files."""
    locations = list(dict.fromkeys(location for path in paths for location in _expand_glob(path)))
    if len(locations) > MAX_FILES:
        raise LimitError(
            f"{redact_url(paths[0])} names {len(locations):,} files; the limit is {MAX_FILES:,}. Narrow it."
        )
    return locations


def _expand_glob(pattern: str) -> list[str]:
    if is_http_url(pattern) or not glob.has_magic(pattern) or os.path.exists(pattern):
        return [pattern]
    matches = [path for path in match_glob(pattern) if path.lower().endswith(".gdb") or not os.path.isdir(path)]
    sidecars = {
        stem + sidecar_suffix
        for stem, suffix in map(os.path.splitext, map(str.lower, matches))
        for sidecar_suffix in SIDECAR_SUFFIXES.get(suffix, ())
    }
    matches = [path for path in matches if path.lower() not in sidecars and not Path(path).name.startswith((".", "~$"))]
    if not matches:
        raise ReferenceDataError(f"No file matches {pattern}. Relative paths start at the recipe's directory.")
    return sorted([path for path in matches if not path.lower().endswith(METADATA_SUFFIXES)] or matches)


@contextmanager
def open_local_copy(location: str) -> Iterator[Path]:
    """Yield the local path of `location`. A remote file and its sidecars are downloaded to a temporary directory."""
    if not is_url(location):
        if not os.path.exists(location):
            raise ReferenceDataError(f"There is no file {location}. Relative paths start at the recipe's directory.")
        yield Path(location)
        return
    with tempfile.TemporaryDirectory(prefix="quadrat-") as directory:
        file = Path(directory, Path(unquote(redact_url(location))).name or "download")
        try:
            download_file(location, file, ReferenceDataError)
        except FileNotFoundError:
            raise ReferenceDataError(f"There is no file {redact_url(location)}. Check the address.") from None
        for suffix in SIDECAR_SUFFIXES.get(file.suffix.lower(), ()):
            path, separator, query = location.partition("?")
            with suppress(FileNotFoundError):
                part = suffix.upper() if file.suffix.isupper() else suffix
                download_file(f"{path[:-4]}{part}{separator}{query}", file.with_suffix(part), ReferenceDataError)
        yield file
