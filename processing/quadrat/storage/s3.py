"""The store on S3."""

import io
import mimetypes
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError

from quadrat.core.errors import StoreError
from quadrat.storage.base import MAX_PART_COUNT, MIN_PART_BYTES, MapFunction, Store, StoreEntry
from quadrat.storage.remote import translate_request_errors
from quadrat.storage.s3_accounts import S3Location, get_account
from quadrat.storage.worker_slots import release_slot_during_io

WRITE_CONFLICT_CODES = {"PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"}


class S3Store(Store):
    def get_size(self, path: str) -> int:
        with self._guard_request(path):
            return self._client.head_object(**self._get_object_parameters(path))["ContentLength"]

    def read_range(self, path: str, start: int, length: int) -> bytes:
        with self._guard_request(path):
            return self._client.get_object(
                **self._get_object_parameters(path), Range=f"bytes={start}-{start + length - 1}"
            )["Body"].read()

    def read_versioned(self, path: str) -> tuple[bytes, str]:
        with self._guard_request(path):
            response = self._client.get_object(**self._get_object_parameters(path))
            return response["Body"].read(), response["ETag"]

    def write(self, path: str, content: bytes) -> None:
        with self._guard_request(path):
            self._client.put_object(**self._get_object_parameters(path), **_build_headers(path), Body=content)

    def write_if(self, path: str, content: bytes, version: str | None) -> bool:
        condition = {"IfNoneMatch": "*"} if version is None else {"IfMatch": version}
        with self._guard_request(path):
            try:
                # Conditionally written objects are mutable, so browsers must revalidate them.
                self._client.put_object(
                    **self._get_object_parameters(path),
                    **_build_headers(path),
                    **condition,
                    CacheControl="no-cache",
                    Body=content,
                )
            except ClientError as error:
                if error.response["Error"]["Code"] in WRITE_CONFLICT_CODES:
                    return False
                raise
        return True

    def write_chunks(self, path: str, chunks: Iterable[bytes], size: int) -> None:
        # boto3 cannot measure a stream, so it does not enlarge the parts to fit S3's limit on their number.
        config = TransferConfig(multipart_chunksize=max(MIN_PART_BYTES, size // MAX_PART_COUNT + 1))
        with self._guard_request(path):
            self._client.upload_fileobj(
                io.BufferedReader(_ChunkReader(chunks)),
                **self._get_object_parameters(path),
                ExtraArgs=_build_headers(path),
                Config=config,
            )

    def write_parts(self, path: str, part_readers: Sequence[Callable[[], bytes]], map_parts: MapFunction) -> None:
        upload = self._get_object_parameters(path)
        with self._guard_request(path):
            upload["UploadId"] = self._client.create_multipart_upload(
                **upload, **_build_headers(path), **self._checksum_options
            )["UploadId"]
        try:
            parts = map_parts(partial(self._upload_part, path, upload), list(enumerate(part_readers, 1)))
            with self._guard_request(path):
                self._client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
        except BaseException:
            with suppress(StoreError, FileNotFoundError), self._guard_request(path):
                self._client.abort_multipart_upload(**upload)
            raise

    def upload(self, path: str, file: Path) -> None:
        with self._guard_request(path):
            self._client.upload_file(str(file), **self._get_object_parameters(path), ExtraArgs=_build_headers(path))

    def download(self, path: str, file: Path) -> None:
        with self._guard_request(path):
            self._client.download_file(**self._get_object_parameters(path), Filename=str(file))

    def list_entries(self, directory: str = "") -> list[StoreEntry]:
        bucket, key = self._get_object_parameters(directory).values()
        prefix = f"{key}/" if key else ""
        with self._guard_request(directory):
            return [
                StoreEntry(
                    item["Key"].removeprefix(prefix), item["Size"], item["LastModified"].timestamp(), item["ETag"]
                )
                for page in self._client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
                for item in page.get("Contents", [])
                if not item["Key"].endswith("/")
            ]

    def delete(self, path: str) -> None:
        with self._guard_request(path):
            self._client.delete_object(**self._get_object_parameters(path))

    def _upload_part(self, path: str, upload: dict[str, str], part: tuple[int, Callable[[], bytes]]) -> dict[str, Any]:
        """Return the part's entry for `complete_multipart_upload`."""
        part_number, content = part[0], part[1]()
        with self._guard_request(path):
            response = self._client.upload_part(
                **upload, **self._checksum_options, PartNumber=part_number, Body=content
            )
        return {"PartNumber": part_number} | {
            key: response[key] for key in ("ETag", "ChecksumCRC32") if key in response
        }

    @property
    def _checksum_options(self) -> dict[str, str]:
        """A multipart upload must declare the checksum that botocore adds to its parts, as in boto3's own transfers."""
        adds_checksum = self._client.meta.config.request_checksum_calculation == "when_supported"
        return {"ChecksumAlgorithm": "CRC32"} if adds_checksum else {}

    @property
    def _client(self) -> Any:
        return get_account(self.uri).client

    def _get_object_parameters(self, path: str) -> dict[str, str]:
        location = S3Location.parse(self.get_href(path))
        return {"Bucket": location.bucket, "Key": location.key}

    @contextmanager
    def _guard_request(self, path: str) -> Iterator[None]:
        with translate_request_errors(self.get_href(path), StoreError), release_slot_during_io():
            yield


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._current_chunk = iter(chunks), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (byte_count := self._current_chunk.readinto(buffer)):
            if (chunk := next(self._chunks, None)) is None:
                break
            self._current_chunk = io.BytesIO(chunk)
        return byte_count


def _build_headers(path: str) -> dict[str, str]:
    return {"ContentType": mimetypes.guess_type(path)[0] or "application/octet-stream"}
