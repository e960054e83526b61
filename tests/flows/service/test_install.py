"""`uv tool install` gives a command that runs the demo outside the checkout, without Node.js."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from quadrat.storage.store import open_store
from tests.sites import assert_latest_is_complete, read_map
from tests.support import skip_or_fail

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize(
    ("distribution", "extras", "resolution"), [("wheel", "[stackstac]", "lowest-direct"), ("git", "", "highest")]
)
def test_demo_runs_after_tool_install(tmp_path, distribution, extras, resolution):
    uv = os.environ.get("UV") or shutil.which("uv") or skip_or_fail("uv")
    if distribution == "wheel":
        subprocess.run([uv, "build", "-q", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
        (wheel,) = tmp_path.glob("*.whl")
        # uv reads the upper bound of `requires-python` from a source tree, but not from a wheel.
        url, options = wheel.as_uri(), ["--python", "3.14"]
    else:
        url, options = f"git+{ROOT.as_uri()}", []
    tool_directory, bin_directory = tmp_path / "tools", tmp_path / "bin"
    # Without the project's environment on PATH, uv must select the interpreter from `requires-python`.
    path = os.pathsep.join(entry for entry in os.get_exec_path() if not entry.startswith(str(ROOT)))
    install_env = {name: value for name, value in os.environ.items() if not name.startswith(("PYENV_", "VIRTUAL_ENV"))}
    install_env |= {"PATH": path, "UV_TOOL_DIR": str(tool_directory), "UV_TOOL_BIN_DIR": str(bin_directory)}
    command = [uv, "tool", "install", "-q", *options, "--resolution", resolution, f"quadrat{extras} @ {url}"]
    subprocess.run(command, check=True, cwd=tmp_path, env=install_env)
    run_env = {"PATH": str(bin_directory), "HOME": str(tmp_path)}
    demo = subprocess.run(
        [bin_directory / "quadrat", "demo"], cwd=tmp_path, env=run_env, capture_output=True, text=True
    )
    assert demo.returncode == 0, demo.stderr
    published = assert_latest_is_complete(tmp_path / "quadrat-demo/out/synthetic-valley")
    assert published.exists("report.html")
    assert_only_texture_separates_classes(demo.stdout.splitlines()[-1])
    shutil.rmtree(tool_directory)


def assert_only_texture_separates_classes(run_directory):
    accuracy = open_store(run_directory).read_json("accuracy.json")
    scores = {result["scenario"]: result["macro_f1"]["mean"] for result in accuracy["results"]}
    assert scores.pop("Airborne + texture") > 0.95
    assert max(scores.values()) < 0.85
    assert read_map(run_directory).all()
