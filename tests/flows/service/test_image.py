"""The image, built by buildah on a local Debian base, since no registry or container engine is at hand."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import quadrat
from quadrat.storage.store import open_store
from tests.sites import assert_latest_is_complete, read_map, write_small_site
from tests.support import skip_or_fail

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[3]
LIMITS = ("--ulimit", "nofile=1024:1024", "--ulimit", "nproc=4096:4096")
S3_VARIABLES = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED")


def capture_output(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout.strip()


@pytest.fixture(scope="module")
def storage_directory(tmp_path_factory):
    """A tmpfs for buildah, which writes each file of the environment three times and then deletes them all."""
    if os.geteuid() != 0 or not (shutil.which("buildah") and shutil.which("mmdebstrap")):
        skip_or_fail("root, buildah and mmdebstrap")
    directory = tmp_path_factory.mktemp("image")
    capture_output("mount", "-t", "tmpfs", "none", directory)
    yield directory
    capture_output("umount", "--lazy", directory)


@pytest.fixture(scope="module")
def image(storage_directory):
    """Return the image's mounted root, and its configuration."""
    # vfs copies every layer in full, which takes minutes.
    driver = "overlay" if "overlay" in Path("/proc/filesystems").read_text() else "vfs"
    directory_options = ("--root", storage_directory / "storage", "--runroot", storage_directory / "run")
    buildah = ("buildah", *directory_options, "--storage-driver", driver)
    sources = [*Path("/etc/apt").glob("sources.list"), *Path("/etc/apt/sources.list.d").glob("debian.sources")]
    base = capture_output(*buildah, "from", "scratch")
    base_root = capture_output(*buildah, "mount", base)
    capture_output(
        "mmdebstrap", "--variant=apt", "--include=ca-certificates,libexpat1", "bookworm", base_root, *sources
    )
    # Debian 12 has no Python 3.14, so the base image receives this interpreter, without its third-party packages.
    prefix = Path(sys.base_prefix).resolve()
    shutil.copytree(prefix, f"{base_root}{prefix}", symlinks=True, ignore=shutil.ignore_patterns("site-packages"))
    capture_output(*buildah, "config", "--env", f"PATH={prefix}/bin:/usr/sbin:/usr/bin:/sbin:/bin", base)
    capture_output(*buildah, "commit", "--rm", base, "localhost/base")
    trust = ("--secret", f"id=ca,src={os.environ['PIP_CERT']}") if "PIP_CERT" in os.environ else ()
    options = ("--isolation", "chroot", "--pull-never", *LIMITS, *trust, "--build-arg", "BASE_IMAGE=localhost/base")
    capture_output(*buildah, "build", *options, "-t", "localhost/quadrat", ROOT)
    container = capture_output(*buildah, "from", "--pull-never", "localhost/quadrat")
    root = Path(capture_output(*buildah, "mount", container))
    return root, json.loads(capture_output(*buildah, "inspect", container))


def run_inside(image, script, **env):
    """Run `script` as the image's user, through its entry point, with a read-only root and an empty /tmp."""
    root, config = image[0], image[1]["OCIv1"]["config"]
    mounts = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && mount -t tmpfs none "$0/tmp"'
    mounts += ' && mount --rbind /dev "$0/dev" && mount --rbind /proc "$0/proc" && exec "$@"'
    variables = (*config["Env"], *(f"{name}={value}" for name, value in env.items()))
    enter = ("chroot", f"--userspec={config['User']}", root, "env", "-i", "-C", config["WorkingDir"], *variables)
    return capture_output(
        "unshare", "--mount", "sh", "-c", mounts, root, *enter, *config["Entrypoint"], "sh", "-ec", script
    )


def test_a_flow_runs_in_the_image_without_root_writing_or_compiling(image, tmp_path, bucket, prefect):
    recipe = write_small_site(tmp_path, classifiers=["random_forest"], cache=f"{bucket}/cache")
    for file in tmp_path.iterdir():
        open_store(bucket).upload(f"site/{file.name}", file)
    script = f"""
        test "$(id -u)" = 10001
        if touch /opt/quadrat/probe /var/tmp/probe 2>/dev/null; then exit 1; fi
        quadrat run {bucket}/site/recipe.yaml --output {bucket}/maps --set private_output={bucket}/private
        diff -r /opt/quadrat/kernels "$NUMBA_CACHE_DIR"
        ls /opt/quadrat/venv/lib/python*/site-packages/prefect/server/api/__pycache__/server.*.pyc
        prefect worker start --help >/dev/null
        dask worker --help >/dev/null
    """
    run_inside(image, script, **prefect.env, **{name: os.environ[name] for name in S3_VARIABLES})
    assert prefect.find_flow_run(f"{bucket}/site/recipe.yaml")["state_name"] == "Completed"
    published = assert_latest_is_complete(f"{bucket}/maps/site")
    np.testing.assert_array_equal(read_map(published.uri), read_map(quadrat.run(recipe)))
