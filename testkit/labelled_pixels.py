"""The labelled pixels of the real sites, and models fitted by peer libraries."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from glob import glob
from typing import Any

import geopandas as gpd
import numpy as np
import rasterio
from catboost import CatBoostClassifier
from rasterio.features import rasterize

from quadrat.estimators import FittedClassifier
from testkit.paths import SHARED_DATA_DIRECTORY

SITES = {
    "neon_mlbs": (["HSI/*.tif"], "crowns.gpkg", "taxonID"),
    "indian_pines": (["aviris.tif"], "fields.gpkg", "class_name"),
    "lanjaron_corine": (["sat.tif"], "clc.gpkg", "CODE_18"),
    "slovenia_s2": (["s2_l1c_*07-11.tif", "s2_l1c_*08-30.tif", "s2_l1c_*09-09.tif"], "LULC.gpkg", "LULC_NAME"),
    "para_s2_l2a": (["sen2.tif"], "training_polygons.gpkg", "class"),
    "leipzig_s2": (["*.tif"], "*.gpkg", "land_cover"),
}
"""Patterns of the images to stack, the reference file, and its label."""


@dataclass(frozen=True)
class LabelledPixels:
    values: np.ndarray
    """Shaped (band, pixel)."""
    labels: np.ndarray
    polygons: np.ndarray

    @property
    def class_count(self) -> int:
        return int(self.labels.max()) + 1

    def generate_splits(
        self, count: int, max_train_rows: int, seed: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield `count` stratified 50/50 splits by polygon, as training and test row indices."""
        rng = np.random.default_rng(seed)
        for _ in range(count):
            by_class = (np.unique(self.polygons[self.labels == label]) for label in range(self.class_count))
            train_polygons = np.concatenate(
                [rng.permutation(class_polygons)[: (len(class_polygons) + 1) // 2] for class_polygons in by_class]
            )
            is_train = np.isin(self.polygons, train_polygons)
            yield np.sort(rng.permutation(np.flatnonzero(is_train))[:max_train_rows]), np.flatnonzero(~is_train)


def read_site(name: str) -> LabelledPixels:
    """Read the pixels whose centres are in a polygon, for the classes that have at least two polygons."""
    patterns, reference, label = SITES[name]
    features = gpd.read_file(_find_files(name, reference)[0], layer=0).dropna(subset=label).reset_index(drop=True)
    values, polygons = [], []
    for stack in zip(*(_find_files(name, pattern) for pattern in patterns), strict=True):
        bands = []
        for file in stack:
            with rasterio.open(file) as image:
                bands.append(image.read(masked=True).astype(np.float32).filled(np.nan))
                shapes = zip(features.to_crs(image.crs).geometry, features.index, strict=True)
                polygon = rasterize(shapes, image.shape, fill=-1, transform=image.transform, dtype="int32")
        cube = np.concatenate(bands)
        inside = (polygon >= 0) & np.isfinite(cube).all(axis=0)
        values.append(cube[:, inside])
        polygons.append(polygon[inside])
    polygon = np.concatenate(polygons)
    names = features[label].to_numpy(str)
    classes, counts = np.unique(names[np.unique(polygon)], return_counts=True)
    is_retained = np.isin(names[polygon], classes[counts > 1])
    labels = np.unique(names[polygon[is_retained]], return_inverse=True)[1].astype(np.uint8)
    return LabelledPixels(
        np.ascontiguousarray(np.concatenate(values, axis=1)[:, is_retained]), labels, polygon[is_retained]
    )


def fit_catboost(values: np.ndarray, labels: np.ndarray, **options: object) -> CatBoostClassifier:
    model = CatBoostClassifier(loss_function="MultiClass", thread_count=1, allow_writing_files=False, **options)
    return model.fit(values.T, labels, verbose=False)


def wrap_peer_model(fitted: Any, export: Callable[[Any], tuple[Any, np.ndarray]]) -> FittedClassifier:
    """Convert a peer's fitted model to a Quadrat classifier, so that both predict from the same trees."""
    scorer, used = export(fitted)
    classes = np.asarray(fitted.classes_, np.uint8)
    return FittedClassifier(
        fitted.n_features_in_, int(classes.max()) + 1, used, np.zeros(len(used), np.float32), classes, scorer
    )


def _find_files(site: str, pattern: str) -> list[str]:
    return sorted(glob(str(SHARED_DATA_DIRECTORY / site / pattern)))
