import numpy as np

from quadrat.features.lidar.frame import TICKS_PER_METRE
from quadrat.features.lidar.shape import _compute_covariance, compute_principal_axes


def test_principal_axes_equal_those_of_lapack_for_elongated_and_flat_cells():
    rng = np.random.default_rng(0)
    cells = [
        np.rint(rng.normal(size=(rng.integers(3, 30), 3)) * 10 ** rng.uniform(1, 5, 3) @ rng.normal(size=(3, 3)))
        for _ in range(600)
    ]
    x, y, z = np.vstack(cells).astype(np.int64).T.copy()
    actual = compute_principal_axes(x, y, z / TICKS_PER_METRE, np.cumsum([0, *map(len, cells)]))
    values, vectors = np.linalg.eigh([np.cov(cell.T / TICKS_PER_METRE) for cell in cells])
    np.testing.assert_allclose(actual[2::-1].T / values[:, 2:], values / values[:, 2:], atol=1e-13)
    np.testing.assert_allclose(actual[3], np.abs(vectors[:, 2, 0]), atol=1e-5)


def test_an_empty_last_cell_reads_no_point():
    # Unlike the compiled kernel, its Python function checks bounds.
    coordinates = np.arange(3)
    assert _compute_covariance.py_func(coordinates, coordinates, coordinates / 2, 3, 3) == (0,) * 6
