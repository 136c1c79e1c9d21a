"""Learn from the frames that were tried how many messages a frame of each kind holds.

This is a stratified ratio estimator with hierarchical shrinkage. Frames fall into cells, and cells
into groups. A cell's yield is its messages for each unit of its frames' weight. A cell with little
evidence is shrunk towards its group, a group towards the whole table, and the table to a prior.

An exposure is an array that holds the total weight of some frames in each cell. Its dot product
with the yields is the number of messages that those frames are expected to hold.
"""

from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array

# Up to this many frames wait to be summed together, since the cost is mostly per call.
MAX_UNSUMMED_FRAMES = 2000


class Prior(NamedTuple):
    """The beliefs with which a table starts. Each tuple is for a cell, a group and the table."""

    messages: float  # the yield
    dispersion: float  # the variance of a count of messages, divided by its mean
    weights: tuple[float, float, float]  # the evidence that counts as much as the level above
    spreads: tuple[float, float, float]  # a yield's standard deviation, over the yield above


class _Sums(NamedTuple):
    """Sums over frames, where w is a frame's weight and y is its number of messages."""

    w: Array
    y: Array
    ww: Array
    wy: Array
    yy: Array


class _Level(NamedTuple):
    """The fit at one level: the cells, the groups or the whole table."""

    yields: Array
    dispersions: Array  # the variance of the messages, for each unit of weight
    evidence: Array  # the weight of the frames, plus that of the prior


class YieldTable:
    """Estimates the yield of each cell, and the variance of the messages in an exposure."""

    def __init__(self, groups: int, cells_in_group: int, prior: Prior) -> None:
        self.size, self._shape = groups * cells_in_group, (groups, cells_in_group)
        self._prior = prior
        self._sums = _Sums(*(np.zeros(self._shape) for _ in _Sums._fields))
        self._unsummed: list[tuple[Array, Array, Array]] = []
        self._unsummed_frames = 0
        self._levels: list[_Level] = []  # the cells, the groups and the table
        self._bias_correction = np.zeros(self.size)
        self.fit()

    def exposure(self, cells: Array, weights: Array) -> Array:
        """Return the frames' total weight in each cell."""
        return np.bincount(cells, weights, self.size)

    def learn(self, cells: Array, weights: Array, messages: Array) -> None:
        """Add tried frames to the evidence. The yields do not change until the next `fit`."""
        self._unsummed.append((cells, weights, messages))
        self._unsummed_frames += len(cells)
        if self._unsummed_frames >= MAX_UNSUMMED_FRAMES:
            self._sum()

    def _sum(self) -> None:
        if self._unsummed:
            cells, w, y = map(np.concatenate, zip(*self._unsummed, strict=True))
            for sums, values in zip(self._sums, _Sums(w, y, w * w, w * y, y * y), strict=True):
                sums += self.exposure(cells, values).reshape(self._shape)
            self._unsummed, self._unsummed_frames = [], 0

    def fade(self, kept: float) -> None:
        """Scale all the evidence by `kept`."""
        self._sum()
        for sums in self._sums:
            sums *= kept

    def fit(self) -> None:
        """Bring the yields up to date with all the evidence."""
        self._sum()
        prior = self._prior
        cell_weight, group_weight, _ = prior.weights
        groups = _pooled(self._sums, cell_weight, axis=1)
        table = _pooled(groups, group_weight, axis=0)
        levels = zip((self._sums, groups, table), prior.weights, prior.spreads, strict=True)
        above, self._levels = np.array(prior.messages), []
        for sums, weight, spread in reversed(list(levels)):
            evidence = sums.w + weight
            yields = np.maximum(sums.y + weight * above, 0) / evidence
            residual = np.maximum(sums.yy - 2 * yields * sums.wy + yields**2 * sums.ww, 0)
            # A few frames that gave no message do not show that the variance is 0.
            expected = (
                prior.dispersion * np.maximum(above, prior.messages)
                + weight * (spread * above) ** 2
            )
            dispersions = (residual + weight * expected) / evidence
            self._levels.insert(0, _Level(yields, dispersions, evidence))
            above = yields

    def correct_bias(self, shares: Array) -> None:
        """Raise each cell's yield by a share. The correction's standard error equals its size."""
        self._bias_correction = shares * self._levels[0].yields.reshape(-1)

    @property
    def yields(self) -> Array:
        """The yield of each cell, with its bias corrected."""
        return self._levels[0].yields.reshape(-1) + self._bias_correction

    def variance(self, exposure: Array) -> float:
        """Return the variance of an exposure's messages: their scatter plus the yields' error."""
        # `reliance` is the part of the exposure whose estimate rests on each yield of a level.
        reliance = exposure.reshape(self._shape)
        total = (reliance * self._levels[0].dispersions).sum()
        total += (exposure @ self._bias_correction) ** 2
        for level, weight, axes in zip(
            self._levels, self._prior.weights, ((), (1,), (0,)), strict=True
        ):
            reliance = reliance.sum(axes, keepdims=True)
            total += (reliance**2 * level.dispersions / level.evidence).sum()
            reliance = reliance * weight / level.evidence
        return float(total)


def _pooled(sums: _Sums, prior_weight: float, axis: int) -> _Sums:
    """Add up the members of a group or table, counting each for at most `prior_weight`.

    However much evidence a member has, it is only one member, and must not speak for the others.
    """
    scale = prior_weight / (sums.w + prior_weight)
    return _Sums(*((each * scale).sum(axis, keepdims=True) for each in sums))
