"""Decode a differential code with priors on its data, as the inner step of a turbo decoder.

A data bit is 1 where two successive phases differ. Taken alone, it is as weak as the weaker of the
two. Once an outer code has given priors for the data bits nearby, the phases beyond them count too.
The decoder is max-log-MAP, on a trellis of two states.
"""

import numpy as np

from coherer_core.kernels import Array, kernel

# No prior ties two phases together with a larger LLR than this, since the carrier may slip 180°
# between them. A higher limit gains a little on a steady carrier.
MAX_PRIOR = 8.0


@kernel
def _accumulate(phases: Array, priors: Array, beliefs: Array) -> None:
    """Give each phase its LLR from all the phases up to it. `priors[k]` joins k - 1 to k."""
    belief = np.float32(0)
    for k in range(len(phases)):
        carried = min(abs(belief), abs(priors[k]))
        belief = phases[k] + (carried if (belief > 0) != (priors[k] > 0) else -carried)
        beliefs[k] = belief


def extrinsic(phases: Array, priors: Array) -> Array:
    """Return the LLR of a change at each phase, from the phases and the other changes' priors."""
    priors = np.clip(priors, -MAX_PRIOR, MAX_PRIOR).astype(np.float32)
    forward, backward = np.empty((2, len(phases)), np.float32)
    _accumulate(np.array(phases, np.float32), priors, forward)
    _accumulate(np.array(phases[::-1], np.float32), np.roll(priors[::-1], 1), backward)
    before, after = np.append(np.float32(0), forward[:-1]), backward[::-1]
    return np.asarray(np.copysign(np.minimum(np.abs(before), np.abs(after)), -before * after))
