"""An RTL-SDR through Debian's own programs, with emulated dongles below them."""

import contextlib
import socket

import numpy as np
import pytest

from coherer_dsp.radios import dongles, rtl
from coherer_dsp.radios.gain import GainControl
from coherer_dsp.radios.tuning import RadioControls, RadioError, Tuning
from tests.support.emulated import Air
from tests.support.running import alive, program, until

TONE_HZ = 1090.1e6


@pytest.fixture
def air(tmp_path, monkeypatch):
    program("rtl_tcp")
    return Air(tmp_path / "air", [0.3], centre_hz=TONE_HZ).install(monkeypatch)


@pytest.fixture
def opened(tmp_path):
    """Return a function that opens the radio as a new DSP stage of the same node would."""

    def open_radio(rate_hz=2.4e6, **controls):
        tuning = Tuning("rtlsdr", 1090e6, rate_hz, RadioControls(**controls))
        return contextlib.closing(GainControl(tuning, tmp_path / "gain").open())

    return open_radio


@pytest.mark.parametrize(("rate_hz", "ppm"), [(2.4e6, 0), (1.536e6, -20)])
def test_the_dongle_gets_its_frequency_rate_and_ppm(air, opened, rate_hz, ppm):
    air.plug_in()
    with opened(rate_hz, ppm=ppm) as radio:
        samples = (np.frombuffer(until(lambda: radio.read(0.1)), np.uint8) - 127.5).view(complex)
    tone_hz = np.fft.fftfreq(len(samples), 1 / rate_hz)[np.abs(np.fft.fft(samples)).argmax()]
    # The driver rounds the tuner's frequency by about a kilohertz.
    assert tone_hz == pytest.approx(TONE_HZ - 1090e6 * (1 - ppm * 1e-6), abs=2000)


@pytest.mark.parametrize(
    ("asked_db", "gain_db"), [(None, 49.6), (0, 0), (41, 40.2), (50, 49.6), (60, 58.6)]
)
def test_the_gain_is_the_nearest_step_and_is_reported_as_the_tuner_has_it(
    air, opened, asked_db, gain_db
):
    dongle = air.plug_in()
    with opened(gain_db=asked_db) as radio:
        assert radio.gain_db == gain_db
        until(lambda: float(dongle.told("gain")[-1]) == gain_db)


def test_the_gain_goes_to_the_tuner_s_extra_step_and_back(air, opened):
    dongle = air.plug_in()
    with opened() as radio:
        for gain_db in (radio.steps_db[-1], 40.2):
            radio.set_gain(gain_db)
            until(lambda: float(dongle.told("gain")[-1]) == radio.gain_db)
    assert dongle.told("gain")[-2:] == ["58.6", "40.2"]


def test_the_bias_tee_is_on_only_while_it_is_wanted(air, opened):
    other, dongle = air.plug_in(serial="first"), air.plug_in()
    with opened(serial="00000001", bias_tee=True):
        until(lambda: dongle.told("bias_tee")[-1] == "1")
        other.unplug()
    assert (dongle.told("bias_tee")[-1], other.told("open")) == ("0", [])
    assert not any(map(alive, dongle.told("open")))
    for wanted in (False, None):
        rtl.run_tool("rtl_biast", "-b", "1")
        assert dongle.told("bias_tee")[-1] == "1"
        with opened(bias_tee=wanted):
            assert dongle.told("bias_tee")[-1] == "0"


@pytest.mark.parametrize(
    ("serials", "controls", "cause"),
    [
        ([], {}, "no RTL-SDR is plugged in"),
        (["00000001"], {"device": 1}, "no RTL-SDR has the index 1"),
        (["1090", "2abc"], {"device": 2}, "no RTL-SDR has the index 2"),
        (["00000001", "1090"], {"serial": "1"}, "one that is plugged in: 00000001, 1090"),
    ],
)
def test_no_other_dongle_is_opened_for_one_that_is_absent(air, opened, serials, controls, cause):
    plugged = [air.plug_in(serial=serial) for serial in serials]
    with pytest.raises(RadioError, match=cause):
        opened(**controls)
    assert not any(dongle.told("open") for dongle in plugged)


@pytest.mark.parametrize("controls", [{}, {"device": 0}, {"serial": "00000001"}])
def test_the_same_dongle_is_reopened_wherever_it_is_listed(air, opened, controls):
    dongle, other = air.plug_in(), air.plug_in(serial="00000000")
    with opened(**controls) as radio:
        until(lambda: radio.read(0.1))
        dongle.unplug()
        with pytest.raises(RadioError, match="unplugged"):
            until(lambda: radio.read(0.1) is None)
    with pytest.raises(RadioError, match="serial 00000001, is not plugged in"):
        opened(**controls)
    dongle.plug_in()
    with opened(**controls):
        assert (len(dongle.told("open")), other.told("open")) == (2, [])


def test_a_dongle_is_not_replaced_by_another_with_its_serial(air, opened):
    dongle, _ = air.plug_in(), air.plug_in()
    with opened():
        dongle.unplug()
    with pytest.raises(RadioError, match="rtl_eeprom"):
        opened()


def test_a_dongle_that_moves_while_it_is_opened_is_refused_and_never_powered(
    air, opened, monkeypatch
):
    dongle, other = air.plug_in(), air.plug_in(serial="other")
    listed = dongles.plugged_in()
    dongle.unplug()
    monkeypatch.setattr(dongles, "plugged_in", lambda: listed)
    with pytest.raises(RadioError, match="while one was being opened"):
        opened(bias_tee=True)
    assert "1" not in other.told("bias_tee")


@pytest.mark.parametrize(
    ("fault", "controls", "cause"),
    [
        ("denied", {}, "udev"),
        ("denied", {"serial": "00000001"}, "udev"),
        ("wrong rate", {}, "--rate"),
    ],
)
def test_a_dongle_that_cannot_work_says_how_to_fix_it(air, opened, fault, controls, cause):
    air.plug_in().fail(fault)
    with pytest.raises(RadioError, match=cause):
        opened(**controls)


def test_a_dongle_in_use_is_left_alone(air, opened):
    dongle = air.plug_in()
    with opened(bias_tee=True):
        until(lambda: dongle.told("bias_tee")[-1] == "1")
        with pytest.raises(RadioError, match="another program"):
            opened(bias_tee=True)
        assert dongle.told("bias_tee")[-1] == "1"


def test_a_change_of_gain_that_fails_is_noticed(air, opened):
    dongle = air.plug_in()
    with opened() as radio:
        dongle.fail("broken")
        radio.set_gain(19.7)
        with pytest.raises(RadioError, match="did not take a command"):
            until(lambda: radio.read(0.1) is None)


def test_a_server_that_cannot_have_its_port_is_not_left_listening_on_every_address(air):
    air.plug_in()
    with socket.socket() as taken:
        taken.bind((rtl.LOOPBACK, 0))
        port = taken.getsockname()[1]
        server = rtl.LocalServer("-p", str(port))
        with contextlib.closing(server), pytest.raises(RadioError, match="could not listen"):
            server.connect(port)


@pytest.mark.parametrize(
    ("product", "banner", "advice"),
    [
        ("Blog V4", "RTL-SDR Blog V4 Detected", None),
        ("Blog V4L", "RTL-SDR Blog V4 Lite Detected", None),
        ("Blog V4", "", "rtl-sdr 2.0"),
        ("Blog V4L", "", "rtl-sdr-blog"),
    ],
)
def test_a_blog_v4_needs_a_driver_that_knows_it(air, opened, product, banner, advice):
    air.plug_in(maker="RTLSDRBlog", product=product, banner=banner)
    refused = pytest.raises(RadioError, match=advice) if advice else contextlib.nullcontext()
    with refused, opened() as radio:
        assert until(lambda: radio.read(0.1))
