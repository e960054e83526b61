import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from quadrat.execution.cache import CacheStore
from quadrat.execution.runner import ThreadRunner, Workspace
from quadrat.storage.store import open_store
from testkit.paths import SHARED_DATA_DIRECTORY
from tests.support import skip_or_fail

pytest_plugins = ["tests.browser", "tests.services"]

os.environ.update(
    DO_NOT_TRACK="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS="false",
    # For the test workers and the commands that they start: each has one core, and idle BLAS threads spin.
    OPENBLAS_NUM_THREADS="1",
    PROJ_NETWORK="OFF",
    AWS_EC2_METADATA_DISABLED="true",
)
os.environ.pop("PREFECT_API_URL", None)

settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

LONGEST_TEST_FILES = ("flows/service/test_image.py", "flows/service/test_install.py", "flows/service/test_recovery.py")

# The command line's threshold. With the default, garbage collection takes a tenth of the import time.
gc.set_threshold(100_000)


def pytest_collection_modifyitems(items):
    """Schedule LONGEST_TEST_FILES first, so that the xdist workers finish together."""
    items.sort(key=lambda item: not item.path.as_posix().endswith(LONGEST_TEST_FILES))


@pytest.fixture(scope="session", autouse=True)
def disable_fsync():
    """Skip fsync, whose effect only a power failure shows. Child processes still call it."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session")
def data():
    """The directory of real imagery and labels beside the checkout."""
    if not SHARED_DATA_DIRECTORY.is_dir():
        skip_or_fail("../shared/data")
    return SHARED_DATA_DIRECTORY


@pytest.fixture
def workspace(tmp_path):
    return Workspace(CacheStore.wrap(open_store(tmp_path / "store")), ThreadRunner(2))
