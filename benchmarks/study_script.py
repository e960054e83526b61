"""The peer of study.py: the same study as an analyst would script it with OTB, rasterio and CatBoost.

It keeps every core busy, fits one model a core, streams the map in strips, and hands CatBoost its quickest layout.
`python benchmarks/study_script.py SCENE PLOTS DIRECTORY` runs all of it, which takes hours at full size.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
from catboost import CatBoostClassifier, Pool
from rasterio.features import rasterize
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split

CORES = os.process_cpu_count()
STRIP_ROWS = 256
GEOREFERENCE_KEYS = ("width", "height", "crs", "transform")
ONE_THREAD = os.environ | {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1"}


def map_concurrently(function, items):
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(function, items))


def read_scene(scene):
    """Return the bands, their georeference, and the grey level range of each band."""
    with rasterio.open(scene) as image:
        bands, georeference = image.read(), {key: image.profile[key] for key in GEOREFERENCE_KEYS}
    return bands, georeference, np.percentile(bands[:, ::4, ::4], [1, 99], axis=(1, 2)).T


def write_textures(bands, georeference, ranges, directory):
    """Write a file of OTB's eight measures for each band, in 3 x 3 windows of 64 grey levels."""

    def write(band):
        grey, file = Path(directory, f"grey-{band + 1}.tif"), Path(directory, f"texture-{band + 1}.tif")
        with rasterio.open(grey, "w", count=1, dtype="uint8", **georeference) as target:
            target.write(np.interp(bands[band], ranges[band], (0, 63)).astype(np.uint8), 1)
        parameters = {"xrad": 1, "yrad": 1, "xoff": 1, "yoff": 1, "min": 0, "max": 63, "nbbin": 64}
        command = ["otbcli_HaralickTextureExtraction", "-in", grey, "-out", file]
        command += [text for name, value in parameters.items() for text in (f"-parameters.{name}", str(value))]
        subprocess.run(command, env=ONE_THREAD, check=True, capture_output=True)
        return file

    return map_concurrently(write, range(len(bands)))


def read_plots(plots, scene):
    """Return each pixel's plot index (-1 outside the plots), and each plot's class index."""
    table = gpd.read_file(plots)
    with rasterio.open(scene) as image:
        shapes = zip(table.geometry, table.index, strict=True)
        plot_image = rasterize(shapes, image.shape, fill=-1, transform=image.transform, dtype="int32")
    return plot_image, np.unique(table["cover"], return_inverse=True)[1]


def sample_pixels(files, plot_image):
    """Return the plots' pixels, with shape (band, pixel)."""

    def read(file):
        with rasterio.open(file) as image:
            return image.read()[:, plot_image >= 0].astype(np.float32)

    return np.concatenate(map_concurrently(read, files))


def fit_and_score(values, plot, plot_labels, seed, threads=1, **options):
    """Fit a model on half of each class's plots, and return it with its macro F1 on the other half."""
    train_plots = train_test_split(
        np.arange(len(plot_labels)), train_size=0.5, stratify=plot_labels, random_state=seed
    )[0]
    is_train, labels = np.isin(plot, train_plots), plot_labels[plot]
    model = CatBoostClassifier(loss_function="MultiClass", thread_count=threads, allow_writing_files=False, **options)
    model.fit(values[:, is_train].T, labels[is_train], verbose=False)
    predicted = model.predict(values[:, ~is_train].T, thread_count=threads).ravel()
    return model, f1_score(labels[~is_train], predicted, average="macro")


def read_strip(files, top):
    def read(file):
        with rasterio.open(file) as image:
            window = (top, min(top + STRIP_ROWS, image.height)), (0, image.width)
            return image.read(window=window, out_dtype=np.float32).reshape(image.count, -1)

    return Pool(np.concatenate([read(file) for file in files]).T, thread_count=1)


def predict_by_vote(models, strip):
    """Return each pixel's majority class code, and the percentage of `models` that predict it."""
    votes, pixels = np.zeros((strip.num_row(), len(models[0].classes_)), np.uint8), np.arange(strip.num_row())
    for model in models:
        votes[pixels, model.predict(strip, "RawFormulaVal", thread_count=1).argmax(axis=1)] += 1
    return np.array([votes.argmax(axis=1) + 1, votes.max(axis=1) / len(models) * 100], np.uint8)


def write_maps(scene, strips, directory):
    with rasterio.open(scene) as image:
        profile = {key: image.profile[key] for key in GEOREFERENCE_KEYS}
        rasters = np.concatenate(strips, axis=1).reshape(2, *image.shape)
    for name, raster in zip(("map.tif", "agreement.tif"), rasters, strict=True):
        options = {"count": 1, "dtype": "uint8", "compress": "deflate", "overview_resampling": "nearest"}
        with rasterio.open(Path(directory, name), "w", driver="COG", **profile, **options) as target:
            target.write(raster, 1)


def main(scene, plots, directory, repeats=50, **options):
    files = [scene, *write_textures(*read_scene(scene), directory)]
    plot_image, labels = read_plots(plots, scene)
    values, plot = sample_pixels(files, plot_image), plot_image[plot_image >= 0]
    fits = map_concurrently(lambda seed: fit_and_score(values, plot, labels, seed, **options), range(repeats))
    models, scores = zip(*fits, strict=True)
    strips = map_concurrently(
        lambda top: predict_by_vote(models, read_strip(files, top)), range(0, len(plot_image), STRIP_ROWS)
    )
    write_maps(scene, strips, directory)
    print(f"Macro F1 {np.mean(scores):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
