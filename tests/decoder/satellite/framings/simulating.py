"""Pass a framing's bits through a channel with white noise, and deframe them."""

import numpy as np

from coherer_bench.satellite import encoding
from coherer_decoder.satellite.framings import deframing
from coherer_dsp.satellite.mode_names import read_mode
from tests.decoder.satellite.framings.test_deframing import noisy_llrs, symbols_of

START = 164  # the symbol at which `received` puts the sync word


def received(name, seed=0, snr_db=12, data=None):
    """Return a packet, which is a random one if none is given, and its LLRs."""
    mode, rng = read_mode(name), np.random.default_rng(seed)
    data = data or encoding.encoder_of(mode).example(mode, rng)
    return data, noisy_llrs(encoding.encode(data, mode, 64, rng), snr_db, rng)


def packets(llr, name, effort="balanced"):
    return deframing.deframe(symbols_of(llr), read_mode(name), effort)


def heard(llr, name, effort="balanced"):
    return [packet.data for packet in packets(llr, name, effort)]
