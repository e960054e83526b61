"""The flow on a real Prefect server, from a real STAC API and S3, to S3."""

import json
import os
import sys
import uuid

import numpy as np
import pytest
import requests

import quadrat
from quadrat.recipe.loading import dump_recipe_yaml, load_recipe
from quadrat.report.viewer import serve_files
from quadrat.storage.store import open_store
from tests.change.sites import CLASSES_AFTER_FELLING, write_annual_image
from tests.flows.service.conftest import find_free_port
from tests.runs.test_public_output import list_secrets, write_secret_site
from tests.sites import assert_latest_is_complete, read_map, run_quadrat_command, write_small_site

pytestmark = pytest.mark.integration

QUICK = {"classifiers": ["lda"], "validation.repeats": 3, "validation.audit": False}


def test_the_flow_publishes_the_local_runs_map(tmp_path, demo, bucket, stac_api, serve_scenes, prefect):
    changes = QUICK | {"scenarios": {"all": ["air", "tex", "s2", "ls"]}, "cache": str(tmp_path / "cache")}
    local = quadrat.run(demo / "recipe.yaml", changes=changes, output=tmp_path / "out")
    for name, source in load_recipe(demo / "recipe.yaml").sources.items():
        changes |= {f"sources.{name}.catalog": stac_api, f"sources.{name}.collection": serve_scenes(source.collection)}
    open_store(bucket).upload("recipes/plots.gpkg", demo / "plots.gpkg")
    changes |= {
        "cache": f"{bucket}/cache",
        "private_output": f"{bucket}/private",
        "reference.path": f"{bucket}/recipes/plots.gpkg",
    }
    recipe = load_recipe(demo / "recipe.yaml", changes, output=f"{bucket}/maps")
    open_store(bucket).write("recipes/valley.yaml", dump_recipe_yaml(recipe).encode())

    result = run_quadrat_command("run", f"{bucket}/recipes/valley.yaml", env=os.environ | prefect.env, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    published = assert_latest_is_complete(f"{bucket}/maps/synthetic-valley")
    assert result.stdout.splitlines()[-1] == published.uri
    np.testing.assert_array_equal(read_map(published.uri), read_map(local))
    assert published.read_json("accuracy.json")["results"] == local.accuracy["results"]

    run = prefect.find_flow_run(f"{bucket}/recipes/valley.yaml")
    assert run["state_name"] == "Completed"
    steps = {task["name"] for task in prefect.find_run_resources("task_runs", run)}
    assert {"Search for s2", "Sample pixels", "Fit models", "Classify tiles"} < steps
    assert {"progress", "table", "image", "markdown"} <= {
        resources["type"] for resources in prefect.find_run_resources("artifacts", run)
    }


def test_no_secret_reaches_a_log_an_artifact_or_a_published_file(tmp_path, bucket, prefect):
    signature = uuid.uuid4().hex
    with serve_files(open_store(tmp_path)) as base:
        signed = {name: f"{base}/{name}?se=2030&sig={signature}" for name in ("image.tif", "plots.gpkg", "gone.tif")}
        settings = {
            "reference": {"path": signed["plots.gpkg"], "label": "cover"},
            "output": f"{bucket}/maps",
            "private_output": f"{bucket}/private",
        }
        seen = []
        for image, status in (("image.tif", 0), ("gone.tif", 2)):
            recipe = write_small_site(
                tmp_path, sources={"img": {"path": [signed[image]]}}, cache=f"{bucket}/cache", **settings
            )
            result = run_quadrat_command(
                "run", recipe, "--set", f"sources.img.path={signed[image]}", env=os.environ | prefect.env
            )
            assert result.returncode == status, result.stderr
            assert "Traceback" not in result.stderr
            run = prefect.find_flow_run(recipe)
            records = [
                prefect.find_run_resources(resource_type, run) for resource_type in ("logs", "artifacts", "task_runs")
            ]
            seen += [result.stdout.encode(), result.stderr.encode(), json.dumps([run, records]).encode()]
    assert run["state_name"] == "Failed"
    assert "gone.tif" in run["state"]["message"]
    seen += map(open_store(bucket).read, open_store(bucket).list_names())
    assert load_recipe(f"{assert_latest_is_complete(f'{bucket}/private/site').uri}/recipe.yaml").name == "site"
    for secret in (signature, os.environ["AWS_SECRET_ACCESS_KEY"], os.environ["AWS_ACCESS_KEY_ID"]):
        assert not any(secret.encode() in text for text in seen)


def test_logs_and_artifacts_name_no_plot_and_no_input_path(tmp_path, prefect):
    site = tmp_path / "server directory"
    recipe, plots = write_secret_site(site, output="../public", cache="../cache")
    quadrat.run(recipe)
    write_annual_image(site, CLASSES_AFTER_FELLING, 1)
    result = run_quadrat_command("run", recipe, env=os.environ | prefect.env)
    assert result.returncode == 0, result.stderr
    assert "latest.json moved" in result.stdout
    run = prefect.find_flow_run(recipe)
    records = json.dumps(
        [
            run["state"],
            *(prefect.find_run_resources(resource_type, run) for resource_type in ("logs", "artifacts", "task_runs")),
        ]
    )
    assert "Left out 1 plot" in records
    content = f"{records}{result.stdout}{result.stderr}".encode()
    assert [secret for secret in list_secrets(site, plots) if secret in content] == []


def test_a_schedule_publishes_only_when_a_scene_arrives(
    tmp_path, demo, bucket, stac_api, serve_scenes, prefect, start_process, wait_until
):
    def publish_month(number):
        return lambda item: (item.datetime.year, item.datetime.month) == (2023, number)

    name = f"valley-{uuid.uuid4().hex[:6]}"
    source = {
        "catalog": stac_api,
        "collection": serve_scenes("sentinel-2-c1-l2a", publish_month(6)),
        "dates": "last 90 days",
    }
    recipe = {
        "name": name,
        "sources": {"s2": source | {"bands": ["red", "nir", "swir16"]}},
        "reference": {"path": str(demo / "plots.gpkg"), "label": "cover"},
        "classifiers": ["lda"],
        "validation": {"repeats": 3, "audit": False},
        "schedule": {"cron": "* * * * *", "timezone": "Europe/Warsaw"},
        "output": f"{bucket}/maps",
        "private_output": f"{bucket}/private",
    }
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    serve_env = {"PREFECT_RUNNER_POLL_FREQUENCY": "1", "QUADRAT_REPORT_PORT": str(find_free_port())}
    serving = start_process(sys.executable, "-m", "quadrat_flows", "serve", "recipe.yaml", env=prefect.env | serve_env)
    wait_until(lambda: "The deployments are at" in serving.log.read_text())
    named = {"deployments": {"name": {"any_": [name]}}}
    (deployment,) = prefect.find_resources("deployments", **named)
    assert deployment["schedules"][0]["schedule"]["timezone"] == "Europe/Warsaw"

    def list_finished_runs(**filters):
        filters["state"] = {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}
        return wait_until(lambda: prefect.find_resources("flow_runs", flow_runs=filters, **named))[0]

    def backfill():
        due = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2023-08-31T22:30:00Z"}}
        return list_finished_runs(
            id={"any_": [prefect.post(f"deployments/{deployment['id']}/create_flow_run", {"state": due})["id"]]}
        )

    runs = open_store(f"{bucket}/maps/{name}")
    try:
        assert backfill()["state_name"] == "Completed"
        first = runs.read_json("latest.json")
        # Half past midnight in Warsaw is already September.
        assert first["period"].endswith("/2023-09-01")
        # The cron-triggered runs search today's last 90 days, in which the catalogue has nothing.
        fired = list_finished_runs(tags={"all_": ["auto-scheduled"]})
        assert fired["state_name"] == "NoClearScenes", fired["state"]["message"]
        prefect.post(f"deployments/{deployment['id']}/pause_deployment")

        files = runs.list_entries()
        assert backfill()["state_name"] == "Unchanged"
        assert runs.list_entries() == files

        serve_scenes("sentinel-2-c1-l2a", publish_month(8))
        assert backfill()["state_name"] == "Completed"
        assert assert_latest_is_complete(runs.uri).uri != runs.get_href(first["run"])
    finally:
        requests.delete(f"{prefect.api_url}/deployments/{deployment['id']}")
