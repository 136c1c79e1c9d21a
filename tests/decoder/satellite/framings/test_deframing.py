import numpy as np
import pytest

from coherer_bench.satellite import encoding
from coherer_decoder.satellite.framings import ax25, list_search
from coherer_decoder.satellite.framings.deframing import bounded, deframe, recognise
from coherer_decoder.satellite.symbols import Symbols
from coherer_dsp.satellite.mode_names import mode_name, read_mode
from tests.decoder.satellite.batches import beacon

FRAMINGS = [
    "ax25-plain", "ax25", "ax100", "ax100-unrandomised", "ax100-rs", "u482c",
    "ccsds-rs-size60", "ccsds-rs-size446-depth2-dual-differential", "ccsds-size60",
    "ccsds-size60-dsn", "ccsds-size60-uninverted", "ccsds-size60-dsn-uninverted",
    "ccsds-size1115-depth5-dual", "ccsds-size114-differential",
]  # fmt: skip


def symbols_of(llr):
    llr = np.asarray(llr, np.float32)
    return Symbols(llr, abs(llr), np.ones(len(llr), np.uint32), np.arange(len(llr)) * 1.0, None)


def noisy_llrs(bits, snr_db, rng):
    snr = 10 ** (snr_db / 10)
    return 4 * snr * rng.normal(np.pad(2.0 * bits - 1, 100), (2 * snr) ** -0.5)


def encoded_packet(framing, seed=0):
    mode, rng = read_mode(f"fsk9600-{framing}"), np.random.default_rng(seed)
    data = beacon(seed, mode.frame_size if "ccsds" in framing else 60)
    return mode, data, encoding.encode(data, mode, 128, rng), rng


@pytest.mark.parametrize("polarity", [1, -1])
@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_packet_comes_out_in_either_polarity_with_its_count_of_corrections(framing, polarity):
    mode, data, bits, rng = encoded_packet(framing)
    llr = polarity * noisy_llrs(bits, 12, rng)
    assert [p[::3] for p in deframe(symbols_of(llr), mode, "fast")] == [(data, 0)]
    llr[[400, 500]] *= -0.02
    assert [p[::3] for p in deframe(symbols_of(llr), mode, "fast")] == [(data, 2)]


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_framing_is_recognised_with_its_options(framing):
    mode, data, bits, rng = encoded_packet(framing)
    [packet] = recognise(symbols_of(noisy_llrs(bits, 12, rng)), read_mode("fsk9600-ax25"), "max")
    assert (packet.data, mode_name(packet.mode)) == (data, mode_name(mode))


@pytest.mark.parametrize("flags", range(0, 0x800, 0x100))
def test_a_u482c_frame_is_read_as_its_flags_say(flags):
    data = beacon()
    bits = np.unpackbits(np.frombuffer(b"\xaa" * 8 + encoding.u482c(data, flags), np.uint8))
    llr = noisy_llrs(bits, 14, np.random.default_rng(0))
    assert [p.data for p in deframe(symbols_of(llr), read_mode("afsk4800-u482c"), "max")] == [data]


@pytest.mark.parametrize("framing", ["ax100", "ax100-rs", "ccsds-rs-size60"])
def test_a_lost_symbol_is_repaired(framing):
    mode, data, bits, rng = encoded_packet(framing)
    llr = noisy_llrs(np.delete(bits, 520), 12, rng)
    assert [p.data for p in deframe(symbols_of(llr), mode, "max")] == [data]


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_burst_that_stops_after_its_header_gives_no_packet(framing):
    mode, _, bits, rng = encoded_packet(framing)
    llr = noisy_llrs(bits, 12, rng)
    llr[320:] = 0
    assert deframe(symbols_of(llr), mode, "max") == []


def test_frames_with_one_flag_between_them_all_come_out():
    frames, rng = [beacon(n) for n in range(5)], np.random.default_rng(0)
    llr = noisy_llrs(encoding.g3ruh(encoding.hdlc(frames, 8, 2), rng), 12, rng)
    assert [p.data for p in deframe(symbols_of(llr), read_mode("fsk9600-ax25"), "max")] == frames


@pytest.mark.parametrize("framing", ["ax25", "ax100", "ax100-rs", "u482c", "ccsds-rs", "ccsds"])
def test_noise_silence_a_preamble_and_damaged_numbers_give_no_packet(framing):
    noise = np.random.default_rng(0).normal(0, 8, 100_000)
    odd = np.resize([np.nan, np.inf, -np.inf, 3e38, 1], 5000)
    for llr in (noise, np.zeros(5000), np.full(5000, 9), np.resize([9, -9], 5000), odd, [], [1]):
        assert deframe(symbols_of(llr), read_mode(f"fsk9600-{framing}"), "max") == []


def test_the_list_search_gains_frames_at_a_risk_of_under_one_in_a_thousand():
    """The risk counts each candidate that would have been accepted, had it passed the CRC."""
    right = clean = risk = 0
    for seed, snr_db in enumerate(np.linspace(3, 9, 120)):
        mode, data, bits, rng = encoded_packet("ax25", seed)
        symbols = bounded(symbols_of(noisy_llrs(bits, snr_db, rng)))
        packets, chance = ax25.deframe_with_risk(symbols, mode, "max")
        assert [p.data for p in packets] in ([], [data])
        right, risk = right + len(packets), risk + chance
        clean += sum(not p.corrected_bits for p in packets)
    assert right > 1.3 * clean
    assert 0 < risk < right / 1000


def test_the_cheapest_sets_are_those_of_an_exhaustive_list():
    costs = np.sort(np.random.default_rng(0).exponential(2, 10))
    totals = (np.arange(1024)[:, None] >> np.arange(10) & 1) @ costs
    sets, found = list_search.cheapest_sets(costs, 9.0, 50)
    assert sets.tolist() == np.argsort(totals)[:50].tolist()
    assert found == pytest.approx(np.sort(totals)[:50])
