import re

import pytest

from coherer_core.errors import InputError
from coherer_node.config import loading
from coherer_node.config.plan import plan_streams
from tests.support.running import ROOT, refusal

TEXT = '# Zürich\n[queue]\npolicy = "spill"\nmax_frames = 50\n[classes.event]\nweight = 3\n'


def load(tmp_path, data, **overrides):
    (tmp_path / "node.toml").write_bytes(data)
    return loading.load(tmp_path / "node.toml", overrides)


@pytest.mark.parametrize("data", [TEXT.encode(), TEXT.replace("\n", "\r\n").encode("utf-8-sig")])
def test_flags_override_the_file_and_the_rest_keeps_its_defaults(tmp_path, data):
    loaded = load(tmp_path, data, **{"queue.max_frames": 7, "queue.policy": None})
    assert (loaded.queue.policy, loaded.queue.max_frames, loaded.queue.max_age_s) == ("spill", 7, 1)
    assert (loaded.classes.weights, loaded.classes.reservations[1]) == ((16, 3, 2, 1), 0.1)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("[queue]\nmax_frame = 5", "max_frame"),
        ("[qeue]", "qeue"),
        ("queue = 5", "queue"),
        *(
            (f"[queue]\nmax_frames = {value}", "queue.max_frames")
            for value in (0, -1, 1.5, '"9"', "true", 10**12)
        ),
        ("[queue]\nmax_age_s = nan", "max_age_s"),
        ('[queue]\npolicy = "fifo"', "queue.policy"),
        ("[queue]\nlow_water = 0.9", "low_water"),
        ("[classes.other]\nreservation = 0.9", "reservation"),
        ("version = 2", "version"),
        ('[link]\nlisten = "tcp://0.0.0.0:5590"', "beyond loopback needs"),
        ('[link]\nconnect = "tcp://node.example"', "tcp://HOST:PORT"),
        ('[output]\nconnect = ["feed.example:30004"]', "connect"),
        ('[radio]\ndevice = 1\nserial = "2"', "not both"),
        ('[streams."../x".input]', "streams"),
        ("[streams.air.queue]\nsize = 1", "stream air.*size"),
        ("[queue", "not valid TOML"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
        pytest.param("#" * (2 << 20), "over 1 MB", id="large"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(tmp_path, text, name):
    with pytest.raises(InputError, match=name):
        load(tmp_path, text.encode())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("queue.max_frame = 5", "no setting `queue.max_frame`, but there is `queue.max_frames`"),
        ("decoder.lat = 91", "`decoder.lat` must be a number from -90 to 90"),
        ("radio.gain_db = 'high'", "`radio.gain_db` must be auto or a number from 0 to 102"),
        ("queue.policy = 'fifo'", "`queue.policy` must be one of drop-oldest, drop-newest"),
        ("input.swap_iq = 'yes'", "`input.swap_iq` must be true or false, without quotes"),
        ("radio.serial = 1090", "`radio.serial` must be text, in quotes"),
        ("decoder.watch = '4840d6'", "`decoder.watch` must be a list"),
        ("output.beast_in_ports = [0]", "each of `output.beast_in_ports` must be a whole number"),
    ],
)
def test_the_error_for_a_wrong_setting_says_what_is_allowed(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text.encode())


def test_another_encoding_is_refused_with_the_fix(tmp_path):
    with pytest.raises(InputError, match="save it as UTF-8"):
        load(tmp_path, TEXT.encode("utf-16"))


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--max-frames", "0"),
        ("--max-frames", "2.5"),
        ("--speed", "0"),
        ("--loop", "0"),
        ("--watch", "KLM-123"),
    ],
)
def test_a_wrong_flag_stops_the_start_with_its_name(sky, flag, value):
    assert flag.strip("-") in refusal("replay", sky, flag, value)


def test_a_stream_s_tables_override_the_shared_ones_and_flags_override_both(tmp_path):
    text = TEXT + '[streams.a.queue]\nmax_frames = 9\n[streams.b.decoder]\neffort = "max"\n'
    (tmp_path / "node.toml").write_text(text)
    a, b = loading.load_streams(tmp_path / "node.toml", {"decoder.effort": "fast"}).values()
    assert (a.queue.max_frames, b.queue.max_frames, a.queue.policy) == (9, 50, "spill")
    assert a.decoder.effort == b.decoder.effort == "fast"


def test_the_example_receives_ships_once_its_protocol_is_changed(tmp_path, caplog):
    text = loading.EXAMPLE.replace("[input]\n", '[input]\nprotocol = "ais"\n', 1).encode()
    output = load(tmp_path, text).output
    assert not any((output.map, output.raw_port, output.beast_in_ports))
    assert output.http_port == 8090
    assert "ignoring output.map, output.raw_port, output.beast_in_ports" in caplog.text
    assert load(tmp_path, text, **{"output.raw_port": 30002}).output.raw_port == 30002
    assert load(tmp_path, loading.EXAMPLE.encode()).output.raw_port == 30002


def test_the_example_is_valid_as_it_is_and_with_every_line_in_use(tmp_path):
    text = (ROOT / "deploy" / "coherer.toml").read_text()
    assert load(tmp_path, text.encode()).output.format == "none"
    single, mark, streams = text.partition("\n# Several radios")
    everything = load(tmp_path, re.sub(r"(?m)^#(?=\S)", "", single).encode())
    assert (everything.radio.serial, everything.output.host) == ("00000001", "0.0.0.0")
    text = re.sub(r"(?m)^#(?=\S)", "", single + mark + streams)
    east, west, sea = planned(tmp_path, text)
    assert [s.output.map for s in (east, west, sea)] == ["/run/readsb", "/run/readsb/west", None]
    assert sea.record.folder == "/var/lib/coherer/samples/sea"
    assert (sea.decoder.watch, sea.output.connect, west.decoder.watch) == ((), (), ("4840d6",))


def planned(tmp_path, text, **flags):
    """Return each stream's settings, once `run` has accepted them. No radio is opened."""
    (tmp_path / "node.toml").write_text(text)
    streams = loading.load_streams(
        tmp_path / "node.toml", flags | {"input.path": "rtl_tcp://[::1]"}
    )
    return [plan.settings for plan in plan_streams(streams)]


def three(shared="", sea="", a="", b=""):
    """Return a settings file with an AIS stream and two Mode S streams, and their own lines."""
    own = {"sea": f"input.protocol = 'ais'\n{sea}", "a": a, "b": b}
    return shared + "".join(f"\n[streams.{n}]\nradio.serial = '{n}'\n{t}" for n, t in own.items())


def test_each_stream_takes_the_shared_settings_that_it_can_use(tmp_path):
    shared = """decoder.watch = ["4840d6", "244660123"]
        [output]
        format = "avr"
        connect = ["beast://h:1", "nmea+udp://h:2", "jsonl://h:3"]
        beast_port = 1
        nmea_port = 2
        mlat_port = 4
        sbs_port = 0"""
    flags = {"output.jsonl_port": 3, "output.map": "m", "record.folder": "r"}
    streams = planned(tmp_path, three(shared, b="output.jsonl_port = 5"), **flags)
    sea, a, b = outputs = [settings.output for settings in streams]
    assert [
        (o.beast_port, o.nmea_port, o.jsonl_port, o.mlat_port, o.sbs_port) for o in outputs
    ] == [
        (None, 2, 3, None, 0),
        (1, None, None, 4, 0),
        (None, None, 5, None, 0),
    ]
    assert [(o.format, o.map) for o in outputs] == [("jsonl", None), ("avr", "m"), ("avr", "m/b")]
    assert sea.connect == ("nmea+udp://h:2", "jsonl://h:3")
    assert a.connect == b.connect == ("beast://h:1", "jsonl://h:3")
    assert [s.decoder.watch for s in streams] == [("244660123",), ("4840d6",), ("4840d6",)]
    assert [s.record.folder for s in streams] == ["r/sea", "r/a", "r/b"]


def test_a_shared_setting_that_only_one_stream_uses_is_unchanged(tmp_path):
    shared = "record.folder = 'r'\noutput = {map = 'm', beast_port = 1}"
    own = "record.folder = 'r/b'\noutput = {map = 'm', host = '::1'}"
    _, a, b = planned(tmp_path, three(shared, sea="record.folder = 's'", b=own))
    assert (a.record.folder, a.output.map, b.output.map) == ("r", "m/a", "m")
    assert a.output.beast_port == b.output.beast_port == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (three(a="output.map = 'm'", b="output.map = './m/'"), "a and b.*own output.map"),
        (three(sea="record.folder = 'r'", b="record.folder = 'r'"), "sea and b.*record.folder"),
        (three("output.map = 'm'", sea="output.map = 'n'"), "sea: AIS has no files for a map"),
        (three(sea="output.beast_port = 1"), "sea: AIS has no output 'beast'"),
        (three(a="decoder.watch = ['244660123']"), "a: cannot watch"),
        (three("decoder.watch = ['KLM-123']"), "cannot watch"),
        (three("output.connect = ['morse://h:1']"), "no output 'morse'"),
        (three("output.mlat_port = 1"), "give output.map"),
        ("output.map = 'm'\n[streams.sea]\ninput.protocol = 'ais'", "no files for a map"),
    ],
)
def test_a_stream_s_own_wrong_setting_and_one_that_no_stream_can_use_are_refused(
    tmp_path, text, cause
):
    with pytest.raises(InputError, match=cause):
        planned(tmp_path, text)
