"""Relative radiometric normalisation: the linear relation between two images on their unchanged pixels.

Unchanged pixels may be a small minority, so the largest consensus is not the answer: a flood fits "everything became
water" perfectly. Candidates with one positive gain for each band are ranked by the number of distinct spectra that they
explain, and the inliers of the best one seed a regression of every current band on every baseline band.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.special import chdtr, chdtri

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

SEARCH_SAMPLE_SIZE = 2000
RANDOM_CANDIDATE_COUNT = 400
REFINED_CANDIDATE_COUNT = 24
SEED_FRACTION = 0.04
"""Of the sample: the pixels nearest to a candidate, from which its inliers grow."""
ITERATION_COUNT = 10
TRIM_P_VALUE = 0.025
OUTLIER_P_VALUE = 1e-4
FALSE_DISCOVERY_RATE = 0.02
BACKGROUND_OUTLIER_FRACTION = 0.1
"""Real imagery has heavy tails, and up to this fraction of outliers without any change."""
MAX_TAIL_FRACTION = 0.4
MAX_TAIL_RISE = 0.005
"""Both are fractions of the inliers at TRIM_P_VALUE."""
PRIOR_WEIGHT = 0.05
MIN_SPECTRUM_FRACTION = 0.003
"""A spectrum with this fraction of the sample as inliers counts as half explained."""
MIN_VARIANCE = 1.0
"""In squared levels. Without it, quantisation alone would make outliers in two copies of one image."""


class AffineTransform(NamedTuple):
    weights: Floats
    offset: Floats

    def transform(self, values: np.ndarray) -> Floats:
        """Transform (band, pixel) values. The sum has a fixed order, so that tiling cannot change a pixel."""
        total = np.repeat(self.offset[:, None], values.shape[1], axis=1)
        for weights, band in zip(self.weights.T, values, strict=True):
            total += weights[:, None] * band
        return total


class RadiometricRelation(NamedTuple):
    residuals: AffineTransform
    """From a pixel's baseline bands followed by its current bands, to independent residuals of unit variance."""
    prediction: AffineTransform
    """From baseline bands to the expected current bands."""
    threshold: float
    """The largest sum of squared residuals of an unchanged pixel."""
    inliers: Mask
    spectrum_count: float
    """The effective number of distinct spectra among the inliers. At 1, any two images would fit."""


def sum_products(first: Floats, second: Floats) -> Floats:
    """Return the dot product of each pixel's (band, pixel) values, summed in a fixed order."""
    return sum(first * second, np.zeros(first.shape[1]))


def fit_whitening(covariance: Floats) -> Floats:
    return np.linalg.inv(np.linalg.cholesky(covariance + MIN_VARIANCE * np.eye(len(covariance))))


def fit_relation(baseline: Floats, current: Floats, identity: AffineTransform | None) -> RadiometricRelation:
    """Fit (band, pixel) levels. `identity` maps levels of equal physical value, and is None for different bands."""
    prior, seed = (
        (None, np.ones(baseline.shape[1], bool))
        if identity is None
        else _search_candidates(baseline, current, identity)
    )
    relation = fit_regression(baseline, current, seed, prior)
    # A seed that is a majority may be too wide, as when bands are mixed. Least trimmed squares narrows it.
    for _ in range(ITERATION_COUNT if seed.mean() > 0.5 else 0):
        distances = _compute_distances(relation, baseline, current)
        relation = fit_regression(baseline, current, seed & (distances <= np.median(distances[seed])), prior)
    trimmed = _grow_inliers(relation, baseline, current, prior, TRIM_P_VALUE)
    relation = _grow_inliers(trimmed, baseline, current, prior, OUTLIER_P_VALUE)
    tail = _compute_distances(trimmed, baseline, current)[relation.inliers & ~trimmed.inliers]
    if not _is_tail(np.sqrt(tail), int(trimmed.inliers.sum())):
        relation = trimmed
    distances, band_count = _compute_distances(relation, baseline, current), len(current)
    # Benjamini-Hochberg: the more pixels have changed, the less evidence each one needs.
    p_value = OUTLIER_P_VALUE
    for _ in range(ITERATION_COUNT):
        changed_fraction = (distances > chdtri(band_count, p_value)).mean() - BACKGROUND_OUTLIER_FRACTION
        p_value = max(OUTLIER_P_VALUE, FALSE_DISCOVERY_RATE * changed_fraction)
    whitening = relation.residuals.weights[:, len(baseline) :]
    spectra = whitening @ relation.prediction.transform(baseline[:, relation.inliers])
    return relation._replace(
        threshold=float(chdtri(band_count, p_value)), spectrum_count=_count_spectra(spectra, baseline.shape[1])
    )


def _is_tail(radii: Floats, inlier_count: int) -> bool:
    """Return whether `radii`, in standard deviations, are few and thin out. A second mode is a change."""
    counts = np.bincount((radii - radii.min(initial=np.inf)).astype(int), minlength=1)
    rise = (counts - np.minimum.accumulate(counts)).max()
    return bool(len(radii) <= MAX_TAIL_FRACTION * inlier_count and rise <= MAX_TAIL_RISE * inlier_count)


def _compute_distances(relation: RadiometricRelation, baseline: Floats, current: Floats) -> Floats:
    weights, offset = relation.residuals
    return np.square(weights @ np.concatenate([baseline, current]) + offset[:, None]).sum(axis=0)


def _compute_trim_correction(band_count: int, p_value: float) -> float:
    """Return the factor that restores the covariance of a normal distribution whose `p_value` tail was removed."""
    return float((1 - p_value) / chdtr(band_count + 2, chdtri(band_count, p_value)))


def _compute_covariance(values: Floats) -> Floats:
    centered = values - values.mean(axis=1, keepdims=True)
    return centered @ centered.T / values.shape[1]


def _grow_inliers(
    relation: RadiometricRelation, baseline: Floats, current: Floats, prior: Floats | None, p_value: float
) -> RadiometricRelation:
    correction = _compute_trim_correction(len(current), p_value)
    for _ in range(2 * ITERATION_COUNT):
        inliers = _compute_distances(relation, baseline, current) <= chdtri(len(current), p_value)
        if np.array_equal(inliers, relation.inliers):
            break
        relation = fit_regression(baseline, current, inliers, prior, correction)
    return relation


def fit_regression(
    baseline: Floats, current: Floats, inliers: Mask, prior: Floats | None = None, correction: float = 1
) -> RadiometricRelation:
    """Fit the inliers. For baseline spectra that they do not span, the slopes tend to the per-band gains `prior`."""
    pairs, count = np.concatenate([baseline, current]).compress(inliers, axis=1), len(baseline)
    mean, covariance = pairs.mean(axis=1), _compute_covariance(pairs)
    variance, cross = covariance[:count, :count], covariance[:count, count:]
    if prior is not None:
        penalty = PRIOR_WEIGHT * (1 - inliers.mean()) * _compute_covariance(baseline)
        variance, cross = variance + penalty, cross + penalty * prior
    slopes = np.linalg.lstsq(variance, cross)[0].T
    difference = np.hstack([-slopes, np.eye(len(current))])
    weights = fit_whitening(correction * difference @ covariance @ difference.T) @ difference
    return RadiometricRelation(
        AffineTransform(weights, -weights @ mean), AffineTransform(slopes, difference @ mean), np.inf, inliers, 0
    )


def _count_spectra(spectra: Floats, sample_size: int) -> float:
    """Count the clusters among whitened inlier `spectra`: each pixel counts as one over its number of neighbours."""
    subset = spectra[:, :: -(-spectra.shape[1] // 300)].T
    neighbors = (cdist(subset, subset, "sqeuclidean") <= chdtri(len(spectra), TRIM_P_VALUE)).sum(axis=1)
    min_count = max(1, MIN_SPECTRUM_FRACTION * sample_size * len(subset) / spectra.shape[1])
    return float((1 / (neighbors + min_count)).sum())


class _Candidate(NamedTuple):
    score: float
    gains: Floats
    offsets: Floats
    whitening: Floats


def _search_candidates(baseline: Floats, current: Floats, identity: AffineTransform) -> tuple[Floats, Mask]:
    """Return the per-band gains of the best candidate, and its inliers."""
    rng = np.random.default_rng(0)
    sample = rng.permutation(baseline.shape[1])[:SEARCH_SAMPLE_SIZE]
    rescaled = identity.transform(baseline)
    x, y = rescaled[:, sample], current[:, sample]
    best = max(
        (_refine_candidate(x, y, *start) for start in _propose_candidates(x, y, rng)),
        key=lambda candidate: candidate.score,
    )
    residuals = best.whitening @ (current - best.gains[:, None] * rescaled - best.offsets[:, None])
    inliers = np.square(residuals).sum(axis=0) <= chdtri(len(current), TRIM_P_VALUE)
    return best.gains * identity.weights.diagonal(), inliers


def _propose_candidates(x: Floats, y: Floats, rng: np.random.Generator) -> list[tuple[float, Floats]]:
    """Return (gain, offsets) starts: the identity, and lines through two pixels whose difference kept its direction."""
    first, second = rng.integers(x.shape[1], size=(2, 20 * RANDOM_CANDIDATE_COUNT))
    dx, dy = x[:, first] - x[:, second], y[:, first] - y[:, second]
    x_norms, y_norms = (np.linalg.norm(delta, axis=0) + 1 for delta in (dx, dy))
    # The penalty on short differences excludes pairs of one spectrum, whose direction is noise.
    errors = (np.linalg.norm(dx / x_norms - dy / y_norms, axis=0) + 0.1) / np.sqrt(np.minimum(x_norms, y_norms))
    starts = [(1.0, np.zeros(len(x)))]
    scale = x.std(axis=1).mean() + 1
    predictions = [x[:, :50]]
    for index in np.argsort(errors, kind="stable")[:RANDOM_CANDIDATE_COUNT]:
        gain, pair = y_norms[index] / x_norms[index], [first[index], second[index]]
        offsets = (y[:, pair] - gain * x[:, pair]).mean(axis=1)
        prediction = gain * x[:, :50] + offsets[:, None]
        if np.abs(np.array(predictions) - prediction).mean(axis=(1, 2)).min() > 0.1 * scale * gain:
            starts.append((gain, offsets))
            predictions.append(prediction)
        if len(starts) == REFINED_CANDIDATE_COUNT:
            break
    return starts


def _refine_candidate(x: Floats, y: Floats, start_gain: float, start_offsets: Floats) -> _Candidate:
    """Grow the inliers of `y = gains * x + offsets` from the pixels nearest to the start, and score them."""
    band_count, pixel_count = x.shape
    distances = np.square(y - start_gain * x - start_offsets[:, None]).sum(axis=0)
    inliers = distances <= np.quantile(distances, max(SEED_FRACTION, min(0.5, 4 * band_count / pixel_count)))
    threshold, correction = chdtri(band_count, TRIM_P_VALUE), _compute_trim_correction(band_count, TRIM_P_VALUE)
    penalty = PRIOR_WEIGHT * x.var(axis=1) + MIN_VARIANCE
    for _ in range(2 * ITERATION_COUNT):
        x_in, y_in = x.compress(inliers, axis=1), y.compress(inliers, axis=1)
        # The ratio of standard deviations is positive, and noise in x does not bias it towards 0.
        gains = np.sqrt((y_in.var(axis=1) + penalty * start_gain**2) / (x_in.var(axis=1) + penalty))
        residuals = y - gains[:, None] * x
        inlier_residuals = residuals.compress(inliers, axis=1)
        offsets = inlier_residuals.mean(axis=1)
        whitening = fit_whitening(correction * _compute_covariance(inlier_residuals))
        previous, inliers = inliers, np.square(whitening @ (residuals - offsets[:, None])).sum(axis=0) <= threshold
        if (previous != inliers).sum() <= 0.005 * inliers.sum():
            break
    spectrum_count = _count_spectra(whitening @ (gains[:, None] * x[:, inliers]), pixel_count)
    # Among candidates that explain as many spectra, prefer the one that moves them least.
    displacement = np.linalg.norm((gains[:, None] - 1) * x + offsets[:, None], axis=0).mean()
    displacement /= np.sqrt(x.var(axis=1).sum()) + 1
    return _Candidate(spectrum_count / (1 + min(displacement, 1) / 2), gains, offsets, whitening)
