"""Test how a satellite stream's settings become its plan."""

from unittest.mock import ANY

import msgspec
import numpy as np
import pytest
import soundfile

from coherer_core.errors import InputError
from coherer_dsp.satellite.downlink import UNKNOWN, Band, Downlink
from coherer_dsp.satellite.mode_names import read_mode
from coherer_node.config import loading
from coherer_node.config.plan import Plan, make_plan, plan_stream
from coherer_node.outputs.announcement import announcement
from tests.support import orbits
from tests.support.satyaml import satyaml

FSK, SLOW = read_mode("fsk9600-ax25"), read_mode("fsk4800-ax25")
RADIO = "rtl_tcp://127.0.0.1:1"  # Making a plan does not open it.


def settings(*files, own=None, **given):
    flags = {f"input.{name}": value for name, value in {"protocol": "satellite", **given}.items()}
    own = {"satellite": list(map(str, files)), **(own or {})}
    return loading.load(None, flags | {f"satellite.{name}": value for name, value in own.items()})


def band(plan):
    """Return the band as a stage receives it, after a round trip through JSON."""
    carried = msgspec.json.decode(msgspec.json.encode(plan), type=Plan)
    return carried.part("parser").keywords["settings"]


@pytest.fixture
def iq(tmp_path):
    (path := tmp_path / "pass.cf32").write_bytes(bytes(800))
    return str(path)


def test_with_nothing_given_the_decoder_finds_the_mode_at_the_centre(iq):
    assert band(make_plan(settings(), iq)) == Band(0, (UNKNOWN,))
    plan = make_plan(settings(centre_hz=437e6), iq)
    assert (band(plan), plan.signal.offset_hz) == (Band(437e6, (Downlink("unknown", 437e6),)), 0)


def test_the_found_downlinks_may_not_overwrite_the_list(tmp_path, iq):
    (listed := tmp_path / "ours.csv").write_text("name,frequency_hz,mode\nA,436500000,\n")
    (link := tmp_path / "link.csv").symlink_to(listed)
    with pytest.raises(InputError, match="would overwrite the list"):
        make_plan(settings(own={"downlinks": str(listed), "found_downlinks": str(link)}), iq)


def test_no_two_satellites_are_counted_as_one_target(tmp_path, iq):
    rows = "name,frequency_hz,mode\nplumless,436500000,\nbuckeroo,436600000,\n"
    (listed := tmp_path / "ours.csv").write_text(rows)
    with pytest.raises(InputError, match="'plumless' and 'buckeroo' have the same CRC-32"):
        make_plan(settings(own={"downlinks": str(listed)}, centre_hz=436.5e6, rate_hz=1e6), iq)


def test_a_mode_and_a_frequency_can_replace_a_satyaml_file(iq):
    own = {"mode": ["fsk9600-ax25"], "frequency": 437.1e6}
    plan = make_plan(settings(own=own, centre_hz=437e6, rate_hz=1e6), iq)
    assert band(plan) == Band(437.1e6, (Downlink("unknown", 437.1e6, (FSK,)),))
    assert plan.signal.offset_hz == 100e3


def test_one_satellite_is_at_the_centre_with_all_its_modes_and_its_file_is_read_once(tmp_path, iq):
    file = satyaml(tmp_path, "A", {}, {"baudrate": 4800})
    plan = make_plan(settings(file), iq)
    file.unlink()
    assert band(plan) == Band(
        436.5e6, (Downlink("A", 436.5e6, (FSK, SLOW)),), satellites={"A": ANY}
    )
    assert (plan.frequency_hz, plan.signal.offset_hz) == (436.5e6, 0)


def test_a_frequency_that_could_be_either_of_two_is_unknown(tmp_path, iq):
    file = satyaml(tmp_path, "A", {}, {"baudrate": 4800, "frequency": 145.9e6})
    expected = Band(0, (Downlink("A", 0, (FSK, SLOW)),), satellites={"A": ANY})
    assert band(make_plan(settings(file), iq)) == expected


def test_each_frequency_in_the_band_is_a_downlink_and_the_rest_are_named(tmp_path, iq, caplog):
    satyaml(tmp_path, "A", {}, {"frequency": 436.501e6, "baudrate": 4800}, {"frequency": 145.9e6})
    satyaml(tmp_path, "B", {"frequency": 436.1e6}, {"framing": "Morse"})
    satyaml(tmp_path, "C", {"frequency": 436.1e6})
    plan = make_plan(settings(tmp_path, centre_hz=436.4e6, rate_hz=1e6), iq)
    wanted = Downlink("B or C", 436.1e6, (FSK,)), Downlink("A", 436.5e6, (FSK, SLOW))
    assert band(plan).downlinks == wanted
    assert band(plan).frequency_hz - plan.signal.offset_hz == 436.4e6
    for words in (
        "A on 145.9 MHz",
        "B's 'link 1': coherer does not support the framing 'Morse'",
        "told apart",
    ):
        assert words in caplog.text


def test_a_centre_in_a_file_s_name_counts_only_if_it_holds_the_downlink(tmp_path):
    for centre_hz, offset_hz in ((436_450_000, 50e3), (100_000_000, 0)):
        (path := tmp_path / f"gqrx_20260102_030405_{centre_hz}_250000_fc.raw").write_bytes(bytes(8))
        plan = make_plan(settings(satyaml(tmp_path, "A")), str(path))
        assert plan.signal.offset_hz == offset_hz


@pytest.mark.parametrize(
    ("transmitters", "given", "cause"),
    [
        (
            [{"framing": "Morse"}],
            {},
            "cannot receive S0's 'link 0': coherer does not support the framing 'Morse'",
        ),
        ([{}], {"centre_hz": 145e6}, "leaves out S0 on 436.5 MHz"),
        ([{}, {}], {}, "give --centre"),
        ([{}, {}], {"audio": True}, "give one --satellite"),
        ([{}], {"own": {"mode": ["fsk9600-ax25"]}}, "--satellite gives the mode"),
        ([], {"own": {"mode": ["qpsk"]}}, "there is no mode 'qpsk'"),
        ([], {"audio": True, "format": "cf32"}, "16-bit"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, iq, transmitters, given, cause):
    files = [satyaml(tmp_path, f"S{n}", own) for n, own in enumerate(transmitters)]
    with pytest.raises(InputError, match=cause):
        make_plan(settings(*files, **given), iq)


@pytest.mark.parametrize(
    ("channels", "rate_hz", "given", "audio"),
    [(1, 48_000, False, True), (2, 48_000, False, False), (2, 44_100, False, False),
     (2, 48_000, True, True)],
)  # fmt: skip
def test_only_mono_sound_is_audio_unless_the_flag_says_so(
    tmp_path, channels, rate_hz, given, audio
):
    soundfile.write(path := tmp_path / "pass.wav", np.zeros((100, channels)), rate_hz)
    assert make_plan(settings(audio=given), str(path)).signal.audio is audio


def test_a_radio_is_tuned_beside_its_downlink_at_a_rate_that_it_has(tmp_path):
    plan = plan_stream(
        settings(satyaml(tmp_path, "A", {"frequency": 437.1275e6}), path=RADIO), None
    )
    assert (plan.tuning.centre_hz, plan.tuning.rate_hz) == (437.1275e6 - 48e3, 240e3)
    assert plan.signal.offset_hz == 48e3
    assert " on 437.1275 MHz at 240 ksps" in announcement(plan, [])
    with pytest.raises(InputError, match="a radio needs a frequency"):
        plan_stream(settings(path=RADIO), None)


def test_a_radio_is_tuned_to_take_in_most_satellites(tmp_path):
    for name, frequency_hz in {"A": 145.9e6, "B": 435.6e6, "C": 436.5e6, "D": 437.4e6}.items():
        satyaml(tmp_path, name, {"frequency": frequency_hz})
    plan = plan_stream(settings(tmp_path, path=RADIO, rate_hz=2.4e6), None)
    assert [downlink.name for downlink in band(plan).downlinks] == ["B", "C", "D"]
    assert all(
        48e3 <= abs(d.frequency_hz - plan.tuning.centre_hz) <= 960e3 for d in band(plan).downlinks
    )


def test_protocol_defaults_apply_only_to_their_stream_and_the_file_overrides_them(tmp_path):
    (path := tmp_path / "node.toml").write_text(
        "node.drain_s = 3\n[streams.air]\n[streams.sky.input]\nprotocol = 'satellite'\n"
    )
    air, sky = loading.load_streams(path, {}).values()
    assert (air.queue.max_age_s, sky.queue.max_age_s, sky.node.drain_s) == (1, 120, 3)


def test_the_dsp_stage_is_given_the_memory_limit_and_each_channel_s_weight(tmp_path, iq):
    rows = "A,436500000,,", "B,436502000,,3", "C,436600000,,0.5", "D,436700000,,"
    (path := tmp_path / "ours.csv").write_text("\n".join(["name,frequency_hz,mode,weight", *rows]))
    own = {"downlinks": str(path), "max_channel_bytes": 20_000_000}
    given = band(make_plan(settings(own=own, centre_hz=436.6e6, rate_hz=1e6), iq))
    assert given.max_bytes == 20_000_000
    assert [given.weights.get(channel.name, 1) for channel in given.downlinks] == [3, 0.5, 1]


def test_elements_give_a_listed_satellite_its_number_even_if_no_orbit_can_be_used(tmp_path, iq):
    (listed := tmp_path / "list.csv").write_text("name,frequency_hz,mode\nA,436.5e6,\n")
    tle = orbits.write_tle(tmp_path / "tle", orbits.elements("A", 100_123))
    flags = {"input.protocol": "satellite", "decoder.lat": 47, "decoder.lon": 8}
    flags |= {"satellite.downlinks": str(listed), "satellite.tle": str(tle)}
    assert band(make_plan(loading.load(None, flags), iq)).satellites["A"].norad == 100_123
