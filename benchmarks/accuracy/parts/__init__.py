"""One module for each table of `python -m benchmarks accuracy`.

A module's docstring is its table's title, and its `run(options)` yields the rows as dictionaries keyed by column name.
"""
