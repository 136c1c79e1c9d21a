"""The HackRF through Debian's libhackrf, and other radios through the real SoapySDR."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from coherer_core.errors import InputError
from coherer_core.uplink.condition import diagnose
from coherer_dsp.radios import drivers
from coherer_dsp.radios.gain import GainControl
from coherer_dsp.radios.libraries import exchange, radio, soapy_gains
from coherer_dsp.radios.libraries.soapy_address import arguments_of
from coherer_dsp.radios.libraries.soapy_gains import Span
from coherer_dsp.radios.tuning import RadioControls, RadioError, Tuning
from coherer_node.config import loading
from coherer_node.config.plan import plan_stream
from coherer_node.health import checks
from tests.support.emulated import Air
from tests.support.emulated.beacon import beacon
from tests.support.nodes import Node
from tests.support.running import alive, program, until

TONE_HZ, TONE = 162.05e6, 0.3
AIS = {"input.protocol": "ais"}
SATELLITE = {"input.protocol": "satellite", "satellite.frequency": 145.9e6}
PLUTO, HF = "soapy:driver=plutosdr", "soapy:driver=airspyhf"


@pytest.fixture
def air(tmp_path, monkeypatch):
    program("hackrf_info")
    return Air(tmp_path / "air", [TONE] * 100, centre_hz=TONE_HZ).install(monkeypatch)


def model_of(address):
    return arguments_of(address)["driver"]


def plan(address, given=AIS, **controls):
    radio = {f"radio.{name}": value for name, value in controls.items()}
    return plan_stream(loading.load(None, {"input.path": address} | given | radio), None)


def opened(plan):
    return contextlib.closing(drivers.open_radio(plan.tuning))


def receive(device, plan, count=16384):
    """Return the next samples, with a full scale of 1."""
    sample_format, data = plan.signal.sample_format, b""
    while len(data) < count * sample_format.sample_bytes:
        data += until(lambda: device.read(0.1))
    values = np.frombuffer(data, sample_format.dtype)[: 2 * count]
    full_scale = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    return (values / float(full_scale)).astype(float).view(complex)


def fault_of(device):
    with pytest.raises(RadioError) as raised:
        until(lambda: device.read(0.1) and False)
    return str(raised.value)


@pytest.mark.parametrize("address", ["hackrf", "airspy", "sdrplay", PLUTO, HF])
def test_samples_have_the_planned_tuning_format_and_full_scale(air, address):
    air.plug_in(model_of(address))
    with opened(made := plan(address)) as device:
        spectrum = abs(np.fft.fft(samples := receive(device, made)))
    tone_hz = np.fft.fftfreq(len(samples), 1 / made.signal.rate_hz)[spectrum.argmax()]
    assert made.tuning.centre_hz + tone_hz == pytest.approx(TONE_HZ, abs=300)
    assert abs(samples).mean() == pytest.approx(TONE, rel=0.05)


@pytest.mark.parametrize(
    ("address", "rates_hz"),
    [("airspy", (2.5e6, 2.5e6, 2.5e6)), ("sdrplay", (2.4e6, 384e3, 250e3))],
)
def test_the_default_rate_is_one_that_the_radio_has(air, address, rates_hz):
    air.plug_in(address)
    assert tuple(plan(address, given).signal.rate_hz for given in ({}, AIS, SATELLITE)) == rates_hz


@pytest.mark.parametrize(
    ("address", "given", "cause"),
    [
        ("airspy", {"input.rate_hz": 2.4e6}, "give a --rate of 2500000 or 10000000$"),
        ("sdrplay", {"input.rate_hz": 250e3}, "give a --rate of 2000000 to 10660000$"),
        (HF, {}, "needs at least 2 Msps; its sample rates are 192000 or 384000 or 768000"),
        (HF, SATELLITE | {"satellite.frequency": 436e6}, "covers 24000000 to 260000000 Hz"),
        ("airspy", {"radio.device": 1}, "has no index"),
        ("airspy:serial=1", {"radio.serial": "2"}, "different serials"),
    ],
)
def test_a_setting_that_the_radio_cannot_take_is_refused(air, address, given, cause):
    air.plug_in(model_of(address))
    with pytest.raises(InputError, match=cause):
        plan(address, given)


def test_a_missing_module_gets_the_command_that_installs_it(air):
    with pytest.raises(InputError, match=r"sudo apt install soapysdr-module-airspy$"):
        plan("airspy")
    with pytest.raises(InputError, match=r"SDRplay's API .*SoapySDRPlay3"):
        plan("sdrplay")
    air.install_soapy_module()
    with pytest.raises(InputError, match=r"has airspy, .*install soapysdr-module-lms7$"):
        plan("soapy:driver=lime")


def test_a_missing_library_gets_the_command_that_installs_it():
    with pytest.raises(exchange.NotInstalledError, match="libabsent is not installed; do this"):
        exchange.load_library("absent", "0", "do this")


def test_a_hackrf_gets_its_controls_and_its_bias_tee_is_off_unless_asked_for(air):
    other, wanted = air.plug_in("hackrf"), air.plug_in("hackrf", serial="000a06")
    made = plan("hackrf", {}, serial="A06", gain_db=60.0, ppm=-10, bias_tee=True, amp=True)
    with opened(made) as device:
        receive(device, made)
        told = [wanted.told(event) for event in ("start", "filter", "gain", "amp", "bias_tee")]
    assert [each[-1] for each in told] == ["1088010880 8000000", "7000000", "60", "1", "1"]
    assert (wanted.told("bias_tee")[-1], other.told("open")) == ("0", [])
    with opened(plan("hackrf", bias_tee=False)):
        assert (other.told("bias_tee"), other.told("amp")) == (["0"], ["0"])


def test_a_soapy_radio_gets_its_controls_and_is_released_with_its_bias_tee_off(air):
    other, wanted = air.plug_in("airspy"), air.plug_in("airspy", serial="a74068c8")
    address = "airspy:antenna=B, notch=true"
    with opened(plan(address, serial="0x00A74068C8", gain_db=62.0, ppm=10, bias_tee=True)):
        assert wanted.told("stage") == ["LNA 11", "MIX 10", "VGA 10"]
    told = [wanted.told(event) for event in ("start", "antenna", "notch", "bias_tee")]
    assert told == [["161998380 2500000"], ["B"], ["1"], ["1", "0"]]
    assert (wanted.told("close"), other.told("open")) == (wanted.told("open"), [])


def test_a_radio_that_corrects_its_own_crystal_is_told_the_ppm(air):
    emulated = air.plug_in("sdrplay")
    with opened(plan("sdrplay", ppm=-3)):
        told = [emulated.told(event) for event in ("start", "ppm", "bias_tee")]
    assert told == [["162000000 384000"], ["-3"], ["0"]]


@pytest.mark.parametrize(("asked_db", "gain_db"), [(-12.0, 0), (116.0, 73)])
def test_a_radio_reopens_at_an_automatic_gain_that_no_setting_could_give(air, asked_db, gain_db):
    air.plug_in("plutosdr")
    tuning = Tuning(PLUTO, 1090e6, 2.4e6, RadioControls(gain_db=asked_db))
    with contextlib.closing(drivers.open_radio(tuning)) as device:
        assert device.gain_db == gain_db


@pytest.mark.parametrize("states", [3, 8, 9, 27])
def test_an_sdrplay_s_reductions_fall_as_its_gain_rises(states):
    stages = {"IFGR": Span(20, 59), "RFGR": Span(0, states)}
    gains = soapy_gains.gains_of("sdrplay", Span(0, 39 + states), stages, False)
    splits = [gains.split(gain_db) for gain_db in gains.steps_db]
    assert all(20 <= each["IFGR"] <= 59 and 0 <= each["RFGR"] <= states / 2 for each in splits)
    assert set(np.diff([each["IFGR"] + 60 // states * each["RFGR"] for each in splits])) == {-1}
    assert splits[-1] == {"IFGR": 20, "RFGR": 0}


@pytest.mark.parametrize(
    ("address", "serial", "fault", "cause"),
    [
        ("hackrf", None, "denied", "no permission"),
        ("hackrf", "925f", "denied", "no permission"),
        ("hackrf", "77", "", "no such HackRF"),
        ("hackrf", None, "broken", r"hackrf_set_sample_rate\(\) failed: Pipe error"),
        ("airspy", None, "denied", r"in the group plugdev \(Unable to open the device\)"),
        ("airspy", "77", "", "serial 77; .* one that is plugged in: airspy"),
        ("airspy:antenna=C", None, "", "no antenna C; give one of: A, B"),
    ],
)
def test_a_radio_that_cannot_be_opened_gives_the_cause(air, address, serial, fault, cause):
    air.plug_in(model_of(address)).fail(fault)
    with pytest.raises(RadioError, match=cause):
        opened(plan(address, AIS | {"input.rate_hz": 2.5e6}, serial=serial))


@pytest.mark.parametrize("address", ["hackrf", "sdrplay"])
def test_overruns_are_counted_and_only_the_same_radio_is_opened_again(air, tmp_path, address):
    first, second = air.plug_in(address, serial="a1"), air.plug_in(address, serial="b2")
    control = GainControl(plan(address).tuning, tmp_path / "gain")
    with contextlib.closing(control.open()) as device:
        first.overrun(0.01)
        assert until(lambda: (device.read(0.1), device.overruns)[1]) == 1
        first.unplug()
        assert "check its" in fault_of(device)
    with pytest.raises(RadioError, match="no such"):
        control.open()
    first.plug_in()
    control.open().close()
    assert (len(first.told("start")), second.told("open")) == (2, [])


def test_a_module_that_crashes_or_hangs_costs_only_its_child(air, monkeypatch):
    emulated = air.plug_in("airspy")
    with opened(made := plan("airspy")) as device:
        emulated.fail("gain hangs")
        device.set_gain(20)
        receive(device, made, 500_000)
        emulated.fail("crashes")
        assert "the radio's driver crashed (Killed)" in fault_of(device)
    emulated.fail("hangs")
    monkeypatch.setattr(radio, "ANSWER_TIMEOUT_S", 0.5)
    with pytest.raises(RadioError, match="driver hangs"):
        opened(made)
    assert not any(alive(int(pid)) for pid in emulated.told("open"))


def test_samples_wait_in_the_child_while_the_node_is_busy(air):
    air.plug_in("airspy")
    with opened(made := plan("airspy")) as device:
        time.sleep(0.5)  # five times what the pipe holds
        tone = receive(device, made, 2_000_000)
    steady = tone * np.exp(-2j * np.pi * (TONE_HZ - 162e6) / 2.5e6 * np.arange(len(tone)))
    assert (device.overruns, abs(steady.mean())) == (0, pytest.approx(TONE, rel=0.01))


@pytest.mark.long
def test_a_node_is_deaf_until_its_radio_comes_and_then_takes_that_radio_s_rate(tmp_path):
    air = beacon(tmp_path / "air")
    air.install_soapy_module()
    flags = "--input", "airspy", "--effort", "fast", "--metrics-port", 0
    flags += "--beast-port", 0, "--avr-port", 0, "--sbs-port", 0
    with Node(tmp_path, "run", *flags, rate=(), env=os.environ | air.env) as node:
        until(lambda: diagnose(node.snapshot(), 0)[0] == "deaf", 200)
        assert "no such radio is found" in node.snapshot().health.radio.trouble
        radio = air.plug_in("airspy")
        until(lambda: node.snapshot().totals.decoded, 200)
        assert node.finish(signal.SIGTERM)["blind_seconds"] > 0
    assert len(radio.told("start")) == 1


def test_a_radio_that_comes_after_the_plan_gives_the_planned_format(air):
    air.install_soapy_module()
    made = plan(HF, AIS | {"input.rate_hz": 384e3})
    assert "no such radio is found" in checks.radio(made).text
    air.plug_in("airspyhf")
    with opened(made) as device:
        assert abs(receive(device, made)).mean() == pytest.approx(TONE, rel=0.05)


def test_the_first_radio_is_found_and_passes_the_doctor_s_check(air):
    with pytest.raises(InputError, match="found no RTL-SDR, HackRF or SoapySDR radio"):
        drivers.find_radio()
    air.plug_in("plutosdr")
    verdict, _, text = checks.radio(plan(None, {}))
    assert (verdict, text.startswith(f"{PLUTO}: noise at -3")) == ("ok", True)
    air.plug_in("hackrf")
    assert drivers.find_radio() == "hackrf"


def test_the_child_imports_no_numpy():
    check = f"import sys, {radio.READER}; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def test_any_address_gives_whole_pairs_or_a_clear_error():
    assert arguments_of("soapy:driver=remote, remote=tcp://[::1]:5,") == {
        "driver": "remote", "remote": "tcp://[::1]:5"
    }  # fmt: skip
    choose = random.Random(1)
    for _ in range(2000):
        address = "soapy:" + "".join(choose.choices("ab=,= /\0é", k=choose.randrange(9)))
        with contextlib.suppress(InputError):
            pairs = arguments_of(address)
            assert all(text and text.isprintable() for pair in pairs.items() for text in pair)
            assert arguments_of("soapy:" + ",".join(map("=".join, pairs.items()))) == pairs
