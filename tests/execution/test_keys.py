import numpy as np

from quadrat.execution.keys import compute_digest


def test_digest_distinguishes_structure_and_type():
    values = [("ab", "c"), ("a", "bc"), (["a"], "b"), (["a", "b"],), (1,), ("1",), (np.ones(2),), (np.ones((1, 2)),)]
    assert len({compute_digest(*value) for value in values}) == len(values)
