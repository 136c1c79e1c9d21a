"""The tuning of a radio, and the warnings for settings that the radio cannot use."""

import json
import os
import subprocess

import numpy as np
import pytest

import coherer as api
from coherer_bench.modes.scene import Scene
from coherer_core.frames.samples import quantise
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.radios.libraries.hackrf import filter_hz
from coherer_node.config import loading
from coherer_node.config.plan import plan_stream
from tests.support.emulated.beacon import beacon
from tests.support.running import COHERER, program


@pytest.fixture
def plan(monkeypatch, silence):
    """Return a function that plans a stream, without opening a radio."""
    program("hackrf_info"), program("rtl_tcp")
    monkeypatch.chdir(silence.parent)
    return lambda path, given: plan_stream(loading.load(None, {"input.path": path} | given), None)


@pytest.mark.parametrize(
    ("given", "centre_hz", "width_hz", "warned"),
    [
        ({}, 1088e6, 7e6, False),
        ({"input.rate_hz": 20e6}, 1088e6, 15e6, False),
        ({"input.rate_hz": 6e6}, 1088e6, 6e6, False),
        ({"input.rate_hz": 4e6}, 1090e6, 2.5e6, True),
        ({"input.centre_hz": 1092.5e6}, 1092.5e6, 8e6, False),
        ({"input.centre_hz": 1090e6}, 1090e6, 6e6, True),
        ({"input.protocol": "ais"}, 160e6, 6e6, False),
        ({"input.protocol": "ais", "input.rate_hz": 2e6}, 161.5e6, 1.75e6, False),
    ],
)
def test_a_hackrf_is_tuned_beside_the_signal(plan, caplog, given, centre_hz, width_hz, warned):
    made = plan("hackrf", given)
    assert (made.tuning.centre_hz, filter_hz(made.tuning)) == (centre_hz, width_hz)
    assert made.signal.offset_hz == made.protocol.frequency_hz - centre_hz
    assert ("DC spike" in caplog.text) == warned


def test_a_hackrf_s_dc_spike_costs_no_messages_wherever_it_is_tuned(plan):
    air = np.concatenate([part for part, _ in Scene(seconds=0.2, rate_hz=8e6).render()])

    def heard(centre_hz, dc):
        tuned = air * np.exp(2j * np.pi * (1090e6 - centre_hz) / 8e6 * np.arange(len(air))) + dc
        samples = quantise(tuned.astype("c8"), SampleFormat.CS8)
        return len(list(api.decode(samples, rate_hz=8e6, centre_hz=centre_hz)))

    clean = heard(1090e6, 0)
    assert heard(plan("hackrf", {}).tuning.centre_hz, 0.08) > 0.96 * clean > 100
    assert heard(1090e6, 0.08) > 0.96 * clean


def test_a_hackrf_s_recorded_samples_have_its_true_centre_and_decode_again(tmp_path):
    program("hackrf_info")
    radio = (air := beacon(tmp_path / "air")).plug_in("hackrf")
    ports = [
        word for name in ("beast", "avr", "sbs", "metrics") for word in (f"--{name}-port", "0")
    ]
    command = [COHERER, "run", "--input", "hackrf", "--record", tmp_path / "iq", *ports]
    with subprocess.Popen(command, env=os.environ | air.env, stdout=subprocess.PIPE) as node:
        try:
            live = next(line for line in map(json.loads, node.stdout) if "hex" in line)
        finally:
            node.terminate()
            node.communicate()
    meta = min((tmp_path / "iq").glob("*-meta"))
    assert json.loads(meta.read_text())["captures"][0]["core:frequency"] == 1088e6
    assert (radio.told("start"), radio.told("filter")[-1]) == (["1088000000 8000000"], "7000000")
    again = {m.data.hex() for path in meta.parent.glob("*-meta") for m in api.decode(path)}
    assert live["hex"] in again


@pytest.mark.parametrize(
    ("path", "given", "said"),
    [
        ("silence.cu8", {"radio.gain_db": 20.0, "radio.ppm": 0}, "radio.gain_db, radio.ppm"),
        ("zmq://127.0.0.1:5555", {"radio.bias_tee": True}, "radio.bias_tee"),
        ("rtl_tcp://127.0.0.1", {"radio.serial": "1"}, "radio.serial"),
        ("rtl_tcp://127.0.0.1:1234?gain=3", {}, "only the host and the port"),
        ("rtlsdr", {"radio.amp": True}, "radio.amp"),
        ("rtlsdr", {"radio.gain_db": 70.0}, "ends at 58.6"),
        ("hackrf", {"input.swap_iq": True}, "input.swap_iq"),
        ("hackrf", {"link.listen": "tcp://127.0.0.1:5590"}, "input.path"),
        (None, {"link.listen": "tcp://127.0.0.1:5590", "record.folder": "r"}, "record.folder"),
        ("hackrf", {"radio.amp": True, "radio.serial": "a", "radio.gain_db": 90.0}, ""),
    ],
)
def test_a_setting_that_has_no_effect_gets_a_warning(plan, caplog, path, given, said):
    plan(path, given)
    assert (said in caplog.text, len(caplog.records)) == (True, bool(said))
