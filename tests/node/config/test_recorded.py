import msgspec
import pytest

from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings import sigmf_metadata
from coherer_dsp.recordings.recording import Recording
from coherer_node.config import loading
from coherer_node.config.plan import make_plan
from coherer_node.config.recorded import settings_to_record


def plan_of(folder, tables, centre_hz=162e6, rate_hz=96e3, **flags):
    (folder / "a.sigmf-data").write_bytes(bytes(4000))
    metadata = sigmf_metadata.write(SampleFormat.CS16, rate_hz, centre_hz, 0, settings=tables)
    (folder / "a.sigmf-meta").write_bytes(metadata)
    flags = {name.replace("__", "."): value for name, value in flags.items()}
    return make_plan(loading.load(None, flags), str(folder / "a.sigmf-meta"))


@pytest.mark.parametrize(
    ("flags", "rate_hz", "channels"),
    [
        ({"modes.mode_ac": True, "decoder.lat": 47.0, "decoder.lon": 8.0}, 2.4e6, None),
        ({"input.protocol": "ais"}, 96e3, None),
        ({"input.protocol": "ais"}, 48e3, 1),
        ({"input.protocol": "satellite", "satellite.frequency": 436.51e6}, 96e3, None),
        ({"input.protocol": "satellite"}, 48e3, 1),
    ],
)
def test_a_node_s_own_recording_needs_no_flag(tmp_path, flags, rate_hz, channels):
    centre_hz = 436.5e6 if "satellite.frequency" in flags else None
    source = Recording("", SampleFormat.CS16, rate_hz, centre_hz, channels=channels)
    node = make_plan(loading.load(None, flags), source)
    tables = settings_to_record(node.settings, node.signal)
    again = plan_of(tmp_path, tables, node.frequency_hz - node.signal.offset_hz, rate_hz)
    assert (again.signal, again.settings) == (node.signal, node.settings)


def test_the_user_s_flags_override_a_recording_s_settings(tmp_path):
    tables = {"input": {"protocol": "ais"}, "decoder": {"lat": 1, "lon": 2}}
    assert plan_of(tmp_path, tables, decoder__lat=5, decoder__lon=6).settings.decoder.lon == 6
    other = plan_of(tmp_path, tables, input__protocol="satellite").settings
    assert (other.input.protocol, other.decoder.lat) == ("satellite", None)


def test_a_recording_can_name_no_file_and_no_address(tmp_path):
    tables = {
        "input": {"protocol": "satellite", "path": "udp://x:1"},
        "satellite": {"found_downlinks": "written.csv", "tle": "read.txt"},
        "central": {"url": "http://x", "token": "t"},
        "output": {"connect": ["jsonl://x:1"]},
    }
    wanted = loading.load(None, {"input.protocol": "satellite"})
    assert msgspec.to_builtins(plan_of(tmp_path, tables).settings) == msgspec.to_builtins(wanted)


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"input": {"protocol": "wh2"}}, "'wh2', which is not installed"),
        ({"input": {"protocol": ["ais"]}}, "not installed"),
        (
            {"input": {"protocol": "ais"}, "decoder": {"lat": 91, "lon": 0}},
            "wrong coherer:settings",
        ),
    ],
)
def test_wrong_settings_in_a_recording_are_named(tmp_path, tables, cause):
    with pytest.raises(InputError, match=cause):
        plan_of(tmp_path, tables)
