"""Make messages of Mode A/C frames. They have no parity, so the DSP stage's decisions stand."""

from coherer_core.kernels import Array, kernel
from coherer_decoder.modes.bits import MODE_AC_BITS


@kernel
def accept_replies(frames: Array, soft: Array, results: Array) -> None:
    for n in range(len(frames)):
        frame, result = frames[n], results[n]
        if frame.soft_count == MODE_AC_BITS:
            for b in range(MODE_AC_BITS):
                result.bits[b] = soft[frame.soft_at + b] > 0
            result.length, result.certainty = MODE_AC_BITS, 1
