"""Settings that exist only process-wide. They apply while Quadrat works, and the caller's are restored afterwards."""

import logging
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning

GDAL_CACHE_BYTES = 128 * 2**20
"""GDAL's default is a fraction of the machine's memory, which open datasets would fill."""
URL_LOGGERS = ("odc.loader._rio", "rasterio._env", "rasterio._err", "urllib3.connectionpool")
"""These log the URL of a failed or retried read, often without its scheme."""

_lock = threading.Lock()
_restore_stack = ExitStack()
_context_count = 0


@contextmanager
def use_process_settings() -> Iterator[None]:
    """Apply the settings in a context or as a decorator. Of overlapping uses, the last to exit restores."""
    global _context_count
    with _lock:
        if not _context_count:
            _apply_settings(_restore_stack)
        _context_count += 1
    try:
        yield
    finally:
        with _lock:
            _context_count -= 1
            if not _context_count:
                _restore_stack.close()


def _apply_settings(restore_stack: ExitStack) -> None:
    # This also undoes filters that libraries leak when they call catch_warnings in concurrent threads.
    restore_stack.enter_context(warnings.catch_warnings())
    # Readers validate the georeference themselves.
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
    for logger in map(logging.getLogger, URL_LOGGERS):
        logger.addFilter(_redact_queries)
        restore_stack.callback(logger.removeFilter, _redact_queries)
    restore_stack.callback(set_gdal_config, "GDAL_CACHEMAX", get_gdal_config("GDAL_CACHEMAX"))
    if "GDAL_CACHEMAX" not in os.environ:
        set_gdal_config("GDAL_CACHEMAX", GDAL_CACHE_BYTES)


def _redact_queries(record: logging.LogRecord) -> bool:
    record.msg = re.sub(r"\?\S*=\S*", "", record.getMessage())
    record.args = ()
    return True
