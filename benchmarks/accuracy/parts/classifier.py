"""The default classifier on the raw bands, beside a random forest on the same splits."""

from collections.abc import Iterator

from benchmarks.accuracy.options import AccuracyOptions
from benchmarks.accuracy.scoring import compare_with_baseline


def run(options: AccuracyOptions) -> Iterator[dict[str, str]]:
    return compare_with_baseline(options, {})
