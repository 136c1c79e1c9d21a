"""SatYAML's `transports` and `data`."""

import pytest

import coherer
from coherer_dsp.satellite.contents import Contents, CspLayout, Transport
from coherer_node.satellite.satyaml import read_satellite
from tests.support.running import shared
from tests.support.satyaml import satyaml

DATA = {"Telemetry": {"telemetry": "csp"}, "Other": "unknown"}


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
    heard = list(coherer.decode(sound, protocol="satellite", satellite=[str(file)], effort="max"))
    assert sorted(message.data for message in heard) == sorted(sent)
    assert [message.fields["csp"]["source"] for message in heard] == [2, 1] * 4
