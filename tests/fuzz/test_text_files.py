"""Files that a user writes. Each is read, or else refused with a cause."""

import json
import tomllib

import msgspec
import pytest
from click.testing import CliRunner
from sgp4.io import fix_checksum

from coherer_central.fleet.node_lists import read_list
from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_core.uplink.clips import Clip, ClipReason
from coherer_dsp.recordings.recording import Recording
from coherer_dsp.satellite.mode_names import mode_name, read_mode
from coherer_dsp.satellite.orbits import Orbit
from coherer_node.config.loading import load, load_streams
from coherer_node.config.plan import make_plan
from coherer_node.config.quantities import SIZE, parse_quantity
from coherer_node.config.settings import Clips
from coherer_node.config.times import parse_time
from coherer_node.modes.import_command import import_settings
from coherer_node.pipeline.clips.folder import INDEX, ClipFolder, Index, new_name
from coherer_node.satellite.elements.files import read_elements
from coherer_node.satellite.framings_file import read_layouts
from tests.fuzz.mutation import WORDS, chances, damage_bytes, damage_json, damage_text
from tests.node.satellite.elements.test_files import FORMATS, TLES, omm
from tests.support.orbits import EPOCH_S, PLACE, elements

SATYAML = """name: SAT-1
norad: 90001
data: &data {tlm: unknown, csp: {telemetry: csp}}
transports:
  plain: {protocol: KISS KS-1Q, data: [csp]}
  tm: {protocol: TM KISS, virtual_channels: [0, 2], data: [tlm, csp]}
transmitters:
  a: &a {frequency: 436.5e+6, modulation: FSK, baudrate: 9600, deviation: 2400, framing: AX.25}
  b: {<<: *a, modulation: AFSK, baudrate: 1200, af_carrier: 1700, deviation: 500, data: [*data]}
  c:
    frequency: 436.52e+6
    modulation: BPSK
    baudrate: 4800
    framing: CCSDS Concatenated
    frame size: 446
    RS interleaving: 2
    precoding: differential
    transports: [plain, tm]
  d: {<<: *a, framing: GEOSCAN, frame size: 74, transports: [plain], data: [csp]}
"""
DOWNLINKS = """name,frequency_hz,mode,weight,norad
SAT-1,436500000,fsk9600-ax25,2,90001
"SAT, 2","436,540,000",bpsk9600-ccsds-size114-dual,0.5,
SAT-3,436460000,afsk1200-ax25-tones1200+2200,,
"""
MODES = "afsk1200-ax25-tones1200+2200", "bpsk9600.5-ccsds-size446-depth2-dual-dsn", "fsk4800-ax100"
DEFAULTS = {
    "readsb": """RECEIVER_OPTIONS="--device 0 --device-type rtlsdr --gain -10 --ppm 3"
PLACE='--lat 47.4 --lon 8.5' # a comment
DECODER_OPTIONS="${PLACE} --max-range 450 --write-json-every 1 --modeac"
NET_OPTIONS="--net --net-ro-port 30002 --net-bo-port 30005,30006 --net-bi-port 30004 \\
 --net-connector feed.example,30004,beast_reduce_plus_out --net-beast-reduce-interval 0.5"
export JSON_OPTIONS="--json-location-accuracy 2 --write-json /run/readsb"
""",
    "dump1090-fa": """ENABLED=yes
RECEIVER=rtlsdr
RECEIVER_SERIAL=00001090
RECEIVER_GAIN=49.6
RECEIVER_LAT=47.4
RECEIVER_LON=8.5
ERROR_CORRECTION=yes
NET_BEAST_OUTPUT_PORTS=30005,30006
EXTRA_OPTIONS="--ppm=2 --freq 1090000000 --net-bind-address 127.0.0.1"
""",
    "dump1090-mutability": """START_DUMP1090="yes"
DEVICE="0"
GAIN="max"
PPM="-3"
FIX_CRC="yes"
LAT="47.4"
LON="8.5"
MAX_RANGE="300"
RAW_OUTPUT_PORT="30002"
BEAST_INPUT_PORT="30004,30104"
NET_BIND_ADDRESS="127.0.0.1"
JSON_DIR="/run/dump1090-mutability"
JSON_LOCATION_ACCURACY="approximate"
EXTRA_ARGS="--modeac --net-sbs-port 30003"
""",
}
LAYOUTS = """[one]
sync = "0xD391 D391"
length = "byte"
crc = {width = 16, poly = 0x8005, init = 65535, reflected = true}
scrambler = "pn9"
pn9_seed = 511
header = 2
length_offset = -2
[two]
sync = "2dd4"
length = 200
crc = "x25"
code = "reed-solomon"
"""
SETTINGS = """queue = {policy = "spill", max_frames = 100}
output = {jsonl_port = 30100, map = "map"}
[streams.air]
input = {path = "a.cu8", rate_hz = 2.4e6}
decoder.watch = ["4b1234"]
[streams.space]
input = {protocol = "satellite", path = "b.cu8"}
satellite = {mode = ["fsk9600-ax25"], weight = ["A=2"]}
"""


def check(path, text, read, count):
    outcomes = set()
    for chance in chances(count):
        data = damage_text(text, chance).encode()
        path.write_bytes(damage_bytes(data, chance) if chance.random() < 0.1 else data)
        try:
            read(path)
            outcomes.add("read")
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(
    ("setting", "name", "text"),
    [("satellite", "a.yml", SATYAML), ("downlinks", "a.csv", DOWNLINKS)],
    ids=["satyaml", "downlinks"],
)
def test_damaged_satellites_are_refused_or_give_a_plan_for_the_stages(
    tmp_path, setting, name, text
):
    def plan(path):
        flags = {"input.protocol": "satellite", "input.centre_hz": 436.5e6}
        flags[f"satellite.{setting}"] = [str(path)] if setting == "satellite" else str(path)
        made = make_plan(load(None, flags), Recording("", SampleFormat.CU8, 240e3))
        sent = msgspec.json.decode(msgspec.json.encode(made), type=type(made))
        assert sent.part("demodulator").keywords["settings"].downlinks

    check(tmp_path / name, text, plan, 100)


def test_a_damaged_mode_s_name_is_refused_or_names_one_mode():
    read = 0
    for chance in chances(500):
        name = chance.choice(MODES)
        digits = "".join(chance.choice("0159.") if chance.random() < 0.05 else c for c in name)
        try:
            mode = read_mode(chance.choice([damage_text(name, chance), digits]))
        except InputError:
            continue
        read += 1
        assert mode_name(read_mode(mode_name(mode))) == mode_name(mode)
    assert read > 20


def predicts(orbit):
    orbit.warn_if_stale(EPOCH_S)
    orbit.at(EPOCH_S)
    return all(p.rise_s <= p.peak_s <= p.set_s for p in orbit.passes(EPOCH_S, EPOCH_S + 600))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMATS)
def test_damaged_elements_of_each_format_are_refused_or_predict(tmp_path, form):
    path, sound, outcomes = tmp_path / "orbits", omm(TLES[0]), set()
    for chance in chances(20):
        value = chance.choice(
            [*WORDS, "0.9999999", "1e-9", "0001-01-01T00:00", "9999-365T23:59:60"]
        )
        text = FORMATS[form]([sound | {chance.choice(list(sound)): value}])
        path.write_text(damage_text(text, chance) if chance.random() < 0.5 else text)
        try:
            orbits = [Orbit(own, PLACE) for own in read_elements(path).satellites]
        except InputError:
            outcomes.add("refused")
        else:
            outcomes.update(map(predicts, orbits))
    assert outcomes == {True, "refused"}


def test_damaged_elements_are_refused_or_predict_even_if_their_checksums_fit(tmp_path):
    path, sound, read = tmp_path / "a.tle", elements("SAT-1"), 0
    for chance in chances(20):
        lines = [list(sound.first), list(sound.second)]
        for _ in range(chance.randint(1, 3)):
            chance.choice(lines)[chance.randrange(7, 68)] = chance.choice("00000123456789999 -+.eN")
        text = "\n".join([sound.name, *(fix_checksum("".join(line)) for line in lines)])
        path.write_text(damage_text(text, chance) if chance.random() < 0.2 else text)
        try:
            orbits = [Orbit(own, PLACE) for own in read_elements(path).satellites]
        except InputError:
            continue
        assert all(map(predicts, orbits))
        read += len(orbits)
    assert read > 5


@pytest.mark.parametrize("name", DEFAULTS)
def test_damaged_defaults_are_refused_or_imported_as_settings_that_load(tmp_path, name):
    def run(path):
        done = CliRunner().invoke(import_settings, [str(path)], catch_exceptions=False)
        assert done.exit_code == 0
        tomllib.loads(done.stdout)
        (tmp_path / "a.toml").write_text(done.stdout)
        try:
            load(tmp_path / "a.toml", {})
        except InputError as error:
            pytest.fail(f"{error}, from {path.read_text()!r}")

    check(tmp_path / name, DEFAULTS[name], run, 40)


def test_damaged_settings_of_several_streams_are_refused_or_loaded(tmp_path):
    check(tmp_path / "a.toml", SETTINGS, lambda path: load_streams(path, {}), 200)


def test_a_damaged_list_of_nodes_is_refused_or_gives_each_row_a_name(tmp_path):
    def read(path):
        assert all(read_list(path.read_text(errors="replace")).rows)

    check(tmp_path / "a.csv", 'site,name,group\n"a, b",north,alps\nc,south,\n', read, 300)


def test_damaged_framings_are_refused_or_each_have_a_mode(tmp_path):
    def read(path):
        for layout in (layouts := read_layouts(str(path))):
            assert read_mode(f"fsk9600-{layout.name}", layouts).described == layout

    check(tmp_path / "a.toml", LAYOUTS, read, 150)


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (parse_time, ("1h 2m 3.5s", "1:02:03.5", "2026-03-01T12:00:00+01:00")),
        (lambda text: parse_quantity(text, SIZE, whole=True), ("1.5 GiB", "1_000e3", "100MB")),
    ],
    ids=["time", "quantity"],
)
def test_a_damaged_time_or_quantity_is_read_or_refused_with_an_example(parse, texts):
    causes = []
    for chance in chances(1000):
        try:
            parse(damage_text(chance.choice(texts), chance))
        except ValueError as error:
            causes.append(str(error))
    assert causes
    assert all(" like " in cause or "recording" in cause for cause in causes)


def test_a_damaged_index_of_clips_loses_no_clip_and_gives_a_list_that_central_takes(tmp_path):
    name, reason = new_name(ClipReason.REQUEST, at_ns := 10**18), ClipReason.REQUEST
    clip = Clip(name=name, reason=reason, at_ns=at_ns, from_ns=at_ns, to_ns=at_ns, nbytes=4)
    index = json.loads(msgspec.json.encode(Index(clips=[clip], begun=[(at_ns, reason)])))
    (tmp_path / f"{name}.sigmf").write_bytes(b"clip")
    for chance in chances(200):
        data = json.dumps(damage_json(index, chance)).encode()
        (tmp_path / INDEX).write_bytes(chance.choice([data, damage_bytes(data, chance)]))
        folder = ClipFolder(tmp_path, Clips())
        folder.reserve(new_name(reason, at_ns), reason, 1, at_ns)
        listed = msgspec.json.decode(msgspec.json.encode(folder.listing), type=list[Clip])
        assert [(each.name, each.nbytes) for each in listed] == [(name, 4)]
