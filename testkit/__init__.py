"""Data builders, simulations and reference implementations that `tests` and `benchmarks` share."""
