import contextlib
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from coherer_core.frames.samples import quantise
from coherer_core.frames.signal import SampleFormat
from coherer_core.uplink.status import Radio
from coherer_dsp.frontend import levels
from coherer_dsp.radios.gain import GainControl
from coherer_dsp.radios.tuning import RadioControls, Tuning
from tests.support.emulated import Air
from tests.support.frames import SIGNAL
from tests.support.running import until


@pytest.fixture
def control(tmp_path):
    return lambda address, **controls: GainControl(
        Tuning(address, 1090e6, SIGNAL.rate_hz, RadioControls(**controls)), tmp_path / "gain"
    )


def report_after(gain, noise_dbfs, advice=""):
    """Return the last report after three seconds at this noise floor."""
    return [gain.observe(Radio(noise_dbfs, advice=advice), now_s) for now_s in range(3)][-1]


@contextlib.contextmanager
def rtl_tcp(control, tuner, **controls):
    """Give an open radio's gain control, and a function that reads the next gain sent."""

    def next_gain():
        while (command := struct.unpack(">Bi", client.recv(5, socket.MSG_WAITALL)))[0] != 4:
            pass
        return command[1]

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        gain = control(f"rtl_tcp://127.0.0.1:{server.getsockname()[1]}", **controls)
        opening = pool.submit(gain.open)
        with server.accept()[0] as client:
            client.sendall(struct.pack(">4sII", b"RTL0", tuner, 0))
            with contextlib.closing(opening.result()):
                yield gain, next_gain


def test_a_new_gain_is_sent_to_the_open_radio_and_survives_a_restart_of_the_stage(
    control, tmp_path, monkeypatch
):
    dongle = Air(tmp_path / "air").install(monkeypatch).plug_in()
    gain = control("rtlsdr", gain_db="auto")
    with contextlib.closing(gain.open()):
        report = report_after(gain, -10, levels.NOISY)
        assert (report.gain_db, report.gain_change.to_db, report.advice) == (49.6, 29.7, "")
        gain.apply()
        until(lambda: dongle.told("gain")[-1] == "29.7")
        assert len(dongle.told("open")) == 1
    again = control("rtlsdr", gain_db="auto")
    with contextlib.closing(again.open()):
        assert (report_after(again, -30).gain_db, dongle.told("gain")[-1]) == (29.7, "29.7")


@pytest.mark.parametrize(("tuner", "sent"), [(5, [496, 297]), (1, [420, 215])])
def test_rtl_tcp_is_sent_its_own_tuner_s_steps(control, tuner, sent):
    with rtl_tcp(control, tuner, gain_db="auto") as (gain, next_gain):
        report_after(gain, -10)
        gain.apply()
        assert [next_gain(), next_gain()] == sent


def test_a_fixed_gain_is_reported_as_the_tuner_has_it_and_never_changed(control):
    with rtl_tcp(control, 5, gain_db=41) as (gain, next_gain):
        report = report_after(gain, -10, levels.NOISY)
        assert (next_gain(), report.gain_db, report.advice) == (410, 42.1, levels.NOISY)
        assert report.gain_change is None


def test_advice_is_given_only_at_a_limit_of_the_gain(control):
    with rtl_tcp(control, 5, gain_db="auto") as (gain, _):
        assert report_after(gain, -45, levels.FAINT).advice == ""
        gain.apply()
        assert "at the highest gain" in report_after(gain, -45, levels.FAINT).advice
    assert levels.advice_under_auto_gain(levels.FAINT, 0, (0, 9)) == ""
    assert "attenuator" in levels.advice_under_auto_gain(levels.CLIPPED, 0, (0, 9))


def test_a_carrier_does_not_pass_for_noise():
    noise = np.random.default_rng(0).normal(0, 0.02, 20_000).astype("f4").view("c8")
    air = (noise + 0.4 * np.exp(0.77j * np.arange(len(noise)))).astype("c8")
    found = levels.measure_levels(quantise(air, SampleFormat.CU8), SIGNAL)
    assert found.noise_dbfs == pytest.approx(20 * np.log10(0.02) + 3, abs=1.5)
