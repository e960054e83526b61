"""`python -m benchmarks [NAME...]`: run each benchmark in a fresh process, and print its results as Markdown."""

import importlib
import json
import multiprocessing
import os
import shutil
import sys
from dataclasses import asdict

import click

from benchmarks.accuracy.command import print_accuracy_tables
from benchmarks.harness import WORK_DIRECTORY, Comparison, format_duration, format_markdown_table

ONE_CORE = (
    "texture",
    "zonal",
    "profile",
    "mnf",
    "lidar",
    "terrain",
    "temporal",
    "segmentation",
    "prediction",
    "training",
    "importance",
)
COMPARISONS = (*ONE_CORE, "stac_median", "stac_study", "study", "release_study", "predict_command", "against_release")
CUSTOM_TABLES = ("default_fit", "scaling", "scaleout", "dask_local", "wide", "workflows")
"""Modules whose `run()` yields dictionaries keyed by column name."""
THREAD_POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")
HEADER = ("work", "peer", "peer's time", "ours", "ratio", "target", "met", "compiling", "agreement")
RESULTS_DIRECTORY, KERNEL_CACHE_DIRECTORY = WORK_DIRECTORY / "results", WORK_DIRECTORY / "kernels"


@click.command(
    epilog=f"Names: {', '.join(COMPARISONS)} (the default is all of these), {', '.join(CUSTOM_TABLES)}. "
    "`python -m benchmarks accuracy --help` has the accuracy tables."
)
@click.argument("names", metavar="[NAME]...", nargs=-1, type=click.Choice([*COMPARISONS, *CUSTOM_TABLES]))
@click.option(
    "--case", "cases", multiple=True, metavar="TEXT", help="Run only matching cases of scaling, wide and workflows."
)
@click.option("--saved", is_flag=True, help="Run nothing, and print the results of earlier runs.")
def main(names: tuple[str, ...], cases: tuple[str, ...], saved: bool) -> None:
    """Time Quadrat. Inputs and results are kept in $QUADRAT_BENCHMARKS, by default in the temporary directory."""
    names = names or COMPARISONS
    failed = [] if saved else [name for name in names if not _measure_in_subprocess(name, cases)]
    results = {
        name: json.loads(file.read_text()) for name in names if (file := RESULTS_DIRECTORY / f"{name}.json").exists()
    }
    if compared := [Comparison(**row) for name in results if name in COMPARISONS for row in results[name]]:
        print(format_markdown_table(HEADER, map(_format_cells, compared)), end="\n\n")
    for rows in filter(None, map(results.get, CUSTOM_TABLES)):
        print(format_markdown_table(list(rows[0]), [list(row.values()) for row in rows]), end="\n\n")
    if failed:
        raise click.ClickException(f"These failed: {', '.join(failed)}.")


def _measure_in_subprocess(name: str, cases: tuple[str, ...]) -> bool:
    """Return whether the benchmark succeeded. A failure loses only that module's remaining rows."""
    print(f"Running {name}", file=sys.stderr)
    process = multiprocessing.get_context("fork").Process(target=_measure, args=(name, cases))
    process.start()
    process.join()
    return process.exitcode == 0


def _measure(name: str, cases: tuple[str, ...]) -> None:
    # Before the module's imports, since libraries size their thread pools as they load. Peers inherit both.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: 1 if name in ONE_CORE else 2])
    os.environ.update(dict.fromkeys(THREAD_POOLS if name in ONE_CORE else (), "1"))
    if name in ONE_CORE:
        # Empty the kernel cache, so that each first call includes compilation.
        shutil.rmtree(KERNEL_CACHE_DIRECTORY, ignore_errors=True)
        os.environ["NUMBA_CACHE_DIR"] = str(KERNEL_CACHE_DIRECTORY)
    # Without its bytecode cache, each command would compile every library's source again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    file, rows = RESULTS_DIRECTORY / f"{name}.json", []
    RESULTS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    module = importlib.import_module(f"benchmarks.{name}")
    for row in module.run(cases) if name in CUSTOM_TABLES else map(asdict, module.run()):
        rows.append(row)
        file.write_text(json.dumps(rows, indent=1, default=float))
        print(" ", *row.values(), sep=" | ", file=sys.stderr)


def _format_cells(row: Comparison) -> list[str]:
    times = format_duration(row.peer_seconds), format_duration(row.our_seconds)
    ratio_cells = f"{row.ratio:,.1f}x", f"{row.target:g}x", "yes" if row.ratio >= row.target else "**no**"
    # Later rows reuse the kernels of the first, and differ from their best time only by noise.
    extra = (row.first_call_seconds or 0) - row.our_seconds
    compiling = format_duration(extra) if extra > max(0.3, row.our_seconds / 2) else ""
    return [row.work, row.peer, *times, *ratio_cells, compiling, row.agreement]


if __name__ == "__main__":
    if sys.argv[1:2] == ["accuracy"]:
        print_accuracy_tables(sys.argv[2:], prog_name="python -m benchmarks accuracy")
    main(prog_name="python -m benchmarks")
