"""The store in a local directory."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import tenacity
from filelock import FileLock

from quadrat.core.errors import CacheMissError, StoreError
from quadrat.storage.base import Store, StoreEntry


@dataclass(frozen=True)
class LocalStore(Store):
    is_durable: bool = field(default=True, compare=False)
    """Whether each write is flushed to the disk. Otherwise a power failure can leave a truncated file."""

    def get_size(self, path: str) -> int:
        if not os.path.isfile(self.get_href(path)):
            raise FileNotFoundError(self.get_href(path))
        return os.path.getsize(self.get_href(path))

    def read_range(self, path: str, start: int, length: int) -> bytes:
        with open(self.get_href(path), "rb") as file:
            file.seek(start)
            return file.read(length)

    def read(self, path: str) -> bytes:
        try:
            return Path(self.get_href(path)).read_bytes()
        except FileNotFoundError:
            raise
        except OSError as error:
            raise StoreError(f"Cannot read {self.get_href(path)}: {error.strerror}.") from error

    def read_versioned(self, path: str) -> tuple[bytes, str]:
        content = self.read(path)
        return content, hashlib.sha256(content).hexdigest()

    def write(self, path: str, content: bytes) -> None:
        with self._replace_atomically(path) as temp_path:
            temp_path.write_bytes(content)

    def write_if(self, path: str, content: bytes, version: str | None) -> bool:
        # FileLock creates the directory.
        with self._translate_write_errors(path) as target, FileLock(target.with_name(".lock")):
            current_version = self.read_versioned(path)[1] if self.exists(path) else None
            if current_version == version:
                self.write(path, content)
            return current_version == version

    def write_chunks(self, path: str, chunks: Iterable[bytes], size: int) -> None:
        with self._replace_atomically(path) as temp_path, temp_path.open("wb") as file:
            file.writelines(chunks)

    def upload(self, path: str, file: Path) -> None:
        with self._replace_atomically(path) as temp_path:
            shutil.copyfile(file, temp_path)

    def download(self, path: str, file: Path) -> None:
        shutil.copyfile(self.get_href(path), file)

    def list_entries(self, directory: str = "") -> list[StoreEntry]:
        root = Path(self.get_href(directory))
        entries = []
        for file in sorted(root.rglob("[!.]*")):
            # Another process may delete the file after it is listed.
            with suppress(FileNotFoundError):
                if file.is_file():
                    status = file.stat()
                    entries.append(StoreEntry(file.relative_to(root).as_posix(), status.st_size, status.st_mtime))
        return entries

    def delete(self, path: str) -> None:
        try:
            Path(self.get_href(path)).unlink(missing_ok=True)
        except OSError as error:
            raise StoreError(f"Cannot delete {self.get_href(path)}: {error.strerror}.") from error

    def delete_stale_temp_files(self, before: float) -> None:
        for path in sorted(Path(self.uri).rglob("*"), reverse=True):
            # rmdir fails on a directory that is not empty, and a concurrent run may rename or delete a file.
            with suppress(OSError):
                if path.is_dir():
                    path.rmdir()
                elif path.name.startswith(".draft-") and path.stat().st_mtime < before:
                    path.unlink()

    @contextmanager
    def _translate_write_errors(self, path: str) -> Iterator[Path]:
        target = Path(self.get_href(path))
        try:
            yield target
        except CacheMissError:
            # It comes from the source of `write_chunks`.
            raise
        except OSError as error:
            raise StoreError(f"Cannot write {target}: {error.strerror}. Completed steps remain cached.") from error

    @contextmanager
    def _replace_atomically(self, path: str) -> Iterator[Path]:
        with self._translate_write_errors(path) as target:
            temp_path = target.with_name(f".draft-{uuid.uuid4().hex}")
            try:
                _create_file(temp_path)
                yield temp_path
                if self.is_durable:
                    with temp_path.open("r+b") as file:
                        os.fsync(file.fileno())
                temp_path.replace(target)
            finally:
                temp_path.unlink(missing_ok=True)


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(FileNotFoundError), stop=tenacity.stop_after_attempt(10), reraise=True
)
def _create_file(path: Path) -> None:
    """Create `path` and its directories, which `delete_stale_temp_files` may remove until the file exists."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
