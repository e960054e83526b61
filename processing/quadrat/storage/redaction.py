"""Removal of passwords and signatures from URLs, before they reach a message or a published file."""

import re
from collections.abc import Mapping
from typing import Any


def redact_url(text: str) -> str:
    """Return `text`, an href or a message that quotes some, without the userinfo and query of its URLs."""
    text = re.sub(r"s3://[^\s/]*@", "s3://", text)
    if not re.search(r"(?i)https?://", text):
        return text
    without_userinfo = re.sub(r"(?i)(https?://)[^\s/]*@", r"\1", text)
    # The query is matched separately from the scheme, since the path between them may contain spaces.
    return re.sub(r"\?[^\s'\"]+", "", without_userinfo)


def redact_document(document: Any) -> Any:
    """Return the JSON-like `document` with `redact_url` applied to every key and string."""
    if isinstance(document, Mapping):
        return {redact_document(key): redact_document(value) for key, value in document.items()}
    if isinstance(document, list | tuple):
        return [redact_document(item) for item in document]
    return redact_url(document) if isinstance(document, str) else document
