"""Timings, run by `python -m benchmarks`. Each comparison is a module with `run() -> Iterable[Comparison]`."""
