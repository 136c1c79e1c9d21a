"""Mode S messages at known times on the emulated air, against which a clock can be checked."""

import numpy as np

from coherer_bench.modes.encoding import identity_data, squitter
from tests.support.emulated import Air
from tests.support.signals import on_air

LOOP_S, RATE_HZ, SNR_DB = 0.1, 9.6e6, 22
# The time of each message within the loop. The times are not whole numbers of samples apart.
SENT_S = {squitter(0x4840D0 + n, identity_data("BEACON")): 0.001 + 0.0097131 * n for n in range(10)}


def beacon(folder, **options):
    bursts = [(at_s, message, SNR_DB) for message, at_s in SENT_S.items()]
    return Air(folder, on_air(bursts, LOOP_S, RATE_HZ, noise=0), RATE_HZ, **options)


def clock_wander_us(heard):
    """Return the range of a 12 MHz clock's error, from pairs of the clock and a message."""
    errors_s = np.array([clock / 12e6 - SENT_S[message] for clock, message in heard])
    return 1e6 * np.ptp((errors_s - errors_s[0] + LOOP_S / 2) % LOOP_S)
