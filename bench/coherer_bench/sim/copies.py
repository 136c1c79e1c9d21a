"""Add copies of a recording's own traffic to its samples, as if from other transmitters.

A copy is modulated anew from a decoded message, at the level at which that message was heard. It
therefore brings no noise, and can name a target of its own. A protocol's folder in the bench may
hold a module `copies`, with the members of `Copier`.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_node.config.plan import Plan

# A narrow signal is made at this rate and interpolated, which leaves its images 50 dB down.
NARROW_RATE_HZ = 96e3


class Burst(NamedTuple):
    """The samples of one transmission, with their carrier at 0 Hz."""

    start_s: float
    samples: Array
    rate_hz: float
    offset_hz: float  # the carrier's place above the protocol's frequency


class Copier(Protocol):
    SLOT_S: float  # A copy is moved in time by a multiple of this, if it is not 0.
    LISTENING: Mapping[str, Any]  # the protocol's settings under which all traffic is decoded

    def bursts(
        self, messages: Array, starts_s: Array, plan: Plan, random: np.random.Generator
    ) -> Iterator[Burst]:
        """Yield one target's messages as a new transmitter would send them, at `starts_s`."""


@kernel
def _add_resampled(air: Array, first: int, samples: Array, step: float, turn: complex) -> None:
    """Add `samples` to `air` from index `first`, and go on at its start when it ends.

    Each sample of `air` is `step` of `samples` long, and turns the carrier by the phasor `turn`.
    """
    carrier, at = 1 + 0j, first
    for n in range(int((len(samples) - 1) / step)):
        whole = int(n * step)
        part = n * step - whole
        air[at] += carrier * (samples[whole] * (1 - part) + samples[whole + 1] * part)
        carrier *= turn
        at = at + 1 if at + 1 < len(air) else 0


def add_burst(air: Array, burst: Burst, plan: Plan) -> None:
    """Add a burst to a recording's complex samples, which are played in a loop."""
    signal = plan.signal
    samples = burst.samples.astype(np.complex64)
    turn = complex(np.exp(2j * np.pi * (signal.offset_hz + burst.offset_hz) / signal.rate_hz))
    if signal.mirrored:
        samples, turn = samples.conj(), turn.conjugate()
    first = math.floor(burst.start_s * signal.rate_hz) % len(air)
    _add_resampled(air, first, samples, burst.rate_hz / signal.rate_hz, turn)
