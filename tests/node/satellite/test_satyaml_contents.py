"""SatYAML's `transports` and `data`."""

import numpy as np
import pytest

import coherer
from coherer_bench.satellite.encoding import encode
from coherer_bench.satellite.modulation import modulate, white_noise
from coherer_dsp.satellite.contents import Contents, CspLayout, Transport
from coherer_dsp.satellite.mode_names import read_mode
from coherer_node.config import loading
from coherer_node.config.plan import plan_stream
from coherer_node.satellite.satyaml import read_satellite
from tests.decoder.satellite.test_transports import SIZE, pieces
from tests.support.running import shared
from tests.support.satyaml import satyaml

DATA = {"Telemetry": {"telemetry": "csp"}, "Other": "unknown"}


def own(file):
    return {"satellite": [str(file)]}


def with_transport(folder, transport, **transmitter):
    own = {"transports": ["T"], **transmitter}
    return satyaml(folder, "A", own, data=DATA, transports={"T": transport})


def test_a_transport_has_its_channels_and_its_data(tmp_path):
    transport = {"protocol": "TM short KISS", "virtual_channels": [0, 2], "data": ["Telemetry"]}
    (found,) = read_satellite(with_transport(tmp_path, transport, data=["Other"])).transmitters
    assert found.contents == Contents((Transport(5, False, (0, 2), CspLayout()),), True, None)


@pytest.mark.parametrize(
    ("transport", "cause"),
    [
        ({"protocol": "SLIP"}, "the transport 'SLIP'"),
        ({"protocol": "TM KISS", "virtual_channels": [8]}, "from 0 to 7"),
        ({"protocol": "TM KISS", "virtual_channels": [[0]]}, "from 0 to 7"),
        ("KISS", "has no 'T'"),
    ],
)
def test_an_unusable_transport_leaves_frames_whole_and_says_why(tmp_path, caplog, transport, cause):
    (found,) = read_satellite(with_transport(tmp_path, transport)).transmitters
    assert found.contents == Contents()
    assert cause in caplog.text


def test_ks_1q_s_frames_give_two_csp_packets_each(tmp_path):
    transport = {"protocol": "KISS KS-1Q", "data": ["Telemetry"]}
    file = with_transport(tmp_path, transport, baudrate=20_000, framing="CCSDS Concatenated")
    sound = shared("recordings/satellites/ks_1q.wav")
    frames = map(bytes.fromhex, sound.with_suffix(".wav.peers.txt").read_text().split())
    sent = [packet for frame in frames for packet in frame[3:].split(b"\xc0") if packet]
    heard = list(coherer.decode(sound, protocol="satellite", settings=own(file), effort="max"))
    assert sorted(message.data for message in heard) == sorted(sent)
    assert [message.fields["csp"]["source"] for message in heard] == [2, 1] * 4


def test_packets_span_frames_on_the_air_but_not_a_frame_that_fades(tmp_path):
    rng, mode = np.random.default_rng(1), read_mode(f"fsk9600-ccsds-rs-size{SIZE}-dual")
    sent = [bytes([n]) * 70 for n in range(1, 5)]
    bursts = [modulate(encode(data, mode, 100, rng), mode, rng) for data in pieces(sent)]
    bursts[2] *= 0
    air = np.pad(np.concatenate(bursts), 24_000)
    (air + 0.05 * white_noise(len(air), rng)).astype("c8").tofile(path := tmp_path / "pass.cf32")
    framing = {"framing": "CCSDS Reed-Solomon", "frame size": SIZE}
    file = with_transport(tmp_path, {"protocol": "KISS no control byte"}, **framing)
    heard = coherer.decode(path, protocol="satellite", settings=own(file), rate_hz=48_000)
    assert [message.data for message in heard] == [sent[0], *sent[2:]]


def test_a_decoder_on_another_machine_knows_the_transports(tmp_path):
    given = {
        "input.protocol": "satellite", "link.listen": "tcp://127.0.0.1:7000",
        "satellite.satellite": [str(with_transport(tmp_path, {"protocol": "KISS"}))],
    }  # fmt: skip
    band = plan_stream(loading.load(None, given), None).part("decoder").keywords["settings"]
    ((_, _, contents),) = band.satellites["A"].transmitters
    assert contents.transports == (Transport(has_control_byte=True),)
