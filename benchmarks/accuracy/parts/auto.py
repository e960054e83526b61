"""`scenarios: auto` with the default classifier, beside a random forest on the raw bands.

Both have the same rows and seed. The forest has no window, so its splits lose no training pixel to a buffer.
"""

from collections.abc import Iterator

from benchmarks.accuracy.options import AccuracyOptions
from benchmarks.accuracy.scoring import compare_with_baseline


def run(options: AccuracyOptions) -> Iterator[dict[str, str]]:
    return compare_with_baseline(options, {"scenarios": "auto"})
