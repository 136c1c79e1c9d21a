"""How many messages a frame of each kind holds, learnt from the frames that were tried.

This is a stratified ratio estimator. Frames fall into cells, and cells into groups. A cell's yield
is its messages for each unit of its frames' weight. A cell with little evidence leans on its group,
a group on the whole table, and the table on a prior.
"""

from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array

# The sums that a cell keeps over its frames, of weight w and messages y.
W, Y, WW, WY, YY = range(5)
FOLDED_FRAMES = 2000  # wait to be summed, until an estimate is wanted. Summing costs by the call.


class Prior(NamedTuple):
    messages: float  # for each unit of weight
    dispersion: float  # the variance of a count of messages, over its mean
    # For a cell, a group and the table: the evidence that counts as much as the level above, and
    # the standard deviation of a yield as a share of that of the level above.
    weights: tuple[float, float, float]
    spreads: tuple[float, float, float]


class _Level(NamedTuple):
    """The table, its groups or its cells."""

    yields: Array
    dispersions: Array  # the variance of the messages, for each unit of weight
    evidence: Array  # weight, with the prior's


class YieldTable:
    def __init__(self, groups: int, cells_in_group: int, prior: Prior) -> None:
        self.size, self._prior = groups * cells_in_group, prior
        self._sums = np.zeros((5, groups, cells_in_group))
        self._unsummed: list[tuple[Array, Array, Array]] = []
        self._unsummed_frames = 0
        self._levels: list[_Level] = []
        self._raised = np.zeros(self.size)
        self.fit()

    def exposure(self, cells: Array, weights: Array) -> Array:
        """The frames' weight in each cell."""
        return np.bincount(cells, weights, self.size)

    def learn(self, cells: Array, weights: Array, messages: Array) -> None:
        self._unsummed.append((cells, weights, messages))
        self._unsummed_frames += len(cells)
        if self._unsummed_frames >= FOLDED_FRAMES:
            self._sum()

    def _sum(self) -> None:
        if self._unsummed:
            cells, w, y = map(np.concatenate, zip(*self._unsummed, strict=True))
            for sums, values in zip(self._sums, (w, y, w * w, w * y, y * y), strict=True):
                sums += self.exposure(cells, values).reshape(sums.shape)
            self._unsummed, self._unsummed_frames = [], 0

    def forget(self, kept: float) -> None:
        self._sum()
        self._sums *= kept

    def fit(self) -> None:
        """Bring the yields up to date with all that has been learnt.

        However much evidence a cell has, it is only one of its group's cells. So it counts there
        for no more than the prior's weight, and so does a group in the table.
        """
        self._sum()
        prior, sums = self._prior, [self._sums]
        for weight, axis in zip(prior.weights, (2, 1), strict=False):
            sums.append((sums[-1] * (weight / (sums[-1][W] + weight))).sum(axis, keepdims=True))
        above, self._levels = np.array(prior.messages), []
        for own, weight, spread in reversed(
            list(zip(sums, prior.weights, prior.spreads, strict=True))
        ):
            evidence = own[W] + weight
            yields = np.maximum(own[Y] + weight * above, 0) / evidence
            residual = np.maximum(own[YY] - 2 * yields * own[WY] + yields**2 * own[WW], 0)
            # A few frames that gave nothing do not show that there is nothing to give.
            expected = (
                prior.dispersion * np.maximum(above, prior.messages)
                + weight * (spread * above) ** 2
            )
            self._levels.insert(
                0, _Level(yields, (residual + weight * expected) / evidence, evidence)
            )
            above = yields

    def raise_by(self, shares: Array) -> None:
        """Correct each cell for a known bias. The correction is as uncertain as it is large."""
        self._raised = shares * self._levels[0].yields.reshape(-1)

    @property
    def yields(self) -> Array:
        """Of each cell."""
        return self._levels[0].yields.reshape(-1) + self._raised

    def variance(self, exposure: Array) -> float:
        """Of the messages in that exposure: their own scatter, and the error of the yields."""
        leaning = exposure.reshape(self._sums.shape[1:])
        total = (leaning * self._levels[0].dispersions).sum() + (exposure @ self._raised) ** 2
        for level, weight, axes in zip(
            self._levels, self._prior.weights, ((), (1,), (0,)), strict=True
        ):
            leaning = leaning.sum(axes, keepdims=True)
            total += (leaning**2 * level.dispersions / level.evidence).sum()
            leaning = leaning * weight / level.evidence
        return float(total)
