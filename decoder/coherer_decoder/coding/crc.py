"""Check any CRC of whole bytes, and find how each bit of a block changes that check."""

import numpy as np

from coherer_core.kernels import Array


def _reflect(value: int, width: int) -> int:
    return int(f"{value:0{width}b}"[::-1], 2)


class Checker:
    """A CRC, by the parameters that catalogues of CRCs give."""

    def __init__(self, width: int, poly: int, init: int, xor_out: int, reflected: bool) -> None:
        # The register always shifts right, so an unreflected CRC is kept in mirror image.
        self._width, self._xor_out, self._reflected = width, xor_out, reflected
        self._init, generator = _reflect(init, width), _reflect(poly, width)
        table = np.arange(256)
        for _ in range(8):
            table = table >> 1 ^ generator * (table & 1)
        self._table: list[int] = table.tolist()
        self._input = bytes(n if reflected else _reflect(n, 8) for n in range(256))

    def _output(self, register: int) -> int:
        return register if self._reflected else _reflect(register, self._width)

    def compute(self, data: bytes) -> int:
        register = self._init
        for byte in data.translate(self._input):
            register = register >> 8 ^ self._table[(register ^ byte) & 0xFF]
        return self._output(register) ^ self._xor_out

    def bit_effects(self, count: int) -> Array:
        """Return the change in the CRC that each bit of `count` bytes makes, high bit first.

        A bit's effect depends only on its distance from the end, so a shorter message has the last
        of these values.
        """
        table, effects = np.array(self._table), np.zeros((count, 8), np.int64)
        registers = table[[self._input[0x80 >> bit] for bit in range(8)]]
        for row in effects[::-1]:
            row[:] = registers
            registers = registers >> 8 ^ table[registers & 0xFF]
        places = np.arange(self._width)
        mirrored = (effects.reshape(-1, 1) >> places & 1) @ (1 << places[::-1])
        return np.asarray(effects.ravel() if self._reflected else mirrored)
