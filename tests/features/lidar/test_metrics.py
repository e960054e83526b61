"""Compare the metrics that lidR lacks with a reference implementation of each formula."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from quadrat import lidar_metrics
from quadrat.core.errors import FeatureError, LimitError, RecipeError
from quadrat.features.lidar.distribution import Distribution
from quadrat.features.lidar.metrics import METRIC_SETS, METRICS
from tests.features.lidar.clouds import SOUTH, WEST, build_layer_from_files, make_forest_points, write_point_cloud


def compute_l_moment(values, order):
    """Compute the L-moment by definition: a contrast of order statistics, averaged over all subsets."""
    contrast = {2: [-1, 1], 3: [1, -2, 1], 4: [-1, 3, -3, 1]}[order]
    return (np.array(list(itertools.combinations(sorted(values), order))) @ contrast).mean() / order


def compute_reference_metrics(cell, cloud):
    z, first = cell.z, cell[cell.return_number == 1]
    tree, quantile = z[z > 2], z.quantile
    counts, edges = np.histogram(z, 64)
    mode = edges[counts.argmax() :][:2].mean()
    offsets = np.rint(100 * (cloud[["x", "y", "z"]].values - first[["x", "y", "z"]].values[:, None])) ** 2
    echo = 100 * (offsets.sum(axis=2) <= 100**2).sum(axis=1) / (offsets[..., :2].sum(axis=2) <= 100**2).sum(axis=1)
    l2, l3, l4 = (compute_l_moment(z, order) for order in (2, 3, 4))
    intensity, reflectance, deviation = cell.intensity, cell.Reflectance, cell.Deviation
    return {
        "chm": z.max(),
        "density": len(z) / 4,
        "zcv": 100 * z.std() / z.mean(),
        "zcv_first": 100 * first.z.std() / first.z.mean(),
        "zmax_first": first.z.max(),
        "zhmad": 1.4826 * stats.median_abs_deviation(z),
        "zmad_mode": (z - mode).abs().median(),
        "zmad_tree": stats.median_abs_deviation(tree),
        "zsd_low": z[(z > 0) & (z <= 1)].std(),
        "n_modes": len(signal.find_peaks(np.pad(np.bincount(z.astype(int)), 1))[0]),
        **{f"zq{a}_{b}": quantile(a / 100) - quantile(b / 100) for a in (90, 99) for b in (25, 50)},
        "l1": z.mean(),
        "l2": l2,
        "l3": l3,
        "l4": l4,
        "lskew": l3 / l2,
        "lkurt": l4 / l2,
        "ptree": 100 * len(tree) / len(z),
        "ptree_first": 100 * (first.z > 2).mean(),
        "n_above_crown_threshold": len(tree),
        "n_below_ground_threshold": (z < 0.15).sum(),
        "ara_mean": 100 * (z > z.mean()).sum() / len(first),
        "ara_mode": 100 * (z > mode).sum() / len(first),
        "imin": intensity.min(),
        "imedian": intensity.median(),
        **{f"iq{percent}": intensity.quantile(percent / 100) for percent in (25, 50, 75, 99)},
        **{f"r{name}": reflectance.agg(name) for name in ("min", "max", "mean", "median")},
        "rrange": np.ptp(reflectance),
        "rsd": reflectance.std(),
        "rskew": stats.skew(reflectance),
        "rkurt": stats.kurtosis(reflectance, fisher=False),
        **{
            f"rpcumzq{p}": 100 * reflectance[z <= quantile(p / 100)].sum() / reflectance.sum()
            for p in range(10, 91, 20)
        },
        **{f"dev_{name}": deviation.agg(name) for name in ("min", "max", "mean", "median", "var")},
        **{f"dev_q{percent}": deviation.quantile(percent / 100) for percent in (25, 75)},
        "dev_range": np.ptp(deviation),
        "dev_iqr": stats.iqr(deviation),
        "dev_rms": np.sqrt((deviation**2).mean()),
        "echo_ratio_min": echo.min(),
        "echo_ratio_range": np.ptp(echo),
        "echo_ratio_mean": echo.mean(),
        "echo_ratio_rms": np.sqrt((echo**2).mean()),
        "echo_ratio_var": echo.var(ddof=1),
    }


def test_every_other_metric_follows_its_formula(tmp_path):
    cloud = make_forest_points(8, 6, density=6, terrain=None).query("y > @SOUTH")
    dataset = lidar_metrics(write_point_cloud(tmp_path / "cloud.las", cloud), 2)
    cells = cloud.groupby([cloud.x // 2 * 2 + 1, np.ceil(cloud.y / 2) * 2 - 1])
    assert len(cells) == 12
    for (x, y), cell in cells:
        expected = compute_reference_metrics(cell, cloud)
        assert {*expected, *METRIC_SETS["standard"], *METRIC_SETS["shape"]} == set(dataset)
        actual = dataset[list(expected)].sel(x=x, y=y).to_dataarray().to_series().to_dict()
        assert actual == pytest.approx(expected, rel=1e-5, abs=1e-5, nan_ok=True)


@given(
    st.lists(st.lists(st.integers(-50, 50) | st.just(np.nan), max_size=80), min_size=1, max_size=6), st.integers(0, 100)
)
def test_percentiles_equal_numpy_for_any_cell_size(cells, percent):
    actual = Distribution(np.concatenate(cells), np.cumsum([0, *map(len, cells)])).compute_percentile(percent)
    expected = [np.nanpercentile(cell, percent) if np.isfinite(cell).any() else np.nan for cell in cells]
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_undefined_values_are_nan(tmp_path):
    cloud = make_forest_points(terrain=None).head(10)
    # One return; four alike in a line; a negative height among five later returns.
    cloud["x"] = WEST + np.array([0.5, 1.1, 1.2, 1.3, 1.4, 2.1, 2.9, 2.3, 2.7, 2.5])
    cloud["y"] = SOUTH + np.array([0.5, 0.5, 0.5, 0.5, 0.5, 0.1, 0.2, 0.9, 0.7, 0.5])
    cloud["z"] = [3, 0.07, 0.07, 0.07, 0.07, -0.2, 1, 2, 5, 9]
    cloud["return_number"] = [1] * 5 + [2] * 5
    table = lidar_metrics(write_point_cloud(tmp_path / "cloud.las", cloud), normalize=False).to_dataframe()
    single, line, later_returns = (row for _, row in table.iterrows())
    assert not np.isinf(table).any(axis=None)
    assert single[["zsd", "zskew", "l2", "eigen_largest", "dev_var", "zsd_low"]].isna().all() and single.zq50 == 3
    assert line[["zskew", "zkurt", "lskew", "zentropy", "horizontality", "zmad_tree"]].isna().all()
    assert line[["zsd", "l4", "pzabovezmean", "ara_mode", "linearity"]].tolist() == [0, 0, 0, 0, 1]
    assert later_returns[["zentropy", "zmax_first", "ptree_first", "ara_mean", "echo_ratio_mean"]].isna().all()


def test_the_sets_have_their_published_sizes():
    assert {name: len(set(METRIC_SETS[name])) for name in ("standard", "wetland")} == {"standard": 56, "wetland": 83}
    assert all(set(members) <= set(METRICS) for members in METRIC_SETS.values())


def test_the_manual_lists_every_band():
    manual = (Path(__file__).parents[3] / "docs/lidar.md").read_text()
    first_columns = " ".join(re.findall(r"^\|([^|]*)\|", manual.partition("## Bands")[2], re.MULTILINE))
    assert set(METRICS) <= set(re.findall(r"`(\w+)`", first_columns))


def test_metrics_with_missing_fields_are_omitted_and_reported(tmp_path, workspace):
    cloud = make_forest_points().drop(columns="Reflectance").assign(intensity=0, return_number=0)
    layer = build_layer_from_files([write_point_cloud(tmp_path / "cloud.las", cloud)], workspace)
    assert {band.family for band in layer.bands}.isdisjoint({"reflectance", "intensity", "returns", "echo ratio", None})
    assert "dev_mean" in layer.band_names
    for note, (field, band) in zip(
        layer.notes, [("intensity", "imean"), ("reflectance", "rmean"), ("return", "p1th")], strict=True
    ):
        assert field in note and band in note


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"metrics": ["zmax", "rmean"]}, FeatureError, "'rmean' needs reflectance"),
        ({"metrics": "imean"}, FeatureError, "'imean' needs intensity"),
        ({"metrics": "zmaxx"}, FeatureError, "Did you mean 'zmax'"),
        ({"metrics": []}, RecipeError, "metrics"),
        ({"resolution": 0}, RecipeError, "resolution"),
        ({"resolution": 5000}, LimitError, "5,000 m wide"),
    ],
)
def test_invalid_arguments_raise(tmp_path, arguments, error, message):
    file = write_point_cloud(
        tmp_path / "cloud.las", make_forest_points().drop(columns="Reflectance").assign(intensity=0)
    )
    with pytest.raises(error, match=message):
        lidar_metrics(file, **arguments)


def test_extra_bytes_nodata_value_is_ignored(tmp_path):
    cloud = make_forest_points(3, 3)
    cloud.loc[::2, "Deviation"] = 65535
    dataset = lidar_metrics(write_point_cloud(tmp_path / "cloud.las", cloud), 10, ["Dev_Mean"])
    assert dataset.dev_mean.item() == pytest.approx(cloud.Deviation[1::2].mean())
