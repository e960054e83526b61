"""Fixtures for the real services that infra/services.sh starts."""

import os
import uuid

import pytest

from tests.support import skip_or_fail


def _get_service_url(variable, description):
    return os.environ.get(variable) or skip_or_fail(f"{description}: see infra/services.sh")


@pytest.fixture(scope="session")
def _bucket_name():
    import boto3

    endpoint = _get_service_url("QUADRAT_TEST_S3", "an S3 server")
    assert os.environ["AWS_ENDPOINT_URL"] == endpoint
    name = f"tests-{uuid.uuid4().hex[:8]}"
    boto3.client("s3").create_bucket(Bucket=name)
    return name


@pytest.fixture
def bucket(_bucket_name):
    """An empty s3:// prefix."""
    return f"s3://{_bucket_name}/{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="session")
def stac_api():
    """The URL of a stac-fastapi-pgstac server that accepts new collections and Items."""
    return _get_service_url("QUADRAT_TEST_STAC_API", "a STAC API")


@pytest.fixture(scope="session")
def prefect_api():
    """The URL of a Prefect server. It is not exported: a test must pass it to the processes that need it."""
    return _get_service_url("QUADRAT_TEST_PREFECT_API", "a Prefect server")
