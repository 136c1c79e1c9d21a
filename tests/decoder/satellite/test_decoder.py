import dataclasses
import logging
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from coherer_bench.satellite.encoding import encode
from coherer_core.records.targets import target_key
from coherer_decoder.messages import CLOCK_HZ
from coherer_decoder.satellite import receiver
from coherer_decoder.satellite.decoder import Decoder
from coherer_decoder.satellite.symbols import Packet, Quality, Reception
from coherer_dsp.satellite.downlink import MAX_SPAN_SAMPLES, RATE_HZ, TAIL_SAMPLES, Mode
from tests.decoder.satellite.batches import LEAD_BITS, START_NS, beacon, burst, framed, one_each

FSK, BPSK = Mode("fsk", 9600, "ax25-g3ruh"), Mode("bpsk", 9600, "ax25-g3ruh")


def decode(batch, *threads):
    return Decoder(batch.signal, "balanced", *threads).decode(batch).messages


def test_a_message_has_its_packets_own_time_and_quality():
    samples = np.pad(burst(beacon(), FSK, snr_db=16, offset_hz=300), (20_000, 0))
    (message,) = decode(framed(samples, [FSK], cuts=[25_000], lead=9000))
    start_s = 23_000 / RATE_HZ + (LEAD_BITS - 8) / FSK.baud
    assert (message["captured_ns"] - START_NS) / 1e9 == pytest.approx(start_s, abs=3e-4)
    assert message["clock"] / CLOCK_HZ == pytest.approx(start_s, abs=3e-4)
    assert message["offset_hz"] == pytest.approx(300, abs=100)
    assert message["snr_db"] == pytest.approx(16, abs=4)
    assert (message["payload"], message["length"], message["frame"]) == (beacon(), 60, 1)
    assert (message["name"], message["target"]) == ("SAT-1", target_key("SAT-1"))
    assert (message["mode"], message["frequency_hz"]) == (FSK, 436.5e6)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_packet_at_a_cut_comes_once_though_its_frames_disagree_on_its_end(monkeypatch, order):
    ends = []

    def receive(span, modes, effort):
        packet = Packet(beacon(), 0, 1, 0, FSK)
        return [Reception(packet, 0.0, ends.pop(), Quality(math.nan, math.nan))]

    monkeypatch.setattr(receiver, "receive", receive)
    batch = framed(np.zeros(20_000, np.complex64), [FSK], cuts=[10_000], lead=10_000)
    for end in range(9880, 10_120, 3):
        for disagreement in (-30, 0, 30):
            decoder, count = Decoder(batch.signal, "fast"), 0
            for frame in order:
                ends.append(end + frame * disagreement)
                count += len(decoder.decode(batch.select([frame])).messages)
            assert count == 1


def test_a_beacon_that_repeats_its_bytes_comes_each_time():
    one = burst(beacon(), FSK)
    end = 3000 + 5 * (len(encode(beacon(), FSK, LEAD_BITS, np.random.default_rng(0))) - 48)
    cuts = end + len(one) * np.arange(3)
    messages = decode(framed(np.tile(one, 3), [FSK], cuts, lead=2 * len(one)))
    assert messages["payload"].tolist() == [beacon()] * 3
    assert np.diff(messages["clock"]) * RATE_HZ / CLOCK_HZ == pytest.approx([len(one)] * 2, abs=5)


@pytest.mark.parametrize(
    "text", [b"", b"{", b"[" * 9000, b'{"name":"\xff"}', b'{"name":"a","modes":[{"baud":1e999}]}']
)
def test_a_frame_whose_downlink_is_damaged_gives_nothing(text):
    batch = framed(burst(beacon(), FSK), [FSK])
    batch.frames["soft_count"] = len(text)
    assert len(decode(dataclasses.replace(batch, soft=np.frombuffer(text, np.int8)))) == 0


def test_a_frame_that_is_too_long_or_owns_nothing_is_not_read():
    samples = burst(beacon(), FSK)
    assert (
        len(
            decode(
                framed(
                    np.pad(samples, (0, MAX_SPAN_SAMPLES - TAIL_SAMPLES + 1 - len(samples))), [FSK]
                )
            )
        )
        == 0
    )
    batch = framed(samples, [FSK])
    batch.frames["span_lead"] = 2**32 - 1
    assert len(decode(batch)) == 0


def test_a_frame_with_extreme_header_values_still_gives_its_message():
    batch = framed(burst(beacon(), FSK), [FSK])
    batch.frames["sample"] = batch.frames["captured_ns"] = 2**63 - 1
    batch.frames["offset_hz"] = math.nan
    assert decode(batch)["payload"].tolist() == [beacon()]


def test_each_mode_found_is_logged_once_with_its_flag(caplog):
    bursts = [burst(beacon(n), mode, seed=n) for n, mode in enumerate([FSK, BPSK, FSK, BPSK])]
    with caplog.at_level(logging.INFO, "coherer_decoder"):
        messages = decode(one_each(bursts))
    assert messages["mode"].tolist() == [FSK, BPSK, FSK, BPSK]
    assert caplog.messages == [
        f"found {name.upper()} at 9,600 baud with AX.25 G3RUH framing from SAT-1: "
        f"next time you can give --mode {name}9600-ax25"
        for name in ("fsk", "bpsk")
    ]


def test_a_found_mode_serves_the_later_frames_of_its_channel_whatever_the_threads(monkeypatch):
    def search(span, known, effort):
        """Only a strong frame shows its mode."""
        strong = np.abs(span.samples[:9000]).max() > 0.1
        return receiver.receive(span, [FSK] if strong else known, effort)

    monkeypatch.setattr("coherer_decoder.satellite.decoder.search", search)
    levels = [0.01, 1, 0.01, 0.01, 0.01]
    batch = one_each([level * burst(beacon(n), FSK, seed=n) for n, level in enumerate(levels)])
    batch.frames["channel"][3] = 1
    with ThreadPoolExecutor(2) as executor:
        for threads in ((), (executor, 3)):
            assert decode(batch, *threads)["frame"].tolist() == [1, 2, 4]


def test_a_stored_downlink_names_the_satellite_that_sends_each_mode():
    modes = ",".join(
        f'{{"modulation":"{name}","baud":9600,"framing":"ax25-g3ruh"}}' for name in ("bpsk", "fsk")
    )
    text = f'{{"name":"A or B","modes":[{modes}],"senders":["A","B"]}}'.encode()
    batch = framed(burst(beacon(), FSK))
    batch.frames["soft_count"] = len(text)
    stored = dataclasses.replace(batch, soft=np.frombuffer(text, np.int8))
    assert decode(stored)["name"].tolist() == ["B"]
