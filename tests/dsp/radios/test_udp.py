import contextlib
import socket
import time

import numpy as np
import pytest

from coherer_core.frames.signal import SampleFormat, Signal
from coherer_dsp.radios import live
from coherer_dsp.radios.drivers import open_radio
from coherer_dsp.radios.tuning import RadioControls, RadioError, Tuning
from coherer_dsp.sources import StreamStart
from tests.support.running import until


@pytest.fixture
def sender():
    """Give a socket that is connected to a free local port."""
    with socket.socket(type=socket.SOCK_DGRAM) as end:
        with socket.socket(type=socket.SOCK_DGRAM) as free:
            free.bind(("127.0.0.1", 0))
            end.connect(free.getsockname())
        yield end


def listener(sender, audio=False):
    address = f"udp://127.0.0.1:{sender.getpeername()[1]}"
    return open_radio(Tuning(address, 0, 48e3, RadioControls(), audio=audio))


@pytest.mark.parametrize("audio", [False, True])
def test_samples_come_whole_wherever_datagrams_cut_them(sender, audio):
    sent, got = np.arange(-500, 500, dtype="<i2"), bytearray()
    with contextlib.closing(listener(sender, audio)) as radio:
        for part in (slice(0, 7), slice(7, 7), slice(7, 1472), slice(1472, None)):
            sender.send(sent.tobytes()[part])
            got += radio.read(10)
    wanted = np.column_stack([sent, 0 * sent]) if audio else sent
    assert got == wanted.tobytes()


def test_a_port_that_is_taken_is_named_as_the_cause(sender):
    with contextlib.closing(listener(sender)), pytest.raises(RadioError, match="free port"):
        listener(sender)


def test_a_silence_is_blind_time_and_the_port_stays_open_for_squelched_audio(sender, monkeypatch):
    monkeypatch.setattr(live, "STARTUP_TIMEOUT_S", 0.1)
    opened, buffer = [], memoryview(bytearray(4000))

    def opener():
        opened.append(listener(sender, audio=True))
        return opened[-1]

    signal = Signal("satellite", SampleFormat.CS16, 48e3, audio=True)
    deadline = time.monotonic() + 30
    source = live.LiveSource(
        opener, True, signal, StreamStart.now(), lambda _: time.monotonic() < deadline
    )
    with contextlib.closing(source):
        lost = until(source.resume)
        assert lost.samples > 0.1 * 48e3
        assert (lost.cause, lost.trouble) == ("radio", live.NO_SENDER)
        sender.send(bytes(2000))
        while not (got := source.readinto(buffer)):
            assert source.resume()
    assert (got, len(opened)) == (4000, 1)
