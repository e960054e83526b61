"""Synthetic point clouds, and a helper that builds the lidar layer from them."""

import laspy
import numpy as np
import pandas as pd
import pyproj

from quadrat.features.context import FeatureContext
from quadrat.features.lidar.layer import build_lidar_layer
from quadrat.recipe.lidar import LidarSettings
from quadrat.sources.point_cloud import open_point_cloud

WEST, SOUTH = 500_000, 5_800_000


def compute_slope_elevation(x, y):
    return 100 + 0.2 * (x - WEST) + 0.1 * (y - SOUTH)


def make_forest_points(width=12, height=9, density=8, seed=0, terrain=compute_slope_elevation):
    """Return points at centimetre precision: a third on the ground, the rest in shrubs and crowns."""
    rng, count = np.random.default_rng(seed), round(width * height * density)
    x, y = WEST + rng.integers(0, width * 100, count) / 100, SOUTH + rng.integers(0, height * 100, count) / 100
    ground = rng.random(count) < 1 / 3
    height_above_ground = np.where(rng.random(count) < 0.3, rng.uniform(0.05, 1.5, count), rng.uniform(2, 12, count))
    return pd.DataFrame(
        {
            "x": x,
            "y": y,
            "z": np.round(np.where(ground, 0, height_above_ground) + (terrain(x, y) if terrain else 0), 2),
            "classification": np.where(ground, 2, 1),
            "intensity": rng.integers(1, 3000, count),
            "return_number": rng.choice([1, 1, 1, 2, 2, 3, 4, 5], count),
            "Reflectance": rng.integers(-2000, -100, count) / 100,
            "Deviation": rng.integers(0, 60, count),
        }
    )


def write_point_cloud(file, points, crs="EPSG:32633", scale=0.01, offsets=None, version="1.4", records=()):
    header = laspy.LasHeader(version=version, point_format=6 if version == "1.4" else 1)
    header.scales = [scale] * 3 if np.isscalar(scale) else scale
    header.offsets = [np.floor(points.x.min()), np.floor(points.y.min()), 0] if offsets is None else offsets
    if crs:
        header.add_crs(pyproj.CRS(crs))
    header.vlrs.extend(records)
    if "Reflectance" in points:
        header.add_extra_dim(laspy.ExtraBytesParams("Reflectance", "i2", scales=[0.01], offsets=[0]))
    if "Deviation" in points:
        header.add_extra_dim(laspy.ExtraBytesParams("Deviation", "u2", no_data=[65535]))
    cloud = laspy.LasData(header)
    cloud.points = laspy.ScaleAwarePointRecord.zeros(len(points), header=header)
    cloud.number_of_returns[:] = 5
    for name, column in points.items():
        cloud[name] = column.to_numpy()
    cloud.write(file)
    return file


def build_layer_from_files(files, workspace, grid=None, **settings):
    cloud = open_point_cloud("als", [str(file) for file in files])
    return build_lidar_layer(
        LidarSettings(of="als", **settings),
        FeatureContext("alsf", grid or cloud.native_grid, workspace, {"als": cloud}),
    )
