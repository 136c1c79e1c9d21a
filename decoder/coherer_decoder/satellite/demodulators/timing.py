"""Recover the symbol timing by Oerder and Meyr's feed-forward method.

The power of a filtered signal peaks once a symbol, so its spectrum has a line at the baud rate. The
line's frequency is the true rate. Its phase, smoothed both ways, places each symbol.
"""

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators.baseband import phasors
from coherer_decoder.satellite.demodulators.lines import PathCosts, follow_line, line_phase

BAUD_TOLERANCE = 0.04  # A wider search finds less accurate clocks, and more lines in noise.
# This many symbols are summed into one sample of the line. Fewer cost more CPU, and more narrow the
# range of rates that can be searched.
BLOCK_SYMBOLS = 6
TRIAL_SYMBOLS = 384  # Widths compared over more symbols are chosen better, and changed later.
# Most clocks are steady, and at their nominal rate.
CLOCK_COSTS = PathCosts(step_cost=2.0, jump_cost=9.0, zero_bonus=0.4)


class Clock:
    """The symbol clock in `peaks`, which are real samples that peak once in each symbol.

    There must be three or more samples a symbol, and any loud noise should have been scaled down.
    The rate is measured over `window` symbols.
    """

    def __init__(
        self,
        peaks: Array,
        per_symbol: float,
        window: int = 1024,
        tolerance: float = BAUD_TOLERANCE,
    ) -> None:
        self._count, self._per_symbol = len(peaks), per_symbol
        self._block = round(BLOCK_SYMBOLS * per_symbol)
        # The peaks' mean would leak through the blocks' sums, so it is differenced away.
        slopes = np.zeros(-(-max(len(peaks), 1) // self._block) * self._block, np.float32)
        slopes[1 : len(peaks)] = np.diff(peaks)
        within = phasors((0.5 - np.arange(self._block)) / per_symbol + 0.75)
        starts = np.arange(0, len(slopes), self._block)
        rows = slopes.reshape(-1, self._block)
        line = (rows @ within.real + 1j * (rows @ within.imag)) * phasors(-starts / per_symbol)
        reach = tolerance * self._block / per_symbol
        self.line = follow_line(line, max(window // BLOCK_SYMBOLS, 4), reach, CLOCK_COSTS)
        self._drift = self.line.cycles(len(line))
        self._steady = line * phasors(-self._drift)

    def centres(self, *widths: float) -> Array:
        """Return each peak's fractional index, from the line's phase over a width in symbols.

        If there are several widths, each place uses the width that suits it.
        """
        blocks = [max(int(width / BLOCK_SYMBOLS) | 1, 3) for width in widths]
        phase = line_phase(self._steady, blocks, TRIAL_SYMBOLS // BLOCK_SYMBOLS)
        # A block is added at each end, so that the symbols reach the ends.
        middles = (np.arange(-1, len(phase) + 1) + 0.5) * self._block
        cycles = middles / self._per_symbol + np.pad(self._drift + phase, 1, mode="edge")
        places = np.interp(np.arange(np.ceil(cycles[0]), cycles[-1]), cycles, middles)
        return places[(places >= 0) & (places < self._count)]
