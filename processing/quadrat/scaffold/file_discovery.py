"""Discovery of the user's files, classified by suffix."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from quadrat.core.errors import LimitError, SourceError
from quadrat.core.limits import MAX_FILES
from quadrat.runs import layout
from quadrat.sampling.reference import formats
from quadrat.sources.archives import is_archive
from quadrat.sources.files.delivery_files import AUXILIARY_FILE_PATTERN
from quadrat.sources.files.paths import DATA_FILE_EXTENSIONS, POINT_CLOUD_EXTENSIONS, exclude_auxiliary_files
from quadrat.sources.fingerprint import list_archive, open_stream
from quadrat.storage.urls import is_url

VECTOR_SUFFIXES = (*formats.VECTOR_SUFFIXES, *formats.ARCHIVE_SUFFIXES)
COMPARED_BYTES = 2**20
ENVI_DATA_SUFFIXES = (".dat", ".bsq", ".bil", ".bip")


@dataclass
class InputFiles:
    rasters: list[str]
    point_clouds: list[str]
    documents: list[str]
    vectors: list[str]
    tables: list[str]


def discover_files(input_paths: Sequence[str]) -> InputFiles:
    paths = sorted(set(islice((path for input_path in input_paths for path in _list_files(input_path)), MAX_FILES + 1)))
    if len(paths) > MAX_FILES:
        raise LimitError(f"{input_paths[0]} holds over {MAX_FILES:,} files. Name only the relevant directories.")
    paths = [path for path in _expand_archives(paths) if not AUXILIARY_FILE_PATTERN.search(path)]

    def filter_by_suffix(*suffixes: str) -> list[str]:
        return [path for path in paths if path.lower().endswith(suffixes)]

    point_clouds = filter_by_suffix(*POINT_CLOUD_EXTENSIONS)
    rasters = set(exclude_auxiliary_files(filter_by_suffix(*DATA_FILE_EXTENSIONS, *ENVI_DATA_SUFFIXES))) - set(
        point_clouds
    )
    return InputFiles(
        sorted(rasters),
        point_clouds,
        filter_by_suffix(".json"),
        filter_by_suffix(*VECTOR_SUFFIXES),
        filter_by_suffix(*formats.TABLE_SUFFIXES),
    )


def _expand_archives(paths: Sequence[str]) -> Iterator[str]:
    """Yield `paths` with the rasters in their archives, unless those are extracted too.

    An archive itself is yielded if it may hold plots. One that does not open is reported by the reader of plots.
    """
    paths_by_name: dict[str, list[str]] = {}
    for path in filter(os.path.isfile, paths):
        paths_by_name.setdefault(os.path.basename(path), []).append(path)
    for path in paths:
        members = []
        with suppress(SourceError):
            members = [f"{path}/{name}" for name in list_archive(path)] if is_archive(path) else []
        members = [member for member in members if not AUXILIARY_FILE_PATTERN.search(member)]
        rasters = exclude_auxiliary_files(
            [member for member in members if member.lower().endswith(DATA_FILE_EXTENSIONS)]
        )
        copies = [paths_by_name.get(os.path.basename(href), []) for href in rasters]
        if not (rasters and all(copies) and _read_head(rasters[0]) in map(_read_head, copies[0])):
            yield from rasters
        if not rasters or any(member.lower().endswith(formats.VECTOR_SUFFIXES) for member in members):
            yield path


def _read_head(href: str) -> bytes:
    with open_stream(href) as file:
        return file.read(COMPARED_BYTES)


def _list_files(input_path: str) -> Iterator[str]:
    if is_url(input_path):
        raise SourceError(f"init reads only local files. Run it on a copy, then put {input_path} in the recipe.")
    input_path = os.path.expanduser(input_path)
    matches = [input_path] if os.path.exists(input_path) else glob.glob(input_path, recursive=True)
    if not matches:
        raise SourceError(f"There is no file or directory {input_path}. Check the path.")
    for match in map(os.path.abspath, matches):
        if not os.path.isdir(match) or match.endswith(".zarr"):
            yield match
        else:
            for directory, subdirectories, names in os.walk(match):
                if directory.lower().endswith(".gdb"):
                    yield directory
                names += (zarr_stores := [name for name in subdirectories if name.endswith(".zarr")])
                subdirectories[:] = [
                    name
                    for name in subdirectories
                    if not (name in zarr_stores or _is_ignored_directory(f"{directory}/{name}"))
                ]
                yield from (os.path.join(directory, name) for name in names if not name.startswith((".", "~$")))


def _is_ignored_directory(directory: str) -> bool:
    """Return whether `directory` is hidden or a Quadrat output, whose maps must not be used as imagery."""
    is_hidden = os.path.basename(directory).startswith((".", "__"))
    return is_hidden or any(glob.glob(depth + layout.ACCURACY, root_dir=directory) for depth in ("*/", "*/*/"))
