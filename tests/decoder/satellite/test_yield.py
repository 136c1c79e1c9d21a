"""Real receivers' audio, against the frames that other decoders get from it."""

import pytest

import coherer
from coherer_dsp.satellite.mode_names import read_mode
from tests.support.running import shared

# Short recordings, which between them have every modulation and most framings.
MODES = {
    "tigrisat": "fsk9600-ax25",
    "ty_2": "fsk9600-ax100",
    "tw_1b": "fsk4800-ax100-rs",
    "trisat": "fsk9766-ccsds-dual-dsn",
    "gomx_1": "afsk4800-u482c-tones2400+4800",
    "tanusha3_pm": "afsk1200-ax25",
    "duchifat_3": "bpsk9600-ax25",
    "gr01": "bpsk1200-ax25",
}


@pytest.mark.parametrize("given", [True, False], ids=["mode given", "mode found"])
@pytest.mark.parametrize("name", MODES)
def test_a_real_recording_gives_all_that_the_peers_get_once(name, given):
    path = shared(f"recordings/satellites/{name}.wav")
    peers = shared(f"recordings/satellites/{name}.wav.peers.txt").read_text().split()
    settings = {"mode": [MODES[name]]} if given else {}
    with coherer.decode(path, protocol="satellite", effort="max", settings=settings) as decoding:
        messages = list(decoding)
    assert {message.data.hex() for message in messages} >= set(peers)
    assert len({message.captured_ns // 10**7 for message in messages}) == len(messages)
    for message in messages:
        found, sent = read_mode(message.fields["mode"]), read_mode(MODES[name])
        assert (found.modulation, found.framing) == (sent.modulation, sent.framing)
        assert found.baud == pytest.approx(sent.baud, rel=1e-3)
