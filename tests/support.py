"""Handling of missing test dependencies."""

import os

import pytest


def skip_or_fail(dependency):
    """Skip the test on a developer's machine, but fail it in CI, where every dependency must be installed."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {dependency}")
