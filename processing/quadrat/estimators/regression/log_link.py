"""The shifted logarithm on which a right-skewed target, such as biomass, is closer to linear."""

from typing import NamedTuple

import numpy as np

from quadrat.estimators.affine import Block, exponentiate_block
from quadrat.statistics.arrays import Floats

SHIFTS = (0.3, 1, 3, 10, 30)
"""In units of the mean above the minimum. The largest makes the link almost linear."""


class LogLink(NamedTuple):
    """Maps a target in [0, 1] to log((y + shift) / (1 + shift)), which is at most 0."""

    shift: float

    @classmethod
    def fit(cls, y: Floats, weights: Floats) -> LogLink:
        """Return the link under which `y` is least skewed."""

        def compute_skewness(link: LogLink) -> float:
            centred = link.transform(y) - np.average(link.transform(y), weights=weights)
            return abs(np.average(centred**3, weights=weights)) / np.average(centred**2, weights=weights) ** 1.5

        return min((cls(shift * float(np.average(y, weights=weights))) for shift in SHIFTS), key=compute_skewness)

    def transform(self, y: Floats) -> Floats:
        return np.log((y + self.shift) / (1 + self.shift))

    def invert(self, block: Block) -> Block:
        """Convert `block` to the target's scale in place, within [0, 1], and return it."""
        exponentiate_block(block)
        block *= np.float32(1 + self.shift)
        block -= np.float32(self.shift)
        return np.maximum(block, 0, out=block)


class MemberLinks(NamedTuple):
    """The link of each member but the trees, which need none."""

    logarithmic: LogLink
    linear: LogLink
    """The two ridge regressions: one for effects that multiply, as in allometry, and one for effects that add."""
    kernel: LogLink

    @classmethod
    def fit(cls, y: Floats, weights: Floats) -> MemberLinks:
        mean = float(np.average(y, weights=weights))
        return cls(LogLink(SHIFTS[0] * mean), LogLink(SHIFTS[-1]), LogLink.fit(y, weights))
