import tomllib

import pytest
from click.testing import CliRunner

from coherer_node.config import loading
from coherer_node.modes.import_command import import_settings
from coherer_node.modes.importing.assignments import read_assignments
from tests.support.running import coherer, refusal

UUID = "01234567-89ab-4def-8123-456789abcdef"
READSB = f"""\
# The roof's receiver; don't touch
FEED=feed.example
RECEIVER_OPTIONS="--device 00001090 --device-type rtlsdr --gain -10 --ppm 2"
export DECODER_OPTIONS='--lat=-33.9 --lon 151.2 --max-range 450 --modeac'  # the mast
NET_OPTIONS="--net --net-ro-port 30002 --net-bi-port 30004,30104 \\
    --net-bo-port 30005,31005 --net-ri-port 30001 --net-beast-reduce-interval 0.5"
NET_OPTIONS="$NET_OPTIONS --net-connector ${{FEED}},30004,beast_reduce_plus_out,uuid={UUID}
    --net-connector=::1,30005,beast_in --net-connector a.example,1,sbs_out,b.example,2
    --net-connector localhost,2947,gpsd_in"
JSON_OPTIONS="--write-json-every 1 --heatmap 30"
"""
FA = """\
ENABLED=yes
RECEIVER=rtlsdr
RECEIVER_SERIAL=1
RECEIVER_GAIN=60
ADAPTIVE_DYNAMIC_RANGE=no
ADAPTIVE_MAX_GAIN=40
RECEIVER_LAT=
NET_RAW_OUTPUT_PORTS=30002
NET_BEAST_OUTPUT_PORTS=31005
EXTRA_OPTIONS="--net-bind-address 127.0.0.1"
CONFIG_STYLE=6
"""


@pytest.fixture
def imported(tmp_path, caplog):
    def run(text, name="readsb"):
        """The settings as `run` loads them, and what was named as not carried over."""
        caplog.clear()
        (tmp_path / name).write_text(text)
        done = CliRunner().invoke(import_settings, [str(tmp_path / name)], catch_exceptions=False)
        (tmp_path / "out.toml").write_text(done.stdout)
        assert all(f"# {message}\n" in done.stdout for message in caplog.messages)
        left = [line.split(": ")[1] for line in caplog.messages if line.startswith("not carried")]
        return loading.load(tmp_path / "out.toml", {}), left

    return run


@pytest.mark.parametrize("text", [READSB, "\ufeff" + READSB.replace("\n", "\r\n")])
def test_a_feeder_keeps_its_radio_ports_and_feeds_and_is_told_the_rest(imported, text):
    settings, left = imported(text)
    radio, output = settings.radio, settings.output
    assert (settings.input.path, radio.serial, radio.gain_db) == ("rtlsdr", "00001090", 58.6)
    assert (radio.ppm, settings.decoder.receiver) == (2, (-33.9, 151.2))
    assert (output.format, output.map, output.host) == ("none", "/run/readsb", "0.0.0.0")
    assert (output.raw_port, output.avr_port, output.sbs_port) == (30002, 0, 0)
    assert (output.beast_port, output.beast_in_ports) == (30005, (30004, 30104))
    assert (output.beast_in, output.reduce_interval_s) == (("tcp://[::1]:30005",), 0.5)
    feed = f"beast-reduce-plus://feed.example:30004?uuid={UUID}"
    assert (output.connect, settings.modes.mode_ac) == ((feed, "sbs://a.example:1"), True)
    assert sorted(left) == [
        "--heatmap 30",
        "--max-range 450",
        "--net-bo-port 30005,31005",
        "--net-connector a.example,1,sbs_out,b.example,2",
        "--net-connector localhost,2947,gpsd_in",
        "--net-ri-port 30001",
    ]


def test_dump1090_fa_s_variables_mean_what_its_start_script_makes_of_them(imported):
    settings, left = imported(FA, "old")
    output = settings.output
    assert (settings.radio.device, settings.radio.gain_db, output.host) == (1, 58.6, "127.0.0.1")
    assert (output.raw_port, output.sbs_port, output.beast_port) == (30002, 0, 31005)
    assert (output.map, left) == ("/run/dump1090-fa", ["ADAPTIVE_MAX_GAIN=40"])
    assert not output.exact_place
    assert imported(FA + "JSON_LOCATION_ACCURACY=2")[0].output.exact_place
    assert imported(FA + "ADAPTIVE_DYNAMIC_RANGE=yes")[0].radio.gain_db == "auto"
    settings, left = imported(FA + "OVERRIDE_OPTIONS='--gain 20'")
    assert (settings.radio.gain_db, settings.output.beast_port) == (20, 0)
    assert "NET_BEAST_OUTPUT_PORTS=31005" in left


def test_net_opens_the_usual_ports_of_a_dump1090_and_none_of_readsb(imported):
    text = 'NET_OPTIONS="--net --mlat --net-sbs-port 0"'
    output = imported(text, "dump1090-fa")[0].output
    assert (output.avr_port, output.raw_port, output.sbs_port) == (30002, 0, 0)
    assert (output.beast_port, output.beast_in_ports) == (30005, (30004, 30104))
    assert imported(text)[0].output.beast_port == 0


def test_dump1090_mutability_s_file_is_read(imported):
    settings, left = imported('GAIN="max"\nLAT="1"\nLON="2"\nJSON_DIR="/run/x"\nLOGFILE=/x', "old")
    assert (settings.radio.gain_db, settings.decoder.receiver) == (49.6, (1, 2))
    assert (settings.output.map, left[-1]) == ("/run/x", "LOGFILE=/x")


@pytest.mark.parametrize(
    ("text", "gain_db"),
    [
        ("RECEIVER_GAIN=60", 58.6), ('RECEIVER_GAIN="-10"', 58.6), ("RECEIVER_GAIN=max", 58.6),
        ("RECEIVER_GAIN=55", 58.6), ("RECEIVER_GAIN=53", 49.6), ("GAIN=agc", 58.6),
        ("GAIN=60", 49.6), ('RECEIVER_OPTIONS="--gain 52"', 58.6),
        ('RECEIVER_OPTIONS="--gain 51"', 49.6),
    ],
)  # fmt: skip
def test_the_tuner_s_extra_step_is_kept_wherever_the_old_program_took_it(imported, text, gain_db):
    assert imported(text)[0].radio.gain_db == gain_db


PLACE = 'PIAWARE_LAT="47.1"\nPIAWARE_LON="-8.5"\n'


@pytest.mark.parametrize(
    ("text", "place", "position", "words"),
    [
        (FA, PLACE, (47.1, -8.5), "is PiAware's"),
        (FA + "RECEIVER_LAT=1", "\ufeff" + PLACE.replace("\n", "\r\n"), (47.1, -8.5), "PiAware's"),
        (FA + "RECEIVER_LAT=1\nRECEIVER_LON=2", PLACE, (1, 2), ""),
        ('DECODER_OPTIONS="--lat 0 --lon 0"', PLACE, (47.1, -8.5), "is PiAware's"),
        (FA, 'PIAWARE_LAT="97"\nPIAWARE_LON="1"', None, "has no valid PIAWARE_LAT"),
        (FA, None, None, "no position was found"),
    ],
)
def test_piaware_s_place_serves_a_file_with_none(
    imported, tmp_path, caplog, text, place, position, words
):
    (tmp_path / "etc/default").mkdir(parents=True)
    (tmp_path / "var/cache/piaware").mkdir(parents=True)
    if place:
        (tmp_path / "var/cache/piaware/location.env").write_text(place)
    assert imported(text, "etc/default/dump1090-fa")[0].decoder.receiver == position
    assert words in caplog.text


def test_a_file_that_receives_the_settings_is_closed_to_other_users(tmp_path):
    (tmp_path / "readsb").write_text(READSB)
    with (tmp_path / "node.toml").open("w") as output:
        (tmp_path / "node.toml").chmod(0o644)
        coherer("import-settings", tmp_path / "readsb", capture_output=False, stdout=output)
    assert (tmp_path / "node.toml").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("options", "setting", "value"),
    [
        ("--device 0", "device", 0),
        ("--device 1090", "serial", "1090"),
        ("--gain auto-verbose", "gain_db", "auto"),
        ("--gain\N{NO-BREAK SPACE}MAX", "gain_db", 58.6),
        ("--gain 0", "gain_db", 0),
        ("--gain 10 --gain=43.9", "gain_db", 43.9),
        ("--device-type hackrf --gain 32 --hackrf-vgagain 20", "gain_db", 52),
        ("--enable-biastee", "bias_tee", True),
    ],
)
def test_a_radio_s_options(imported, options, setting, value):
    assert getattr(imported(f'RECEIVER_OPTIONS="{options}"')[0].radio, setting) == value


@pytest.mark.parametrize(
    "option",
    [
        "--gain loud", "--gain nan", "--gain", "--ppm 5000", "--lat 51", "--net-bo-port 99999",
        "--write-json $ELSEWHERE", "--net-connector host", "--device-type bladerf", "--net-only",
        "--net-connector a,1,beast_reduce_plus_out,uuid=none", "stray",
    ],
)  # fmt: skip
def test_an_option_that_cannot_be_used_is_named_and_the_rest_still_loads(imported, option):
    assert imported(f'RECEIVER_OPTIONS="{option}"')[1] == [option]


def test_assignments_are_read_as_a_shell_reads_them():
    text = 'A=1 B=\'$A\' # c\nC=a#b\\ $A; C+="\\$A\\""\nD=${E:-2}\nF=--x --y 1\nif true\n'
    found = read_assignments(text)
    assert found.values == {"A": "1", "B": "$A", "C": 'a#b 1$A"', "D": "2", "F": "--x --y 1"}
    assert found.commands == ["if true"]


def test_the_file_is_never_run_and_its_text_stays_text(tmp_path):
    ran, folder = tmp_path / "ran", '/run/é"\\[x]'
    text = f"touch {ran}\nA=$(touch {ran})\nB='\n[mqtt]\x1b'\nJSON_OPTIONS=\"--write-json '$D'\""
    (tmp_path / "readsb").write_text(f"D='{folder}'\n{text}")
    done = coherer("import-settings", tmp_path / "readsb")
    tables = tomllib.loads(done.stdout)
    assert (tables["output"]["map"], list(tables)) == (folder, ["output", "node"])
    assert f"not carried over: touch {ran}" in done.stderr
    assert not ran.exists()


@pytest.mark.parametrize(
    ("text", "cause"), [('\nNET_OPTIONS="--net\n', "line 2"), ("A=1", "none of the variables")]
)
def test_a_file_that_cannot_be_read_is_refused(tmp_path, text, cause):
    (tmp_path / "readsb").write_text(text)
    assert cause in refusal("import-settings", tmp_path / "readsb")
