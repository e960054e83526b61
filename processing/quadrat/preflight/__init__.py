"""Validation of a recipe before any expensive work.

`dry_run` builds every layer without pixels and applies `selections`, `feature_counts` and `io_checks`, which finds most
errors; every run starts with it. For `quadrat check`, `sources`, `clouds`, `overlap`, `classes` and `cost` describe the
run, `experiment` validates its splits and analyses, and `report` combines the results.
"""
