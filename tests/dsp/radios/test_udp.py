import contextlib
import socket
import sys
import time

import numpy as np
import pytest

from coherer_core.frames.signal import SampleFormat, Signal
from coherer_dsp.radios import live, udp
from coherer_dsp.radios.drivers import open_radio
from coherer_dsp.radios.tuning import RadioControls, RadioError, Tuning
from coherer_dsp.sources import StreamStart
from tests.dsp.radios.test_alignment import cut, noise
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


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts dropped datagrams")
@pytest.mark.parametrize("length", [1000, 1001])
def test_datagrams_that_the_system_drops_are_blind_time_at_their_own_place(
    sender, monkeypatch, length
):
    monkeypatch.setattr(udp, "BUFFER_BYTES", 100_000)
    radio, sent = listener(sender), np.arange(404 * length // 4, dtype="<u4").tobytes()
    packets = cut(sent, [length])
    for packet in packets[:400]:
        sender.send(packet)
    signal, deadline = Signal("satellite", SampleFormat.CS16, 48e3), time.monotonic() + 30
    source = live.LiveSource(
        lambda: radio, True, signal, StreamStart.now(), lambda _: time.monotonic() < deadline
    )
    with contextlib.closing(source):
        buffer = memoryview(bytearray(len(sent)))
        before = source.readinto(buffer)
        for packet in packets[400:]:
            sender.send(packet)
        while not (lost := source.resume()):
            before += source.readinto(buffer)
        after = sent[before + 4 * lost.samples :]
        assert (lost.cause, 0 <= len(after) - 4 * length < 4) == ("driver", True)
        assert buffer[4 : source.readinto(buffer[: len(after)])] == after[4:]


def picked(datagrams):
    """Return the samples from datagrams that come 5 ms apart, each with its sender's port."""
    one, got = udp.OneSender(4, 48e3), b""
    for n, (port, datagram) in enumerate(datagrams):
        got += one.add(("host", port), datagram, n / 200) + one.poll(n / 200)
    return got + one.poll(1e6)


SENT = noise("<i2", 150_150)


@pytest.mark.parametrize("length", [1200, 1201])
@pytest.mark.parametrize("other", [b"", b"hello", bytes(1200)])
def test_a_second_sender_is_ignored(length, other):
    datagrams = [each for part in cut(SENT, [length]) for each in ((1, part), (2, other))]
    assert picked(datagrams[:250] + datagrams[250::2]) == SENT


@pytest.mark.parametrize("port_of", [lambda n: n // 120, lambda n: n])
def test_a_sender_that_changes_its_port_loses_nothing(port_of):
    assert picked((port_of(n), part) for n, part in enumerate(cut(SENT, [1200]))) == SENT


def test_a_trickle_that_came_first_does_not_keep_the_sender_out():
    datagrams = [each for part in cut(SENT, [1200]) for each in ((2, b"ping"), (1, part))]
    assert picked(datagrams).replace(b"ping", b"") == SENT
