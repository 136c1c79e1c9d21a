import pytest

from coherer_core.errors import InputError
from coherer_node.config.feeding import station_uuid
from coherer_node.config.settings import Output
from tests.node.config.test_settings import planned, three

UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"
PLUS = "output.connect = ['beast-reduce-plus://h:1']\n"


@pytest.mark.parametrize(
    "text", [f"{UUID}\n", f"\ufeff{UUID.upper()}\r\n\r\n", f" {{{UUID}}}", UUID.replace("-", "")]
)
def test_a_uuid_is_read_as_people_save_it(tmp_path, text):
    (path := tmp_path / "uuid").write_bytes(text.encode())
    assert station_uuid(Output(uuid_file=str(path))) == UUID


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"output.uuid = '{UUID[:-1]}'", "`uuid` is not a UUID"),
        (f"output.connect = ['beast-reduce-plus://h:1?uuid={UUID}0']", "`connect` is not a UUID"),
        (f"output.connect = ['beast-reduce-plus+udp://h:1?uuid={UUID}']", "plus://HOST:PORT"),
        ("output.uuid_file = 'twice'", "the text in twice is not a UUID"),
        ("output.uuid_file = 'wide'", "save it as UTF-8"),
        ("output.beast_in = ['h:30005']", "tcp://HOST:PORT"),
        ("input.protocol = 'ais'\noutput.beast_in_ports = [1]", "AIS takes no messages"),
    ],
)
def test_a_wrong_setting_stops_the_start_and_shows_no_uuid(tmp_path, monkeypatch, text, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "twice").write_text(f"{UUID}\n{UUID}\n")
    (tmp_path / "wide").write_text(UUID, "utf-16")
    with pytest.raises(InputError, match=cause) as refusal:
        planned(tmp_path, text)
    assert UUID[:8] not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLUS, "the settings give none"),
        (PLUS + "output.uuid_file = 'absent'", "cannot be read (No such file"),
        (PLUS + "output.uuid_file = '/dev/null'", "is empty"),
        (PLUS + f"output.uuid = '{UUID}'", None),
        (PLUS.replace(":1", f":1?uuid={UUID}"), None),
        (PLUS.replace("-plus", ""), None),
    ],
)
def test_a_feed_that_lacks_its_uuid_warns(tmp_path, caplog, text, cause):
    planned(tmp_path, text)
    assert [cause in message for message in caplog.messages] == [True] * bool(cause)


def test_readsb_s_names_for_formats_are_accepted():
    names = "beast_out", "beast_reduce_out", "beast_reduce_plus_out", "raw_out+udp", "sbs_out"
    ours = "beast", "beast-reduce", "beast-reduce-plus", "raw+udp", "sbs"
    given = Output(connect=tuple(f"{name}://h:1" for name in names))
    assert given.connect == tuple(f"{name}://h:1" for name in ours)


def test_one_stream_takes_other_receivers_and_one_has_the_page_s_port(tmp_path):
    shared = f"""[output]
        beast_in = ["tcp://h:1"]
        beast_in_ports = [81]
        http_port = 80
        uuid = "{UUID}"
        connect = ["beast_reduce_plus_out://h:1"]"""
    streams = planned(tmp_path, three(shared, b="output.uuid_file = 'own'"))
    outputs = [settings.output for settings in streams]
    assert [(o.beast_in, o.beast_in_ports, o.http_port, len(o.connect)) for o in outputs] == [
        ((), (), 80, 0),
        (("tcp://h:1",), (81,), None, 1),
        ((), (), None, 1),
    ]
    assert [output.uuid for output in outputs] == [UUID, UUID, None]
