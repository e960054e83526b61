"""The deployment files: prefect.yaml with a real worker, and the compose and AWS stacks by static checks."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urljoin

import boto3
import numpy as np
import pandas as pd
import pytest
import requests
import tenacity

from quadrat.runs.history import open_histories
from quadrat.storage.store import open_store
from tests.flows.service.conftest import assert_report_opens, find_free_port
from tests.sites import read_map, run_quadrat_command, write_small_site
from tests.support import skip_or_fail

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[3]
PASSWORDS = {"DATABASE_PASSWORD": "a", "S3_SECRET": "b", "TILES_SECRET": "c", "PREFECT_LOGIN": "d:e"}


def test_a_worker_runs_the_flows_of_prefect_yaml_and_of_serve(
    tmp_path, bucket, browser, prefect, start_process, wait_until
):
    recipe = write_small_site(tmp_path, name="pooled", output=f"{bucket}/maps", cache="cache")
    prefect.env |= {"QUADRAT_REPORT_PORT": str(find_free_port()), "QUADRAT_PRIVATE_OUTPUT": f"{bucket}/private"}
    env = os.environ | prefect.env
    requests.post(f"{prefect.api_url}/work_pools/", json={"name": "quadrat", "type": "process"})
    shutil.copy(ROOT / "prefect.yaml", tmp_path)
    worker = ("worker", "start", "--pool", "quadrat", "--type", "process", "--install-policy", "never")
    start_process(sys.executable, "-m", "prefect", *worker, env=prefect.env | {"PREFECT_WORKER_QUERY_SECONDS": "1"})
    subprocess.run(
        [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all"], cwd=tmp_path, env=env, check=True
    )

    def trigger(name, **parameters):
        deployment = requests.get(f"{prefect.api_url}/deployments/name/{name}").json()
        return prefect.post(f"deployments/{deployment['id']}/create_flow_run", {"parameters": parameters})["id"]

    def assert_completed(*ids):
        final_state = {"id": {"any_": ids}, "state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
        wait_until(lambda: len(prefect.find_resources("flow_runs", flow_runs=final_state)) == len(ids))
        runs = prefect.find_resources("flow_runs", flow_runs=final_state, sort="EXPECTED_START_TIME_ASC")
        for run in runs:
            assert run["state_name"] == "Completed", run["state"]["message"]
        return runs

    upload = {"files": [str(tmp_path / "image.tif")], "catalog": str(tmp_path / "uploads"), "collection": "air"}
    ingest_run, statistics_run = assert_completed(
        trigger("ingest/uploads", **upload, date="2024-06-01", band_names="red, nir", scale="1", nodata="-9999"),
        trigger("polygon-statistics/any-recipe", recipe=str(recipe), to=str(tmp_path / "plots.csv")),
    )
    assert len(pd.read_csv(tmp_path / "plots.csv")) == 35
    assert ingest_run["state"]["message"] == f"Ingested 1 scene into air in {tmp_path / 'uploads'}"
    assert statistics_run["state"]["message"] == f"Wrote {tmp_path / 'plots.csv'}"

    # The compose stack's worker container, in which users deploy, may have QUADRAT_DASK set.
    assert (
        run_quadrat_command("serve", recipe, "--pool", "quadrat", env=env | {"QUADRAT_DASK": "local"}).returncode == 0
    )
    uploaded = ["sources.img={catalog: uploads/catalog.json, collection: air}"]
    report_server = start_process(sys.executable, "-m", "quadrat_flows", "reports", env=prefect.env)
    (run,) = assert_completed(
        trigger("monitoring/any-recipe", recipe=str(recipe), changes=uploaded, start="2024-01-01", end="2024-12-31")
    )
    assert open_store(f"{bucket}/maps/pooled").read_json("latest.json")["period"] == "2024-01-01/2024-12-31"

    wait_until(lambda: "Ctrl+C" in report_server.log.read_text())
    artifacts = {artifact["key"]: artifact["id"] for artifact in prefect.find_run_resources("artifacts", run)}
    with browser.new_page() as page:
        for key, link_text, is_private in (
            ("report", "Open the report", False),
            ("private-report", "Open the private report", True),
        ):
            page.goto(f"{prefect.api_url.removesuffix('/api')}/v2/artifacts/artifact/{artifacts[f'pooled-{key}']}")
            url = page.get_by_role("link", name=link_text).get_attribute("href", timeout=60_000)
            assert_report_opens(browser, url)
            assert requests.head(urljoin(url, "recipe.yaml")).ok == is_private

    assert_completed(trigger("prediction/any-run", run=f"{bucket}/maps/pooled", start="2024-05-01"))
    trained, predicted = open_histories(open_store(f"{bucket}/maps"))[0].list_runs()
    assert (predicted.predicted_from, predicted.period) == (trained.id, "2024-05-01/2024-12-31")
    np.testing.assert_array_equal(read_map(predicted.uri), read_map(trained.uri))


def compose_config(**variables):
    compose = os.environ.get("QUADRAT_TEST_COMPOSE") or skip_or_fail("docker-compose: see infra/services.sh")
    files = ("-f", ROOT / "infra/compose.yaml", "--env-file", ROOT / "infra/env.example")
    command = [compose, *files, "--profile", "dask", "config", "--format", "json"]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def test_the_compose_stack_is_valid_and_binds_to_loopback():
    services = json.loads(compose_config(**PASSWORDS).stdout)["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert len(ports) == 4
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert services["worker"]["read_only"]


def test_the_compose_stack_configures_pgstac_and_a_private_output():
    services = json.loads(compose_config(**PASSWORDS).stdout)["services"]
    database = services["stac-database"]["environment"]
    assert (database["PGUSER"], database["PGDATABASE"]) == (database["POSTGRES_USER"], database["POSTGRES_DB"])
    for worker in ("worker", "dask-worker"):
        assert services[worker]["environment"]["QUADRAT_PRIVATE_OUTPUT"] == "s3://work/runs"


def test_an_env_file_without_serve_maps_grants_no_anonymous_access():
    identities = json.loads(compose_config(**PASSWORDS, SERVE_MAPS="").stdout)["configs"]["s3-identities"]["content"]
    assert {"name": "anonymous", "actions": []} in json.loads(identities)["identities"]


def find_free_ports(count):
    """SeaweedFS also listens on each port plus 10,000."""
    ports = []
    for port in range(21_000, 22_000):
        with socket.socket() as first, socket.socket() as second:
            try:
                first.bind(("127.0.0.1", port))
                second.bind(("127.0.0.1", port + 10_000))
            except OSError:
                continue
        ports.append(port)
        if len(ports) == count:
            break
    return ports


@pytest.fixture
def compose_s3_url(tmp_path):
    """A SeaweedFS on loopback with the command and identities of the compose stack."""
    config = json.loads(compose_config(**PASSWORDS).stdout)
    (tmp_path / "s3.json").write_text(config["configs"]["s3-identities"]["content"])
    ports = dict(zip(("s3", "master", "volume", "filer"), find_free_ports(4), strict=True))
    command = [
        Path(os.environ["QUADRAT_TEST_COMPOSE"]).with_name("weed"),
        *config["services"]["s3"]["command"],
        *(f"-dir={tmp_path}", f"-s3.config={tmp_path}/s3.json", "-s3.ip.bind=127.0.0.1", "-volume.max=100"),
        *(f"-{service}.port={port}" for service, port in ports.items()),
        f"-master.port.grpc={ports['master'] + 10_000}",
    ]
    url = f"http://127.0.0.1:{ports['s3']}"
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            retrying = tenacity.Retrying(stop=tenacity.stop_after_delay(60), wait=tenacity.wait_fixed(0.5))
            retrying(lambda: requests.get(f"{url}/healthz", timeout=5).raise_for_status())
            yield url
        finally:
            server.kill()


def test_the_compose_stack_serves_only_the_public_output_to_a_web_map(compose_s3_url):
    keys = {"aws_access_key_id": "quadrat", "aws_secret_access_key": PASSWORDS["S3_SECRET"]}
    client = boto3.client("s3", endpoint_url=compose_s3_url, region_name="us-east-1", **keys)
    config = json.loads(compose_config(**PASSWORDS, WEB_ORIGINS="https://maps.example.org").stdout)
    service = config["services"]["buckets"]
    environment = service["environment"] | {"AWS_ENDPOINT_URL": compose_s3_url}
    for _ in range(2):
        subprocess.run([sys.executable, *service["command"][1:]], env=environment, check=True)
    client.create_bucket(Bucket="maps-private")
    for bucket in ("maps", "work", "maps-private"):
        client.put_object(Bucket=bucket, Key="runs/map.tif", Body=b"0123456789")
    url, origin = f"{compose_s3_url}/maps/runs/map.tif", {"Origin": "https://maps.example.org"}

    response = requests.get(url, headers=origin | {"Range": "bytes=2-4"})
    assert (response.status_code, response.content) == (206, b"234")
    assert response.headers["Access-Control-Allow-Origin"] == origin["Origin"]
    assert "Content-Range" in response.headers["Access-Control-Expose-Headers"]
    preflight = {"Access-Control-Request-Method": "GET", "Access-Control-Request-Headers": "range"}
    response = requests.options(url, headers=origin | preflight)
    assert response.ok
    assert response.headers["Access-Control-Allow-Headers"].lower() == "range"

    for path in ("work/runs/map.tif", "maps-private/runs/map.tif", "maps?list-type=2", "work?list-type=2"):
        assert requests.get(f"{compose_s3_url}/{path}").status_code == 403, path
    assert requests.put(url, data=b"other").status_code == 403
    assert requests.delete(url).status_code == 403


@pytest.mark.parametrize("unset", PASSWORDS)
def test_the_compose_stack_has_no_default_password(unset):
    result = compose_config(**{name: value for name, value in PASSWORDS.items() if name != unset})
    assert result.returncode != 0
    assert unset in result.stderr


def test_the_aws_stack_is_valid():
    lint = shutil.which("cfn-lint", path=Path(sys.executable).parent) or skip_or_fail("cfn-lint")
    result = subprocess.run([lint, ROOT / "infra/aws.yaml"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_the_aws_stack_serves_only_the_maps_bucket():
    from cfnlint.decode import cfn_yaml

    resources = cfn_yaml.load(str(ROOT / "infra/aws.yaml"))["Resources"]

    def list_properties(resource_type):
        return [resource["Properties"] for resource in resources.values() if resource["Type"] == resource_type]

    assert all(all(bucket["PublicAccessBlockConfiguration"].values()) for bucket in list_properties("AWS::S3::Bucket"))
    [policy] = list_properties("AWS::S3::BucketPolicy")
    assert policy["Bucket"] == {"Ref": "Maps"}
    assert [statement["Action"] for statement in policy["PolicyDocument"]["Statement"]] == ["s3:GetObject"]
    [container] = resources["FlowTask"]["Properties"]["ContainerDefinitions"]
    assert {"Name": "QUADRAT_PRIVATE_OUTPUT", "Value": {"Fn::Sub": "s3://${Runs}"}} in container["Environment"]
