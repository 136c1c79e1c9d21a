import re

import pytest

from coherer_node import config
from coherer_node.reference import reference
from coherer_queues.errors import InputError
from tests.running import ROOT, refusal

TEXT = '# Zürich\n[queue]\npolicy = "spill"\nmax_frames = 50\n[classes.event]\nweight = 3\n'


def load(tmp_path, data, **overrides):
    (tmp_path / "node.toml").write_bytes(data)
    return config.load(tmp_path / "node.toml", overrides)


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
        ("--watch", "KLM123"),
    ],
)
def test_a_wrong_flag_stops_the_start_with_its_name(sky, flag, value):
    assert flag.strip("-") in refusal("replay", sky, flag, value)


def test_a_stream_s_tables_lie_over_the_others_and_flags_over_both(tmp_path):
    text = TEXT + '[streams.a.queue]\nmax_frames = 9\n[streams.b.decoder]\neffort = "max"\n'
    (tmp_path / "node.toml").write_text(text)
    a, b = config.load_streams(tmp_path / "node.toml", {"decoder.effort": "fast"}).values()
    assert (a.queue.max_frames, b.queue.max_frames, a.queue.policy) == (9, 50, "spill")
    assert a.decoder.effort == b.decoder.effort == "fast"


def test_the_example_is_valid_as_it_is_and_with_every_line_in_use(tmp_path):
    text = (ROOT / "deploy" / "coherer.toml").read_text()
    assert load(tmp_path, text.encode()).output.format == "none"
    single, mark, streams = text.partition("\n# Several radios")
    everything = load(tmp_path, re.sub(r"(?m)^#(?=\S)", "", single).encode())
    assert (everything.radio.serial, everything.output.host) == ("00000001", "0.0.0.0")
    (tmp_path / "node.toml").write_text(single + mark + streams.replace("\n#", "\n"))
    assert len(config.load_streams(tmp_path / "node.toml", {})) == 2


def test_the_reference_page_is_the_declaration():
    page = (ROOT / "docs" / "settings.md").read_text()
    assert reference() in page, "run `python -m coherer_node.reference`, and paste its table"
