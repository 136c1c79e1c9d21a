import numpy as np
import pytest

from coherer_bench.satellite import mobitex, snet
from coherer_decoder.satellite.framings.deframing import deframe, recognise
from coherer_dsp.satellite.mode_names import mode_name, read_mode
from coherer_node import api
from coherer_node.satellite.satyaml import read_satellite
from tests.decoder.satellite.framings.simulating import START, heard, packets, received
from tests.decoder.satellite.framings.test_deframing import noisy_llrs, symbols_of
from tests.support.running import shared

USP, MOBITEX, NX = "fsk9600-usp", "fsk4800-mobitex", "fsk4800-mobitex-nx"
BEESAT_9 = "fsk4800-beesat-9"
SNET, SALSAT = "afsk1200-snet", "afsk1200-salsat"
# Each mode, with the symbols from its sync word to the end of its header.
HEADERS = {
    USP: 128, MOBITEX: 40, NX: 104, "fsk4800-beesat-1": 40, BEESAT_9: 104, SNET: 242, SALSAT: 242,
}  # fmt: skip


@pytest.mark.parametrize("polarity", [1, -1])
@pytest.mark.parametrize("name", HEADERS)
def test_a_packet_is_recognised_and_read_with_its_count_of_corrections(name, polarity):
    data, llr = received(name)
    llr *= polarity
    [found] = recognise(symbols_of(llr), read_mode(name).waveform, "fast")
    assert (found.data, mode_name(found.mode), found.corrected_bits) == (data, name, 0)
    llr[START + np.array([3, 20, 45, 300])] *= -1
    assert [p[::3] for p in packets(llr, name, "fast")] == [(data, 4)]


@pytest.mark.parametrize("name", HEADERS)
def test_noise_silence_and_idle_fill_give_no_packet_even_after_a_true_header(name):
    rng = np.random.default_rng(0)
    odd = np.resize([np.nan, np.inf, -np.inf, 3e38, 1], 8000)
    steady = [np.zeros(8000), np.full(8000, 9), np.resize([9, -9], 8000), odd, [], [1]]
    noises = [rng.normal(0, size, 8000) for size in (0.5, 3, 8, 50) for _ in range(3)]
    header = received(name)[1][: START + HEADERS[name]]
    for llr in (*steady, *noises):
        assert heard(np.append(header, llr), name, "max") == []
    assert heard(rng.normal(0, 8, 300_000), name, "max") == []


@pytest.mark.parametrize(
    ("name", "snr_db"), [(USP, -0.2), (MOBITEX, 3), (NX, 3), (SNET, 2.5), (SALSAT, 0.5)]
)
def test_most_weak_packets_are_heard_and_no_whole_one_is_wrong(name, snr_db):
    """Hard decisions have 2% to 8% of errors at these ratios."""
    right = 0
    for seed in range(20):
        data, llr = received(name, seed, snr_db)
        whole = [packet.data for packet in packets(llr, name) if packet.is_whole]
        assert whole in ([], [data])
        right += len(whole)
    assert right > 10


@pytest.mark.parametrize("length", [1, 44, 45, 219])
def test_a_usp_packet_is_cut_to_its_length_in_either_size_of_frame(length):
    data, llr = received(USP, data=bytes(range(length)))
    assert heard(llr, USP) == [data]


def test_a_lost_symbol_in_a_usp_frame_is_repaired():
    data, llr = received(USP)
    assert heard(np.delete(llr, START + 2000), USP, "max") == [data]


def test_mobitex_blocks_that_fail_are_marked_and_the_others_are_right():
    data, llr = received(BEESAT_9)
    for block in (0, 9):
        llr[START + 104 + 240 * block :][:240] = np.random.default_rng(block).normal(0, 8, 240)
    [packet] = packets(llr, BEESAT_9)
    assert packet.data[-6:] == bytes.fromhex("aa01020000bb")
    assert (packet.is_whole, packet.corrected_bits) == (False, 480)
    for good in (slice(10), slice(28, 172), slice(190, -6)):
        assert packet.data[good] == data[good]


@pytest.mark.parametrize("asked", [NX, BEESAT_9])
@pytest.mark.parametrize("sent", [NX, BEESAT_9])
def test_a_frame_is_read_in_its_own_framing_whichever_was_heard_before(sent, asked):
    data, llr = received(sent)
    llr = np.append(llr, np.random.default_rng(0).normal(0, 3, 8000))
    assert [(p.data, mode_name(p.mode)) for p in packets(llr, asked)] == [(data, sent)]


def test_the_start_of_beesat_9s_frame_is_no_packet():
    _, llr = received(BEESAT_9)
    assert recognise(symbols_of(llr[:6000]), read_mode(NX).waveform, "max") == []


def test_beesat_9_is_named_by_its_callsign_if_its_header_counts_every_block():
    data = b"\x3f\x02DP0BEM\x4d\xf7" + bytes(range(192)) * 3 + mobitex.TRAILER
    [found] = recognise(symbols_of(received(NX, data=data)[1]), read_mode(NX).waveform, "fast")
    assert (found.data, mode_name(found.mode)) == (data, BEESAT_9)


def test_the_search_under_a_mobitex_blocks_crc_finds_a_word_that_is_not_the_likeliest():
    data, llr = received(NX)
    # Byte 1 has a codeword of weight 3. These are its bits, in the block's sixth word.
    llr[START + 104 + 5 + 20 * np.array([7, 9, 11])] *= -0.01
    assert [p[::3] for p in packets(llr, NX)] == [(data, 3)]


def test_doubtful_mobitex_control_bytes_give_no_packet():
    _, llr = received(NX)
    llr[START + 16 + np.array([15, 21, 23])] *= -0.01
    assert heard(llr, NX) == []


def test_a_pair_of_errors_that_the_detector_reports_as_one_event_casts_doubt_on_the_control():
    """Flipping these three symbols gives other control bytes, and the first two go together."""
    data, llr = received(NX)
    places = START + 16 + np.array([21, 22, 14])
    llr[places] = np.sign(llr[places]) * 2
    symbols = symbols_of(llr)
    assert [p.data for p in deframe(symbols, read_mode(NX), "max")] == [data]
    symbols.error_masks[places[1]] = 0b11
    assert deframe(symbols, read_mode(NX), "max") == []


def test_a_repair_of_the_control_bytes_that_would_cut_the_frame_short_gives_no_packet():
    data, llr = received(NX)
    assert data[0] & 2
    # With two of this codeword's three bits wrong, the nearest control byte counts 2 blocks fewer.
    llr[START + 16 + np.array([17, 18])] *= -1
    assert heard(llr, NX) == []


def test_overstated_llrs_give_no_wrong_header():
    """Taken at their word, these LLRs give several wrong headers."""
    right = 0
    for seed in range(80):
        data, llr = received(MOBITEX, seed, 0.7)
        headers = [packet[:2] for packet in heard(7 * llr, MOBITEX)]
        assert headers in ([], [data[:2]])
        right += len(headers)
    assert right > 5


def test_a_damaged_callsign_is_restored():
    data, llr = received(NX)
    llr[START + 40 + np.array([1, 12, 22, 39, 50])] *= -0.05
    assert heard(llr, NX) == [data]


def test_a_frame_with_a_callsign_is_read_after_mobitexs_own_sync_word_too():
    data, _ = received(NX)
    bits = mobitex.frame(b"\x57\x65", data[:10], data[10:-6])
    assert heard(noisy_llrs(bits, 12, np.random.default_rng(0)), MOBITEX) == [data]


@pytest.mark.parametrize("code", range(4))
@pytest.mark.parametrize("name", [SNET, SALSAT])
def test_an_snet_body_is_read_in_the_code_that_its_header_names(name, code):
    rng = np.random.default_rng(code)
    data = rng.bytes(45)
    assert heard(noisy_llrs(snet.frame(data, name == SNET, code), 12, rng), name) == [data]


def test_a_doubtful_snet_body_gives_no_packet_though_its_crc_would_pass():
    rng = np.random.default_rng(0)
    data = rng.bytes(45)
    bits, wrong = snet.frame(data, True, 0), snet.frame(data[:-1] + b"x", True, 0)
    assert (bits[:242] == wrong[:242]).all()
    assert (
        heard(noisy_llrs(wrong, 12, rng) * np.pad(np.where(bits == wrong, 1, 0.01), 100), SNET)
        == []
    )


# Each recording's mode, its packets' lengths, and the bytes that they start with.
RECORDINGS = {
    "orbicraft-z": (USP, [90, 27, 27], b"\xa4\x64\x82\x9c"),
    "amgu_1": (MOBITEX, [116], b"\x48\x06\x6c\xa3"),
    "dstar_one": (MOBITEX, [116] * 3, b"\x71\x06\x6c\xa3"),
    "technosat": (NX, [574, 538], (b"\x3e\x0eDP0TBA", b"\x3c\x0eDP0TBA")),
}


@pytest.mark.parametrize("given", [True, False], ids=["mode given", "mode found"])
@pytest.mark.parametrize("recording", RECORDINGS)
def test_a_real_recording_gives_all_its_packets_whole(recording, given):
    name, lengths, start = RECORDINGS[recording]
    path = shared(f"recordings/satellites_more/{recording}.wav")
    settings = {"mode": [name]} if given else {}
    messages = list(api.decode(path, protocol="satellite", settings=settings))
    assert [(len(m.data), m.fields["mode"]) for m in messages] == [(n, name) for n in lengths]
    assert all(m.data.startswith(start) for m in messages)
    if name == USP:
        peers = path.with_suffix(".wav.peers.txt").read_text().split()
        assert {m.data.hex() for m in messages} == set(peers)
    else:
        assert all(m.data.endswith(mobitex.TRAILER) for m in messages)


def test_snets_own_tones_overrule_those_in_satyaml(tmp_path):
    keys = "modulation: AFSK, baudrate: 1200, af_carrier: 1500, deviation: -600, framing: S-NET"
    (path := tmp_path / "a.yml").write_text(f"name: A\ntransmitters: {{link: {{{keys}}}}}")
    [transmitter] = read_satellite(path).transmitters
    assert transmitter.mode == read_mode(SNET) == read_mode(f"{SNET}-tones1200+1800")
