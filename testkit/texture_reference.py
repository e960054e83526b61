"""Co-occurrence measures straight from their definitions, one window at a time."""

import numpy as np


def quantise_values(values, low, high, levels):
    return np.clip(np.floor((values.astype(float) - low) / (high - low) * levels), 0, levels - 1)


def compute_glcm_measures(i, j):
    _, counts = np.unique(i * 1000 + j, return_counts=True)
    probabilities = counts / len(i)
    return [
        i.mean(),
        i.var(),
        np.mean(1 / (1 + (i - j) ** 2)),
        np.mean((i - j) ** 2),
        np.mean(abs(i - j)),
        -np.sum(probabilities * np.log(probabilities)),
        np.sum(probabilities**2),
        np.corrcoef(i, j)[0, 1] if np.ptp(i) and np.ptp(j) else 1,
    ]


def compute_pixel_texture(grey, row, col, window, offsets=((1, 1),), symmetric=False):
    """Compute the eight measures at one pixel of `grey`, in which NaN is missing."""

    def read_window(row, col):
        rows, cols = np.mgrid[:window, :window] - window // 2 + np.array([row, col])[:, None, None]
        inside = (rows >= 0) & (rows < grey.shape[0]) & (cols >= 0) & (cols < grey.shape[1])
        return np.where(inside, grey[rows * inside, cols * inside], np.nan).ravel()

    measures = []
    for down, right in offsets:
        pairs = np.array([read_window(row, col), read_window(row + down, col + right)])
        pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
        if pairs.size:
            measures.append(compute_glcm_measures(*(np.hstack([pairs, pairs[::-1]]) if symmetric else pairs)))
    return np.mean(measures, axis=0) if measures and np.isfinite(grey[row, col]) else np.full(8, np.nan)


def compute_reference_texture(grey, window, offsets=((1, 1),), symmetric=False):
    pixels = [compute_pixel_texture(grey, row, col, window, offsets, symmetric) for row, col in np.ndindex(grey.shape)]
    return np.transpose(pixels).reshape(8, *grey.shape)
