"""Each kind of radio through its real driver, from a start to an unplugging and a return."""

import contextlib
import itertools
import time

import numpy as np
import pytest

from coherer_core.uplink.status import Radio
from coherer_dsp.frontend.levels import measure_levels
from coherer_dsp.radios.gain import GainControl
from coherer_dsp.radios.live import LiveSource
from coherer_dsp.sources import StreamStart
from coherer_node import api
from coherer_node.config import loading
from coherer_node.config.plan import plan_stream
from tests.support.emulated.beacon import SENT_S, beacon, clock_wander_us
from tests.support.running import until

# Each radio's input, its emulated model, and two of its gains, of which the first is the usual one.
RADIOS = [
    ("rtlsdr", "rtlsdr", (49.6, 40.2)),
    ("hackrf", "hackrf", (72, 62)),
    ("airspy", "airspy", (72, 60)),
]
OVERRUN_S = 0.33


class Listener:
    """Reads a live source as the DSP stage does, and keeps the samples and the breaks."""

    def __init__(self, address, folder):
        self.plan = plan = plan_stream(loading.load(None, {"input.path": address}), None)
        self.gain, self.breaks = GainControl(plan.tuning, folder / "gain"), []
        self.source = LiveSource(
            self.gain.open, True, plan.signal, StreamStart.now(), lambda _: True, self.gain.apply
        )

    def read(self, seconds=0.1):
        """Return so many seconds of samples, or fewer at a break."""
        signal, done = self.plan.signal, 0
        data = bytearray(round(seconds * signal.rate_hz) * signal.sample_format.sample_bytes)
        while done < len(data):
            if not (count := self.source.readinto(memoryview(data)[done:])):
                self.breaks += filter(None, [self.source.resume()])
                break
            done += count
        return bytes(data[:done])

    def noise_dbfs(self, data):
        return measure_levels(np.frombuffer(data, np.uint8), self.plan.signal).noise_dbfs

    def decode(self, data):
        signal, tuning = self.plan.signal, self.plan.tuning
        samples = np.frombuffer(data, signal.sample_format.dtype)
        found = api.decode(
            samples, rate_hz=tuning.rate_hz, centre_hz=tuning.centre_hz, effort="fast"
        )
        return [(message.fields["clock"], message.data) for message in found]


@pytest.mark.long
@pytest.mark.parametrize(("address", "model", "gains_db"), RADIOS)
def test_a_radio_starts_changes_its_gain_overruns_is_unplugged_and_returns(
    tmp_path, monkeypatch, address, model, gains_db
):
    radio = beacon(tmp_path / "air").install(monkeypatch).plug_in(model)
    listener = Listener(address, tmp_path)

    def follows(noise_dbfs):
        blocks.append(listener.read())
        assert listener.breaks == []
        return listener.noise_dbfs(blocks[-1]) == pytest.approx(noise_dbfs, abs=1.5)

    with contextlib.closing(listener.source):
        blocks = []
        until(lambda: follows(-30))
        listener.gain.observe(Radio(-30), 0)
        for gain_db in itertools.islice(itertools.cycle(gains_db), 1, 12):
            listener.gain.commanded_gain_db = gain_db
            listener.gain.observe(Radio(-30), time.monotonic())
            until(lambda gain_db=gain_db: follows(-30 + gain_db - gains_db[0]))
        assert len(radio.told("start")) == 1

        radio.overrun(OVERRUN_S)
        until(lambda: (listener.read(), listener.breaks)[1])
        lost = listener.breaks.pop()
        assert lost.cause == "driver"
        assert lost.samples / listener.plan.signal.rate_hz == pytest.approx(OVERRUN_S, abs=0.05)

        radio.unplug()
        until(lambda: (listener.read(), any(lost.trouble for lost in listener.breaks))[1])
        radio.plug_in()
        until(lambda: listener.read() and not listener.breaks[-1].trouble)
        returned = listener.read(0.2)
        assert {lost.cause for lost in listener.breaks} == {"radio"}

    heard = listener.decode(b"".join(blocks))
    assert len(heard) >= len(SENT_S) * len(blocks) - 12  # a change may spoil a message
    assert clock_wander_us(heard) < 1
    assert listener.noise_dbfs(returned) == pytest.approx(-30 + gains_db[1] - gains_db[0], abs=1.5)
    assert {message for _, message in listener.decode(returned)} == set(SENT_S)
