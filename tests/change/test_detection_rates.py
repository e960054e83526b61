"""Detection rates and false-positive rates of change detection, on the demo and on real imagery."""

import pytest

import quadrat
from quadrat.change.comparison import compare_runs
from quadrat.execution.runner import ThreadRunner
from quadrat.inference.published_map import open_map
from quadrat.scaffold.demo import create_demo
from quadrat.scaffold.demo.landscape import compute_clearing_mask, generate_cover_map
from quadrat.storage.store import open_store
from tests.change.sites import read_change_summary
from tests.sites import read_map

pytestmark = pytest.mark.integration


def test_the_demo_clearing_is_found_in_a_brighter_year(tmp_path):
    recipe, felled = create_demo(tmp_path), compute_clearing_mask(generate_cover_map())
    changes = {"classifiers": ["lda"], "validation.repeats": 4, "scenarios": {"air": ["air", "vi", "tex"]}}
    changes |= {"validation.audit": False, "schedule": {"cron": "0 6 1 9 *"}}
    first = quadrat.run(recipe, changes=changes)
    assert quadrat.run(recipe, changes=changes, end="2023-09-30").id == first.id
    second = quadrat.run(recipe, changes=changes, start="2024-06-01", end="2024-08-31")
    status = read_map(second, "change.tif")
    assert (status[felled] == 2).mean() >= 0.9
    assert (status[~felled] != 1).mean() < 0.001
    assert "drifted" in read_change_summary(second)["drift"]["warning"]
    assert not quadrat.run(recipe, changes=changes, start="2024-06-01", end="2024-09-30").is_new


def test_little_changes_in_ten_real_days(data, tmp_path):
    def run_on_date(day, seed, monitor):
        recipe = {
            "name": "slovenia",
            "sources": {"s2": data / f"slovenia_s2/s2_l1c_{day}.tif"},
            "reference": {"path": data / "slovenia_s2/LULC.gpkg", "label": "LULC_NAME"},
            "classifiers": ["random_forest"],
            "validation": {"repeats": 5, "seed": seed, "audit": False},
        }
        return quadrat.run(recipe | {"monitor": monitor}, output=tmp_path / "out")

    first = run_on_date("2015-08-30", 0, False)
    monitored, independent = run_on_date("2015-09-09", 0, True), run_on_date("2015-09-09", 1, False)
    compare_runs(open_map(first.folder), open_map(independent.folder), open_store(tmp_path / "change"), ThreadRunner())
    for directory in (monitored, tmp_path / "change"):
        status = read_map(directory, "change.tif")
        assert status.all()
        assert (status == 2).mean() < 0.02
        assert (status == 3).mean() < 0.25
