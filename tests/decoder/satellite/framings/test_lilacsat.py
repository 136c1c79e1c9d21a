import numpy as np
import pytest

from coherer_bench.satellite.encoding import encode
from coherer_decoder.satellite.framings.deframing import deframe, recognise
from coherer_dsp.satellite.mode_names import read_mode
from tests.decoder.satellite.framings.test_deframing import noisy_llrs, symbols_of

MODE = read_mode("bpsk9600-lilacsat1")
DATA = np.random.default_rng(0).bytes(81)


def llrs(snr_db, seed=0, data=DATA, mode=MODE):
    rng = np.random.default_rng(seed)
    return noisy_llrs(encode(data, mode, 200, rng), snr_db, rng)


def read(llr):
    return [packet.data for packet in deframe(symbols_of(llr), MODE, "max")]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_frame_is_recognised_in_either_polarity(sign):
    [packet] = recognise(symbols_of(sign * llrs(5)), MODE.waveform, "balanced")
    assert (packet.data, packet.mode) == (DATA, MODE)


def test_a_weak_frame_is_right_or_is_left_out():
    found = [read(llrs(snr_db, seed)) for snr_db in (-2, -1, 0, 1, 2, 3) for seed in range(20)]
    assert all(each in ([], [DATA]) for each in found)
    assert found[-20:].count([DATA]) >= 18


def test_a_slip_or_noise_between_two_sync_words_gives_no_wrong_packet():
    llr = llrs(8)
    assert read(np.delete(llr, 1000)) == []
    assert read(np.append(llr[:1000], -llr[1000:])) in ([], [DATA])
    llr[300:2100] = np.random.default_rng(1).permutation(llr[300:2100])
    assert read(llr) == []
