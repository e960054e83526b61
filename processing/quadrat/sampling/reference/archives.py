"""Extraction of the vector files or tables in a zip, tar or gzip archive."""

import gzip
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from quadrat.core.errors import LimitError, NoCoordinates, ReferenceDataError
from quadrat.core.limits import MAX_EXTRACTED_BYTES
from quadrat.sampling.reference.formats import ARCHIVE_SUFFIXES, TABLE_SUFFIXES, VECTOR_SUFFIXES
from quadrat.sources.archives import ARCHIVE_ERRORS, READ_CHUNK_BYTES, iterate_members, open_archive

MemberOpeners = Mapping[str, Callable[[], Any]]


@contextmanager
def extract_datasets(file: Path, name: str) -> Iterator[list[Path]]:
    """Yield the vector datasets of an archive, or else its tables. Any other `file` is the only dataset."""
    if not file.name.lower().endswith(ARCHIVE_SUFFIXES):
        yield [file]
        return
    with tempfile.TemporaryDirectory(prefix="quadrat-") as directory:
        try:
            with ExitStack() as stack:
                datasets = _extract_members(_list_members(file, stack), Path(directory), file, name)
        except (*ARCHIVE_ERRORS, OSError) as error:
            raise ReferenceDataError(f"Cannot read {name}: the archive does not extract ({error}).") from None
        yield datasets


def _list_members(file: Path, stack: ExitStack) -> MemberOpeners:
    if file.suffix.lower() == ".gz" and not file.name.lower().endswith(".tar.gz"):
        return {file.stem: partial(gzip.open, file)}
    archive = open_archive(file.name, stack.enter_context(file.open("rb")))
    stack.enter_context(archive)
    return {member.name: member.open for member in iterate_members(archive)}


def _extract_members(openers: MemberOpeners, directory: Path, file: Path, name: str) -> list[Path]:
    """Extract only the datasets and their sidecar files, since an archive may also hold imagery."""
    members = {
        path: opener
        for member, opener in openers.items()
        if (path := _sanitize_path(member)).name and not path.name.startswith(".")
    }
    if any(str(path).endswith(".gdbtable") and path.parent.suffix.lower() != ".gdb" for path in members):
        # A geodatabase that was archived without its directory.
        members = {PurePosixPath(f"{file.stem}.gdb", path.name): opener for path, opener in members.items()}
    owners = {path: path.parent if path.parent.suffix.lower() == ".gdb" else path for path in members}
    datasets = {owner for owner in owners.values() if owner.suffix.lower() in VECTOR_SUFFIXES}
    datasets = datasets or {path for path in members if path.suffix.lower() in (*TABLE_SUFFIXES, ".json")}
    if not datasets:
        raise NoCoordinates(f"{name} contains no vector file or table.")
    stems = {dataset.with_suffix("") for dataset in datasets}
    byte_count = 0
    for path, open_member in members.items():
        if owners[path].with_suffix("") in stems:
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            with open_member() as source, (directory / path).open("wb") as target:
                while chunk := source.read(READ_CHUNK_BYTES):
                    byte_count += target.write(chunk)
                    if byte_count > MAX_EXTRACTED_BYTES:
                        raise LimitError(f"{name} extracts to more than the limit of {MAX_EXTRACTED_BYTES:,} bytes.")
    return [directory / dataset for dataset in sorted(datasets)]


def _sanitize_path(member: str) -> PurePosixPath:
    """Return a relative path that cannot leave the extraction directory."""
    return PurePosixPath(*(part for part in member.replace("\\", "/").split("/") if part != ".."))
