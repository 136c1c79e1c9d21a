import zlib

import numpy as np
import pytest
from msgspec.structs import astuple, replace

import coherer
from coherer_bench.satellite import encoding
from coherer_bench.satellite.simple import crc_of
from coherer_decoder.coding.crc import Checker
from coherer_decoder.satellite.framings import crc_search, sync_words
from coherer_decoder.satellite.framings.deframing import deframe, load_deframer, recognise
from coherer_dsp.satellite.framings import BUILT_IN
from coherer_dsp.satellite.layouts import CRCS, Crc, Layout
from coherer_dsp.satellite.mode_names import mode_name, read_mode
from tests.decoder.satellite.framings.test_deframing import noisy_llrs, symbols_of
from tests.support.running import shared

DESCRIBED = (
    Layout("a", "1234", "byte", CRCS["kermit"], "g3ruh", precoding="nrzi", lsb_first=True),
    Layout("b", "7a0e5b", 40, CRCS["crc32"], "pn9", lsb_first=True, crc_order="big"),
    Layout("c", "a1b2c3d4", "byte", None, "ccsds", code="reed-solomon", header=2),
    Layout("d", "c0ffee11", "byte", Crc(24, 0x864CFB), "pn9-serial", length_offset=-3, crc_skip=1),
    Layout("e", "930b51de", 64, CRCS["cc11xx"], "pn9"),  # It is the same as GEOSCAN.
    Layout("f", "faf320", 30, CRCS["x25"], "ccsds", precoding="differential", code="reed-solomon"),
)
SIMPLE = [
    *(framing.name for framing in BUILT_IN if "simple:" in framing.encoder),
    "geoscan-size74", "foresail", *(layout.name for layout in DESCRIBED),
]  # fmt: skip
WAVEFORM = read_mode("fsk9600-ax25")


def sent(framing, seed=0):
    mode, rng = read_mode(f"fsk9600-{framing}", DESCRIBED), np.random.default_rng(seed)
    data = encoding.encoder_of(mode).example(mode, rng)
    return mode, data, encoding.encode(data, mode, 128, rng), rng


@pytest.mark.parametrize(
    ("name", "check"),
    {
        "cc11xx": 0xAEE7, "sx126x": 0x1A33, "ccitt-false": 0x29B1, "xmodem": 0x31C3, "x25": 0x906E,
        "kermit": 0x2189, "arc": 0xBB3D, "modbus": 0x4B37, "crc32": zlib.crc32(b"123456789"),
        "crc32c": 0xE3069283,
    }.items(),
)  # fmt: skip
def test_a_crc_has_its_catalogue_s_check_value(name, check):
    crc = CRCS[name]
    assert Checker(*astuple(crc)).compute(b"123456789") == crc_of(b"123456789", crc) == check


@pytest.mark.parametrize("width", [16, 32, 64])
def test_sync_words_are_scored_as_the_formula_says(width):
    rng = np.random.default_rng(width)
    llr, pattern = rng.normal(0, 3, 4000), rng.integers(2, size=width)
    llr[500:][:width] -= 5 * (2 * pattern - 1)
    windows = np.lib.stride_tricks.sliding_window_view(llr, width)
    scores = np.sign(windows) * abs(windows) ** 0.5 @ (2 * pattern - 1) / abs(windows).sum(1) ** 0.5
    syncs = sync_words.find(llr, pattern, 2.5)
    assert (syncs[0][:2], len(syncs) > 3) == ((500, -1), True)
    assert [s.sign * s.score for s in syncs] == pytest.approx(scores[[s[0] for s in syncs]], 1e-4)


@pytest.mark.parametrize("framing", SIMPLE)
def test_a_packet_comes_out_in_either_polarity_with_its_count_of_corrections(framing):
    for seed, polarity in enumerate([1, -1]):
        mode, data, bits, rng = sent(framing, seed)
        llr = polarity * noisy_llrs(bits, 12, rng)
        assert [p[::3] for p in deframe(symbols_of(llr), mode, "fast")] == [(data, 0)]
        llr[[295, len(llr) - 180]] *= -0.02
        assert [p[::3] for p in deframe(symbols_of(llr), mode, "fast")] == [(data, 2)]


@pytest.mark.parametrize("framing", SIMPLE)
def test_a_framing_is_recognised_with_no_mode(framing):
    mode, data, bits, rng = sent(framing)
    described = DESCRIBED if mode.described else ()
    mode = replace(mode, modulation=mode.declaration.modulations[0])
    [packet] = recognise(symbols_of(noisy_llrs(bits, 12, rng)), mode.waveform, "max", described)
    assert (packet.data, packet.mode) == (data, mode)


@pytest.mark.parametrize("size", [3, 20, 200, 1024])
def test_geoscan_takes_any_frame_size(size):
    mode, data, bits, rng = sent(f"geoscan-size{size}")
    [packet] = deframe(symbols_of(noisy_llrs(bits, 12, rng)), mode, "fast")
    assert (packet.data, len(data)) == (data, size - 2)


@pytest.mark.parametrize(("baud", "framing"), [(2400, "light1"), (9600, "geoscan")])
def test_a_packet_that_fits_two_framings_goes_to_the_one_with_its_baud_rate(baud, framing):
    rng = np.random.default_rng(0)
    bits = encoding.encode(rng.bytes(63), read_mode("fsk2400-light1"), 64, rng)
    [packet] = recognise(symbols_of(noisy_llrs(bits, 12, rng)), replace(WAVEFORM, baud=baud), "max")
    assert mode_name(packet.mode) == f"fsk{baud}-{framing}"


def test_an_error_in_the_length_byte_is_corrected():
    mode, data, bits, rng = sent("light1")
    for place in range(260, 268):
        llr = noisy_llrs(np.pad(bits, (0, 1100)), 12, rng)
        llr[place] *= -0.02
        assert [p[::3] for p in deframe(symbols_of(llr), mode, "max")] == [(data, 1)]


def test_an_error_event_of_several_symbols_is_undone_as_one():
    mode, data, bits, rng = sent("geoscan")
    llr = noisy_llrs(bits, 12, rng)
    llr[[400, 401, 403]] *= -1
    symbols = symbols_of(llr)
    symbols.error_costs[403], symbols.error_masks[403] = 1, 0b1101
    assert [p[::3] for p in deframe(symbols, mode, "max")] == [(data, 3)]


@pytest.mark.parametrize("framing", ["diy1", "a", "c", "hades-r", "geoscan"])
def test_noise_silence_a_preamble_and_a_cut_burst_give_no_packet(framing):
    mode, _, bits, rng = sent(framing)
    burst = noisy_llrs(bits, 12, rng)
    cuts = [np.append(burst[:end], fill) for end in range(240, 290, 4) for fill in ([], [0] * 3000)]
    for llr in (rng.normal(0, 8, 100_000), np.full(5000, 9), np.resize([9, -9], 5000), [], *cuts):
        assert deframe(symbols_of(llr), mode, "max") == []


def test_the_list_search_gains_packets_within_its_bound_on_false_ones(monkeypatch):
    search, tries, right, clean = crc_search.search, [], 0, 0

    def counted(*arguments):
        flipped, tried = search(*arguments)
        tries.append(tried - (flipped is not None))
        return flipped, tried

    monkeypatch.setattr(crc_search, "search", counted)
    for seed, snr_db in enumerate(np.linspace(3, 8, 120)):
        mode, data, bits, rng = sent("geoscan", seed)
        packets = deframe(symbols_of(noisy_llrs(bits, snr_db, rng)), mode, "max")
        assert [p.data for p in packets] in ([], [data])
        right, clean = right + len(packets), clean + sum(not p.corrected_bits for p in packets)
    chance = crc_search.false_pass_chance(16)
    assert right > 1.3 * clean
    assert max(tries) * chance <= load_deframer(mode.declaration.deframer).false_packet_chance
    assert 0 < sum(tries) * chance < right / 1000


@pytest.mark.parametrize("modes", [[], ["fsk9600-geoscan"]])
def test_a_real_geoscan_recording_gives_what_the_peers_get(modes):
    path = shared("recordings/satellites_more/geoscan.wav")
    messages = coherer.decode(path, protocol="satellite", settings={"mode": modes})
    assert [m.data.hex() for m in messages] == path.with_suffix(
        ".wav.peers.txt"
    ).read_text().split()
