"""Every strong AX.25 packet is heard, with or without its mode."""

import shutil
import subprocess

import numpy as np
import pytest

import coherer
from coherer_bench.satellite.encoding import hdlc
from coherer_bench.satellite.modulation import fm_audio, modulate, white_noise
from coherer_decoder.satellite.audio_bursts import find_bursts
from coherer_decoder.satellite.decoder import Decoder
from coherer_decoder.satellite.framings.deframing import deframe
from coherer_decoder.satellite.headers import ax25_header
from coherer_dsp.satellite.downlink import RATE_HZ
from coherer_dsp.satellite.mode_names import read_mode
from tests.decoder.satellite.ax25_sweep import HEADER, TEXT, Case, heard, record, text
from tests.decoder.satellite.batches import burst, framed
from tests.decoder.satellite.framings.test_deframing import noisy_llrs, symbols_of

AFSK, FSK, BPSK = "afsk1200-ax25", "fsk9600-ax25", "bpsk9600-ax25"
LONGEST = 2118
CASES = {
    "shortest afsk": Case(AFSK, text(15), lead_flags=1, tail_flags=1),
    "shortest fsk": Case(FSK, text(15), lead_flags=2, tail_flags=1),
    "shortest bpsk": Case(BPSK, text(15), lead_flags=8),
    "longest fsk": Case(FSK, text(LONGEST), start_s=1.7),
    "longest bpsk": Case(BPSK, text(LONGEST), start_s=1.7),
    "long run of ones": Case(AFSK, HEADER + b"\xff" * 700),
    "long run of zeros": Case("fsk1200-ax25-plain", HEADER + bytes(2048)),
    "no address": Case(FSK, TEXT, lead_flags=1, tail_flags=1),
    "twisted": Case(AFSK, twist=0.3),
    "shifted tones": Case(f"{AFSK}-tones1400+2400"),
    "high tones": Case("afsk2400-ax25-tones2400+4800"),
}


@pytest.mark.parametrize("audio", [True, False], ids=["audio", "iq"])
@pytest.mark.parametrize("name", CASES)
def test_a_strong_packet_is_heard_with_or_without_its_mode(name, audio, tmp_path):
    case = CASES[name]
    path = record(case, audio, tmp_path)
    assert heard(path, case.mode, "fast") == heard(path, None, "fast") == [case.data]


def test_other_tones_are_heard_in_the_usual_mode(tmp_path):
    case = Case(f"{AFSK}-tones1000+1700")
    assert heard(record(case, True, tmp_path), AFSK, "balanced") == [case.data]


@pytest.mark.skipif(not shutil.which("gen_packets"), reason="Dire Wolf is not installed")
@pytest.mark.parametrize("flags", ["-B 1200 -m 2100 -s 1300", "-B 9600"])
def test_dire_wolfs_own_short_and_long_packets_are_heard(flags, tmp_path):
    texts = [b"x", b"y" * 380, b"z" * 30]
    (tmp_path / "sent").write_bytes(b"\n".join(b"N0CALL>CQ:" + each for each in texts))
    command = ["gen_packets", *flags.split(), "-o", tmp_path / "dw.wav", tmp_path / "sent"]
    subprocess.run(command, check=True, capture_output=True)
    with coherer.decode(tmp_path / "dw.wav", protocol="satellite", effort="fast") as messages:
        assert [message.data[16:].strip() for message in messages] == texts


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (0, 2, 1)])
def test_a_long_packet_is_joined_once_from_frames_in_any_order(order):
    mode, data = read_mode(FSK), text(LONGEST)
    batch = framed(burst(data, mode), [mode], cuts=(30_000, 60_000), lead=18_000)
    batch.frames[:] = batch.frames[list(order)]
    [message] = Decoder(batch.signal, "max").decode(batch).messages
    assert message["payload"] == data
    assert message["clock"] / 12e6 == pytest.approx(3000 / RATE_HZ + 248 / 9600, abs=1e-3)


def test_a_packet_with_no_address_needs_evidence_from_the_signal():
    mode, rng = read_mode("fsk9600-ax25-plain"), np.random.default_rng(1)
    bits = np.pad(hdlc([TEXT], 1, 1), (1, 0))
    idle = np.arange(300) % 2
    inside_data = np.concatenate([rng.integers(2, size=300), bits, rng.integers(2, size=300)])
    for llr, expected in (
        (noisy_llrs(np.concatenate([idle, bits, idle]), 12, rng), [TEXT]),
        (np.pad(20.0 * bits - 10, 300), [TEXT]),
        (np.pad(bits - 0.5, 300), []),  # Noise has such LLRs.
        (noisy_llrs(inside_data, 12, rng), []),  # Another framing's data passes the CRC by chance.
    ):
        assert [p.data for p in deframe(symbols_of(llr), mode, "max")] == expected


@pytest.mark.parametrize("de_emphasis_s", [0, 530e-6])
def test_a_burst_is_found_in_an_fm_receivers_noise_and_nowhere_else(de_emphasis_s):
    rng = np.random.default_rng(0)
    samples = 0.1 * white_noise(200_000, rng)
    samples[90_000:100_000] += modulate(rng.integers(2, size=250), read_mode(AFSK), rng)
    [found] = find_bursts(fm_audio(samples, de_emphasis_s=de_emphasis_s))
    assert (found.start, found.stop) == pytest.approx((90_000, 100_000), abs=1000)


def test_a_repeater_that_passed_a_packet_on_is_named():
    repeater = bytes(2 * letter for letter in b"N0SAT ")
    asked, repeated = (
        ax25_header(HEADER[:13] + b"\xe0" + repeater + ssid + b"\x03\xf0")
        for ssid in (b"\x61", b"\xe1")
    )
    assert repeated == asked | {"repeated_by": ["N0SAT"]} != asked
