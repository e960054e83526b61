"""Content keys: equal inputs give equal keys, on any machine."""

import hashlib
from collections.abc import Iterator, Mapping

import numpy as np
from odc.geo.geobox import GeoBox
from pydantic import BaseModel


def compute_digest(*parts: object) -> str:
    """Hash built-in values, arrays, grids and settings. Stored runs hold these hashes, so the encoding is fixed."""
    hasher = hashlib.sha256()
    for chunk in _encode_chunks(parts):
        hasher.update(len(chunk).to_bytes(8, "little"))
        hasher.update(chunk)
    return hasher.hexdigest()[:24]


def _encode_chunks(value: object) -> Iterator[bytes]:
    match value:
        case bytes():
            yield value
        case np.ndarray() if value.dtype != object:
            yield f"{value.dtype.str}{value.shape}".encode()
            yield value.tobytes()
        case np.generic():
            yield from _encode_chunks(value.item())
        case None | str() | int() | float():
            yield repr(value).encode()
        case BaseModel():
            yield value.model_dump_json().encode()
        case GeoBox():
            yield from _encode_chunks((str(value.crs), tuple(value.shape), tuple(value.transform)[:6]))
        case Mapping():
            yield from _encode_chunks(list(value.items()))
        case object(content_key=content_key):
            yield from _encode_chunks(content_key)
        case list() | tuple() | range() | np.ndarray():
            yield f"[{len(value)}]".encode()
            for item in value:
                yield from _encode_chunks(item)
        case _:
            raise TypeError(f"No content key for {type(value).__name__}.")
