import contextlib
import io
import os
import re
import socket
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import zmq

from coherer_core.frames.samples import quantise
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.frontend.levels import measure_levels
from coherer_dsp.radios import dongles, drivers, live, programs
from coherer_dsp.radios.libraries import hackrf
from coherer_dsp.radios.live import LiveSource
from coherer_dsp.radios.streams import Pipe
from coherer_dsp.radios.tuning import RadioControls, RadioError, Tuning
from coherer_dsp.sources import StreamStart
from tests.support.emulated import Air
from tests.support.frames import SIGNAL
from tests.support.running import alive, program, until

NOISE = np.random.default_rng(0).integers(120, 136, 1 << 20, np.uint8).tobytes()


def tuning(address, **controls):
    return Tuning(address, 1090e6, SIGNAL.rate_hz, RadioControls(**controls))


def wait(seconds):
    time.sleep(seconds)
    return True


def listen(opener, enough, reopen=True):
    """Collect a live source's samples and discontinuities, until there are `enough`."""
    samples, discontinuities, buffer = bytearray(), [], memoryview(bytearray(1 << 18))
    deadline = time.monotonic() + 20
    with contextlib.closing(LiveSource(opener, reopen, SIGNAL, StreamStart.now(), wait)) as source:
        while not enough(samples, discontinuities):
            assert time.monotonic() < deadline, discontinuities
            if got := source.readinto(buffer):
                samples += buffer[:got]
            else:
                discontinuities.append(source.resume())
    return samples, discontinuities


def radio(address, **controls):
    return partial(drivers.open_radio, tuning(address, **controls))


def first_samples(opener):
    with contextlib.closing(opener()) as opened:
        return until(lambda: opened.read(0.1))


def test_the_texts_that_we_match_are_in_the_real_programs():
    paths = [program(name) for name in ("rtl_tcp", "hackrf_info")]
    linked = subprocess.check_output(["ldd", *paths], text=True)
    paths += re.findall(r"=> (\S+(?:rtlsdr|hackrf|usb)\S+)", linked)
    code = b"".join(Path(path).read_bytes() for path in set(paths))
    texts = [*programs.ADVICE, *hackrf.ADVICE, "bind error", "Found %d device"]
    missing = {text for text in texts if re.sub(r"-\d$", "%d", text).encode() not in code}
    assert len(missing) == 1  # a build has one of the two
    assert missing < {"Kernel driver is active", "Detaching kernel driver failed"}


@pytest.mark.parametrize(
    ("controls", "sent"), [({}, {}), ({"ppm": 0, "bias_tee": False}, {5: 0, 14: 0})]
)
def test_rtl_tcp_keeps_its_own_ppm_and_bias_tee_unless_they_are_given(controls, sent):
    def serve():
        with server.accept()[0] as client:
            client.sendall(b"RTL0" + bytes(8))
            return dict(struct.iter_unpack(">Bi", client.recv(100, socket.MSG_WAITALL)))

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as thread:
        commands = thread.submit(serve)
        radio(f"rtl_tcp://127.0.0.1:{server.getsockname()[1]}", **controls)().close()
        assert commands.result() == {1: 1_090_000_000, 2: 2_400_000, 3: 1, 4: 496} | sent


def test_samples_in_another_format_get_no_advice_on_the_gain():
    air = np.random.default_rng(0).normal(0, 0.03, 20_000).astype("f4").view("c8")
    assert (
        "look like cs8" in measure_levels(quantise(air, SampleFormat.CS8).view("u1"), SIGNAL).advice
    )


@pytest.mark.parametrize(("fault", "cause"), [("wedged", "nothing"), ("constant", "constant")])
def test_a_radio_that_fails_is_reported_and_reopened_and_its_absence_is_blind_time(
    tmp_path, monkeypatch, fault, cause
):
    def fails_and_returns(samples, discontinuities):
        if samples:
            dongle.fail("" if discontinuities else fault)
        return len(samples) > 5_000_000 and discontinuities and not discontinuities[-1].trouble

    air = Air(tmp_path / "air").install(monkeypatch)
    dongle, began = air.plug_in(), time.monotonic()
    samples, discontinuities = listen(radio("rtlsdr"), fails_and_returns)
    assert cause in discontinuities[0].trouble
    assert {lost.cause for lost in discontinuities} == {"radio"}
    counted_s = (len(samples) / 2 + sum(lost.samples for lost in discontinuities)) / SIGNAL.rate_hz
    assert counted_s == pytest.approx(time.monotonic() - began, abs=0.7)
    assert [alive(pid) for pid in dongle.told("open")] == [False, False]


def test_the_real_programs_take_our_flags_and_find_no_radio():
    program("rtl_sdr"), program("hackrf_info")
    if dongles.plugged_in() or drivers.serials("hackrf"):
        pytest.skip("needs a machine with no radio")
    for opener in (
        radio("rtlsdr", ppm=-3),
        radio("rtlsdr", bias_tee=True),
        radio("hackrf", amp=True),
    ):
        with pytest.raises(RadioError, match="is plugged in"):
            first_samples(opener)


def test_rtl_tcp_is_tuned_and_reconnected_after_the_server_closes():
    commands = []

    def serve():
        for greeting in (b"HTTP", b"RTL0"):
            with server.accept()[0] as client, contextlib.suppress(OSError):
                client.sendall(greeting + struct.pack(">II", 5, 29))
                commands.extend(struct.iter_unpack(">Bi", client.recv(30, socket.MSG_WAITALL)))
                client.sendall(NOISE)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        opener = radio(f"rtl_tcp://127.0.0.1:{server.getsockname()[1]}", ppm=-5, bias_tee=True)
        samples, discontinuities = listen(
            opener,
            lambda _, discontinuities: discontinuities and "closed" in discontinuities[-1].trouble,
        )
    assert dict(commands) == {1: 1_090_000_000, 2: 2_400_000, 3: 1, 4: 496, 5: -5, 14: 1}
    assert (samples, "not rtl_tcp" in discontinuities[0].trouble) == (NOISE, True)


@pytest.mark.parametrize(("scheme", "kind"), [("zmq", zmq.XPUB), ("zmq-pull", zmq.PUSH)])
def test_a_zeromq_stream_gives_its_samples_however_messages_split_them(scheme, kind):
    def send():
        if kind == zmq.XPUB:
            sink.recv()  # the subscription
        for at in range(0, len(NOISE), 99_999):
            sink.send(NOISE[at : at + 99_999])

    with zmq.Context() as context, context.socket(kind) as sink:
        opener = radio(f"{scheme}://127.0.0.1:{sink.bind_to_random_port('tcp://127.0.0.1')}")
        (sender := threading.Thread(target=send, daemon=True)).start()
        assert listen(opener, lambda samples, _: len(samples) >= len(NOISE)) == (NOISE, [])
        sender.join()


def test_a_pipe_is_always_drained_and_what_is_discarded_is_counted_exactly(monkeypatch):
    monkeypatch.setattr(live, "BUFFER_BYTES", 300_000)
    reader, writer = os.pipe()
    source = LiveSource(partial(Pipe, io.FileIO(reader)), False, SIGNAL, StreamStart.now(), wait)
    with os.fdopen(writer, "wb") as pipe:
        pipe.write(bytes(2_000_001))
    until(lambda: source._ended)
    buffer = memoryview(bytearray(140_000))
    assert source.readinto(buffer) == 0
    lost, kept = source.resume(), sum(iter(lambda: source.readinto(buffer), 0))
    assert (lost.samples + kept // 2, lost.cause, source.resume()) == (1_000_000, "overrun", None)
    assert kept <= 300_000


def test_a_tap_gets_the_samples_that_an_overrun_discards_under_their_own_numbers(monkeypatch):
    class Tap:
        capacity, found = 10**6, bytearray()

        def put(self, first, _, data):
            assert 2 * first == len(self.found)
            self.found += data

    monkeypatch.setattr(live, "BUFFER_BYTES", 100_000)
    reader, writer = os.pipe()
    opener, tap = partial(Pipe, io.FileIO(reader)), Tap()
    source = LiveSource(opener, False, SIGNAL, StreamStart.now(), wait, tap=tap)
    with os.fdopen(writer, "wb") as pipe:
        pipe.write(NOISE)
    until(lambda: source._ended)
    assert (source.resume().cause, tap.found) == ("overrun", NOISE)


@pytest.mark.parametrize(
    ("noise", "advice"), [(0.004, "raise"), (0.03, ""), (0.2, "lower"), (0.6, "clipped")]
)
def test_the_noise_floor_is_measured_and_the_gain_advised_on(noise, advice):
    air = np.random.default_rng(0).normal(0, noise, 20_000).astype("f4").view("c8")
    levels = measure_levels(quantise(air, SampleFormat.CU8), SIGNAL)
    assert (advice in levels.advice, bool(levels.advice)) == (True, bool(advice))
    assert levels.noise_dbfs == pytest.approx(20 * np.log10(noise) + 3, abs=1.5)
