"""Gap filling: the RMSE on hidden clear observations of rondonia_20lmr, in reflectance x 10,000."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from benchmarks.accuracy.options import AccuracyOptions
from testkit.series import compute_hidden_errors, list_date_masks, read_dated_files

BAND_NUMBERS = {"red": 2, "near infrared": 3}
METHODS = ("linear", "whittaker", "covariance")
PIXEL_STRIDE = 8
PATCH_RADIUS, PATCH_FRACTION = 5, 0.25
MISSED_CLOUD_FRACTION = 0.1


def run(options: AccuracyOptions) -> Iterator[dict[str, str]]:
    for site in options.select_sites(["rondonia_20lmr"]):
        for band, band_number in BAND_NUMBERS.items():
            series = read_dated_files(site, band_number)[:, ::PIXEL_STRIDE, ::PIXEL_STRIDE]
            noises = [np.random.default_rng(seed).normal(size=series.shape) for seed in options.seeds]
            noises = [ndimage.gaussian_filter(noise, PATCH_RADIUS, axes=(1, 2)) for noise in noises]
            patch_masks = [noise < np.quantile(noise, PATCH_FRACTION) for noise in noises]
            for hidden, masks, cloud_fraction in (
                ("each date in turn", list_date_masks(series), 0),
                ("patches", patch_masks, 0),
                ("patches, with missed cloud", patch_masks, MISSED_CLOUD_FRACTION),
            ):
                errors = compute_hidden_errors(series, masks, METHODS, cloud_fraction)
                yield {"band": band, "hidden": hidden, **{method: f"{rmse:,.0f}" for method, rmse in errors.items()}}
