"""Opening the store for a local path or an S3 URI."""

import os
from pathlib import Path

from quadrat.core.errors import StoreError
from quadrat.storage.base import Arrays, Store, StoreEntry, to_json
from quadrat.storage.local import LocalStore
from quadrat.storage.urls import is_s3_url, is_url

__all__ = ["Arrays", "LocalStore", "Store", "StoreEntry", "open_parent_store", "open_store", "to_json"]


def open_store(uri: str | Path) -> Store:
    """Return the store for a local directory or an `s3://bucket/prefix`."""
    text = str(uri)
    if is_s3_url(text):
        from quadrat.storage.s3 import S3Store

        return S3Store(text.rstrip("/"))
    if is_url(text):
        raise StoreError(f"Cannot use {text} as a directory. Give a local path or s3://bucket/prefix.")
    return LocalStore(os.path.abspath(os.path.expanduser(text)))


def open_parent_store(uri: str | Path) -> tuple[Store, str]:
    """Return the store of the directory that contains the file `uri`, and the file's name."""
    text = str(uri)
    directory, name = text.rsplit("/", 1) if is_url(text) else os.path.split(text)
    return open_store(directory), name
