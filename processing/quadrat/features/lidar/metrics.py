"""The catalogue of LiDAR metrics: the function and the required fields of each."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from quadrat.core.errors import FeatureError
from quadrat.core.formatting import format_list, format_suggestion
from quadrat.features.lidar.cells import CellPoints
from quadrat.features.lidar.frame import GROUND

INTENSITY, REFLECTANCE, DEVIATION = "intensity", "reflectance", "deviation"
RETURN_NUMBERS, CLASSES, ELEVATIONS = "return numbers", "ground points", "elevations"
STATISTIC_ATTRIBUTES = {"tot": "total", "var": "variance", "skew": "skewness", "kurt": "kurtosis"}
MAD_TO_SD = 1.4826
CUMULATIVE_PERCENTS = (10, 30, 50, 70, 90)

MetricFunction = Callable[[CellPoints], np.ndarray]


class LidarMetric(NamedTuple):
    family: str
    required_fields: frozenset[str]
    compute: MetricFunction | None
    """None for the bands that `Rasteriser` computes directly."""


def _define_family(family: str, *required_fields: str, **functions: MetricFunction | None) -> dict[str, LidarMetric]:
    return {name: LidarMetric(family, frozenset(required_fields), compute) for name, compute in functions.items()}


def _define_statistics(prefix: str, field: str, names: str) -> dict[str, MetricFunction]:
    """Define one metric for each statistic of `field` in `names`. `q25` is the 25th percentile."""

    def compute_statistic(cells: CellPoints, name: str) -> np.ndarray:
        values = cells.get_distribution(field)
        return (
            values.compute_percentile(int(name[1:]))
            if name[0] == "q"
            else getattr(values, STATISTIC_ATTRIBUTES.get(name, name))
        )

    return {prefix + name: partial(compute_statistic, name=name) for name in names.split()}


def _define_cumulative_metrics(prefix: str, field: str) -> dict[str, MetricFunction]:
    return {
        f"{prefix}pcumzq{percent}": partial(CellPoints.compute_percent_up_to_percentile, field=field, percent=percent)
        for percent in CUMULATIVE_PERCENTS
    }


# Each family is followed by the fields that its bands need.
METRICS: dict[str, LidarMetric] = {
    **_define_family("elevation", ELEVATIONS, dtm=None, dsm=None),
    **_define_family("height", chm=lambda cells: np.maximum(cells.z.max, 0)),
    **_define_family(
        "density", density=None, n=lambda cells: cells.point_counts, area=CellPoints.compute_bounding_area
    ),
    **_define_family(
        "height",
        **_define_statistics("z", "z", "max mean sd skew kurt cv entropy"),
        zhmad=lambda cells: MAD_TO_SD * cells.z.compute_median_distance(cells.z.median),
        zmad_mode=lambda cells: cells.z.compute_median_distance(cells.z.mode),
        zmad_tree=lambda cells: cells.tree_heights.compute_median_distance(cells.tree_heights.median),
        zsd_low=lambda cells: cells.low_vegetation_heights.sd,
        n_modes=lambda cells: cells.z.peaks,
    ),
    **_define_family(
        "height",
        RETURN_NUMBERS,
        zmax_first=lambda cells: cells.first_return_heights.max,
        zcv_first=lambda cells: cells.first_return_heights.cv,
    ),
    **_define_family(
        "height percentiles",
        **_define_statistics("z", "z", " ".join(f"q{percent}" for percent in range(5, 100, 5))),
        zq90_25=lambda cells: cells.z.compute_percentile_range(25, 90),
        zq90_50=lambda cells: cells.z.compute_percentile_range(50, 90),
        zq99_25=lambda cells: cells.z.compute_percentile_range(25, 99),
        zq99_50=lambda cells: cells.z.compute_percentile_range(50, 99),
    ),
    **_define_family(
        "L-moments",
        l1=lambda cells: cells.z.mean,
        l2=lambda cells: cells.z.l_moments[0],
        l3=lambda cells: cells.z.l_moments[1],
        l4=lambda cells: cells.z.l_moments[2],
        lskew=lambda cells: cells.z.l_moments[1] / cells.z.l_moments[0],
        lkurt=lambda cells: cells.z.l_moments[2] / cells.z.l_moments[0],
    ),
    **_define_family(
        "cover",
        **{
            f"zpcum{tenths}": partial(CellPoints.compute_percent_in_lowest_tenths, tenths=tenths)
            for tenths in range(1, 10)
        },
        pzabovezmean=lambda cells: cells.compute_percent_above(cells.z.mean),
        pzabove2=lambda cells: cells.compute_percent_above(2),
        ptree=lambda cells: cells.compute_percent_above(cells.settings.crown_threshold),
        n_above_crown_threshold=lambda cells: cells.z.count_above(cells.settings.crown_threshold),
        n_below_ground_threshold=lambda cells: cells.z.count_below(cells.settings.ground_threshold),
    ),
    **_define_family("cover", CLASSES, pground=lambda cells: cells.compute_percent_equal("classification", GROUND)),
    **_define_family(
        "cover",
        RETURN_NUMBERS,
        ptree_first=lambda cells: (
            100
            * cells.first_return_heights.count_above(cells.settings.crown_threshold)
            / cells.first_return_heights.count
        ),
        ara_mean=lambda cells: 100 * cells.z.count_above(cells.z.mean) / cells.first_return_heights.count,
        ara_mode=lambda cells: 100 * cells.z.count_above(cells.z.mode) / cells.first_return_heights.count,
    ),
    **_define_family(
        "returns",
        RETURN_NUMBERS,
        **{
            f"p{rank}th": partial(CellPoints.compute_percent_equal, field="return_number", value=rank)
            for rank in range(1, 6)
        },
    ),
    **_define_family(
        INTENSITY,
        INTENSITY,
        **_define_statistics("i", INTENSITY, "tot min max mean median sd skew kurt q25 q50 q75 q99"),
        **_define_cumulative_metrics("i", INTENSITY),
    ),
    **_define_family(INTENSITY, INTENSITY, CLASSES, ipground=CellPoints.compute_percent_intensity_from_ground),
    **_define_family(
        REFLECTANCE,
        REFLECTANCE,
        **_define_statistics("r", REFLECTANCE, "min max range mean median sd skew kurt"),
        **_define_cumulative_metrics("r", REFLECTANCE),
    ),
    **_define_family(
        DEVIATION,
        DEVIATION,
        **_define_statistics("dev_", DEVIATION, "min max range mean median rms var q25 q75"),
        dev_iqr=lambda cells: cells.get_distribution(DEVIATION).compute_percentile_range(25, 75),
    ),
    **_define_family(
        "shape",
        eigen_largest=lambda cells: cells.eigenvalues[0],
        eigen_medium=lambda cells: cells.eigenvalues[1],
        eigen_smallest=lambda cells: cells.eigenvalues[2],
        curvature=lambda cells: cells.eigenvalues[2] / cells.eigenvalues.sum(axis=0),
        linearity=lambda cells: 1 - cells.eigenvalues[1] / cells.eigenvalues[0],
        planarity=lambda cells: (cells.eigenvalues[1] - cells.eigenvalues[2]) / cells.eigenvalues[0],
        sphericity=lambda cells: cells.eigenvalues[2] / cells.eigenvalues[0],
        anisotropy=lambda cells: 1 - cells.eigenvalues[2] / cells.eigenvalues[0],
        horizontality=lambda cells: cells.horizontality,
    ),
    **_define_family(
        "echo ratio", RETURN_NUMBERS, **_define_statistics("echo_ratio_", "echo_ratio", "min range mean rms var")
    ),
}


def _list_family_metrics(*families: str) -> list[str]:
    return [name for name, metric in METRICS.items() if metric.family in families]


ELEVATION_MODELS = _list_family_metrics("elevation")
METRIC_SETS = {
    "all": [name for name in METRICS if name not in ELEVATION_MODELS],
    "standard": [
        *["zmax", "zmean", "zsd", "zskew", "zkurt", "zentropy", "pzabovezmean", "pzabove2"],
        *(f"zq{percent}" for percent in range(5, 100, 5)),
        *(f"zpcum{tenths}" for tenths in range(1, 10)),
        *["itot", "imax", "imean", "isd", "iskew", "ikurt", "ipground"],
        *_define_cumulative_metrics("i", INTENSITY),
        *_list_family_metrics("returns"),
        *["pground", "n", "area"],
    ],
    "shape": _list_family_metrics("shape"),
    "wetland": [
        *(f"zq{percent}" for percent in range(10, 100, 10)),
        *["zq90_25", "zq90_50", "zq99_25", "zq99_50"],
        *["zcv", "zcv_first", "zmax_first", "zhmad", "zmad_mode", "zmad_tree", "zsd_low", "n_modes"],
        *["pzabovezmean", "ptree", "ptree_first", "ara_mean", "ara_mode"],
        *["n_above_crown_threshold", "n_below_ground_threshold"],
        *["imin", "imax", "imean", "imedian", "isd", "iskew", "ikurt", "iq25", "iq50", "iq75", "iq99"],
        *_define_cumulative_metrics("i", INTENSITY),
        *["eigen_largest", "eigen_medium", "eigen_smallest", "linearity", "horizontality"],
        *_list_family_metrics("L-moments", REFLECTANCE, DEVIATION, "echo ratio"),
    ],
}


def select_metrics(
    requested: Sequence[str], missing_fields: Collection[str], cloud: str
) -> tuple[list[str], list[str]]:
    """Expand metric names and sets. Return the available metrics, and a note for each missing field that omits any."""
    names = [name.strip().lower() for name in requested]
    for name in names:
        if name not in METRICS and name not in METRIC_SETS:
            raise FeatureError(f"'{name}' is not a LiDAR metric. {format_suggestion(name, [*METRIC_SETS, *METRICS])}")
        if name in METRICS and (unavailable := METRICS[name].required_fields.intersection(missing_fields)):
            raise FeatureError(
                f"'{name}' needs {min(unavailable)}, which the files of '{cloud}' lack. Remove it from `metrics`."
            )
    expanded = list(dict.fromkeys(member for name in names for member in METRIC_SETS.get(name, [name])))
    notes = [
        f"The files of '{cloud}' have no {field}, so these are left out: {format_list(omitted, 20)}."
        for field in sorted(missing_fields)
        if (omitted := [name for name in expanded if field in METRICS[name].required_fields])
    ]
    return [name for name in expanded if METRICS[name].required_fields.isdisjoint(missing_fields)], notes
