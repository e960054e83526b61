"""The runner, cache keys and the step cache."""
