"""`quadrat run --dask local` against threads, on two cores and with empty caches."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.commands import create_temp_directory, run_quadrat
from benchmarks.harness import scale_side
from benchmarks.inputs import Landscape
from benchmarks.scaling import make_row

SITE = Landscape(scale_side(2048, minimum=1024), bands=4)
SETTINGS = {"features": {"texture": {"op": "texture", "of": "image"}}, "validation": {"repeats": 5}}
MAX_START_UP_SECONDS, MAX_RATIO = 8, 1.15


class Phases(NamedTuple):
    start_up_seconds: float
    """Until the first step starts."""
    step_seconds: float
    exit_seconds: float
    """After the last step ends."""
    rasters: dict[str, bytes]


def measure_phases(site: Landscape, *options: object) -> Phases:
    with create_temp_directory() as directory:
        recipe, start_time = site.build_recipe(400, **SETTINGS), time.monotonic()
        usage = run_quadrat(directory, "run", recipe, "--workers", 2, *options, env={"PREFECT_API_URL": ""})
        rasters = {path.name: path.read_bytes() for path in Path(usage.output.splitlines()[-1]).glob("*.tif")}
    first_start_time, last_end_time = usage.steps[0].ended - usage.steps[0].seconds, usage.steps[-1].ended
    exit_seconds = start_time + usage.seconds - last_end_time
    return Phases(first_start_time - start_time, last_end_time - first_start_time, exit_seconds, rasters)


def run(names: Sequence[str]) -> Iterator[dict]:
    # The first run compiles the kernels.
    measure_phases(Landscape(600, bands=4))
    threads, dask = measure_phases(SITE), measure_phases(SITE, "--dask", "local")
    assert "map.tif" in dask.rasters
    assert dask.rasters == threads.rasters, "The rasters of Dask and of threads differ."
    yield make_row(
        "`--dask local`: start-up",
        f"{dask.start_up_seconds:.1f} s (threads: {threads.start_up_seconds:.1f} s)",
        f"{MAX_START_UP_SECONDS} s",
        dask.start_up_seconds <= MAX_START_UP_SECONDS,
    )
    ratio = dask.step_seconds / threads.step_seconds
    yield make_row(
        f"`--dask local`: the steps of {SITE.side:,}² px, 4 bands, 32 textures, 5 repeats, with identical rasters",
        f"{ratio:.2f}x ({dask.step_seconds:.1f} s; threads: {threads.step_seconds:.1f} s)",
        f"{MAX_RATIO}x",
        ratio <= MAX_RATIO,
    )
    yield make_row("`--dask local`: exit", f"{dask.exit_seconds:.1f} s (threads: {threads.exit_seconds:.1f} s)")
