"""A channel that is retuned, or shared with carriers or another downlink, loses no packet."""

import numpy as np
import pytest

import coherer as api
from coherer_bench.satellite.encoding import encode
from coherer_bench.satellite.modulation import Transmitter, white_noise
from coherer_dsp.satellite import CELL_SAMPLES
from coherer_dsp.satellite.burst_detector import READING
from coherer_dsp.satellite.mode_names import read_mode
from coherer_dsp.satellite.notch import remove_carriers
from tests.decoder.satellite.batches import beacon
from tests.dsp.satellite.test_demodulator import burst, frames_of


class Air:
    """Noise with a power of 1, to which downlinks and carriers are added."""

    def __init__(self, seconds, rate_hz=48e3):
        self.rng, self.rate_hz, self.sent = np.random.default_rng(0), rate_hz, []
        self.samples = white_noise(round(seconds * rate_hz), self.rng)
        self.time_s = np.arange(len(self.samples)) / rate_hz

    def send(self, name, snr_db, hz, start_s, end_s=0.0, drift_hz_per_s=0.0):
        """Add one packet, or as many as fit before `end_s` with no pause, and return its power."""
        mode, parts = read_mode(name), []
        while not parts or sum(map(len, [*parts, parts[-1]])) < (end_s - start_s) * mode.baud:
            self.sent.append(beacon(len(self.sent)))
            parts.append(encode(self.sent[-1], mode, 64 if parts else 300, self.rng))
        wave = Transmitter(hz).burst(np.concatenate(parts), mode, self.rate_hz)
        wave = wave * np.exp(1j * np.pi * drift_hz_per_s * self.time_s[: len(wave)] ** 2)
        power = 10 ** (snr_db / 10) * mode.baud / self.rate_hz
        self.samples[round(start_s * self.rate_hz) :][: len(wave)] += power**0.5 * wave
        return power

    def add_carrier(self, hz, power):
        self.samples += power**0.5 * np.exp(2j * np.pi * hz * self.time_s)

    def decode(self, *modes):
        """Return the packets in the order of `sent`, and the number of frames."""
        options = {"rate_hz": self.rate_hz, "settings": {"mode": list(modes)} if modes else {}}
        with api.decode(0.002 * self.samples, protocol="satellite", **options) as decoding:
            heard = sorted((m.data for m in decoding), key=self.sent.index)
        return heard, decoding.summary()["frames"]["produced"]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_continuous_downlink_loses_no_packet_when_its_channel_is_retuned(sign):
    air = Air(8, 192e3)
    air.send("fsk4800-ax25", 16, 50e3, 0.3, 1.5)
    air.send("fsk4800-ax25", 16, 50e3 + sign * 11.1e3, 1.5, 7.9, sign * 150)
    assert air.decode("fsk4800-ax25")[0] == air.sent


def test_a_continuous_downlink_loses_no_packet_when_it_drifts_out_of_the_centre_s_channel():
    air = Air(7, 96e3)
    air.send("fsk4800-ax25", 16, 11.5e3, 0.3, 6.9, 150)
    assert air.decode()[0] == air.sent


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize(
    "bursts",
    [
        [("fsk4800-ax25", 18, -5e3, 0.5), ("fsk4800-ax25", 18, 5e3, 0.5)],
        [("bpsk1200-ax25", 30, 1e3, 0.5), ("bpsk1200-ax25", 12, 4.5e3, 0.6)],
        [("fsk9600-ax25", 22, -8e3, 0.6), ("afsk1200-ax25", 20, 7e3, 0.5)],
        [("bpsk1200-ax25", 16, hz, 0.5 + hz / 1e5) for hz in (-6e3, 0, 6e3)],
        [("bpsk1200-ax25", 20, 6e3, 0.2, 4.9), ("fsk9600-ax25", 14, -6e3, 3)],
    ],
)
def test_bursts_at_one_time_in_one_channel_are_all_decoded(bursts, given):
    air = Air(5 if len(bursts[0]) > 4 else 2)
    for each in bursts:
        air.send(*each)
    assert air.decode(*{name for name, *_ in bursts if given})[0] == air.sent


@pytest.mark.parametrize(
    ("name", "transmitter"),
    [
        ("afsk1200-ax25", {"fm_deviation_hz": 3000}),
        ("afsk1200-ax25", {"fm_deviation_hz": 4000}),
        ("fsk1200-ax25", {"index": 6}),
        ("fsk4800-ax25", {"index": 2, "bandwidth_time": 2}),
        ("fsk2400-ax25", {"index": 0.5, "bandwidth_time": 2}),
    ],
)
@pytest.mark.parametrize("snr_db", [14, 40])
def test_one_transmitter_s_tones_and_side_lobes_make_one_frame(name, transmitter, snr_db):
    assert len(frames_of(burst(read_mode(name), 1500, snr_db, **transmitter))) == 1


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize("carriers_hz", [(-50, 660), (100, 480), (290, 410), (-150, 300, 700)])
def test_strong_carriers_inside_slow_bpsk_do_not_hide_it(carriers_hz, given):
    air = Air(4)
    for start_s in 0.7, 2.5:
        power = air.send("bpsk1200-ax25", 11, 300, start_s)
    for hz in carriers_hz:
        air.add_carrier(hz + 0.3, 30 * power)
    assert air.decode(*["bpsk1200-ax25"] * given)[0] == air.sent


def test_two_carriers_alone_give_no_frame():
    air = Air(7)
    for hz in 100.3, 560.7:
        air.add_carrier(hz, 5)
    assert air.decode("bpsk1200-ax25") == ([], 0)


@pytest.mark.parametrize(
    ("name", "snr_db", "carrier_share"),
    [
        ("fsk9600-ax25", 14, 0.5), ("fsk9600-ax25", 14, 30), ("bpsk1200-ax25", 11, 1),
        ("afsk1200-ax25", 17, 2), ("afsk1200-ax25", 16, 0), ("fsk1200-ax25", 14, 0),
    ],
)  # fmt: skip
def test_a_foreign_carrier_is_notched_from_a_downlink_that_never_pauses(
    name, snr_db, carrier_share
):
    air = Air(3)
    air.add_carrier(731.3, carrier_share * air.send(name, snr_db, 400, 0, 3))
    assert air.decode(name)[0] == air.sent


@pytest.mark.parametrize(("name", "snr_db"), [("fsk300-ax25", 10), ("fsk9600-ax25", 30)])
def test_a_transmitter_s_own_steady_lines_are_not_notched(name, snr_db):
    mode = read_mode(name)
    span = burst(mode, 3 * int(mode.baud), snr_db, 0, 0, index=1)[: 128 * CELL_SAMPLES]
    assert remove_carriers(span.astype("c8"), np.zeros(1, READING)[0]) == []
