"""Framings that a user adds, by the examples in docs/satellites.md and examples/framing."""

import json
import re
import shutil
from pathlib import Path

import msgspec
import pytest

import coherer as api
from coherer_core.errors import InputError
from coherer_decoder.satellite.decoder import Decoder
from coherer_dsp.satellite.layouts import CRCS, Layout
from coherer_dsp.satellite.mode_names import read_mode
from coherer_node.satellite.downlink_list import read_downlinks
from coherer_node.satellite.framings_file import read_layouts
from coherer_node.satellite.satyaml import read_satellite
from tests.decoder.satellite.batches import burst, framed
from tests.fuzz.mutation import chances, damage_text
from tests.support.nodes import Node
from tests.support.running import ROOT, coherer
from tests.support.satyaml import satyaml

SATELLITE = "--protocol", "satellite"
PAGE = (ROOT / "docs" / "satellites.md").read_text()
MINE = re.findall(r"```toml\n# mine.toml\n(.*?)```", PAGE, re.S)[0]
LAYOUT = Layout("mysat", "d391d391", "byte", CRCS["cc11xx"], "pn9")


def read(folder, text):
    (folder / "mine.toml").write_bytes(text.encode())
    return read_layouts(str(folder / "mine.toml"))


def synthesised(path, *flags):
    coherer("synth", path, *SATELLITE, "--seconds", 2, "--snr", 18, 22, *flags)
    sent = [line.split()[1] for line in Path(f"{path}.truth").read_text().splitlines()]
    assert len(sent) > 1
    return sent


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("framings")
    read(folder, MINE)
    path, file = folder / "pass_48k.cf32", folder / "mine.toml"
    return path, file, synthesised(path, "--framings", file, "--mode", "fsk4800-mysat")


@pytest.mark.parametrize("mode", [[], ["fsk4800-mysat"]])
def test_a_described_framing_is_received_with_its_mode_and_with_none(recording, mode):
    path, file, sent = recording
    messages = api.decode(path, protocol="satellite", settings={"framings": file, "mode": mode})
    heard = [(m.data.hex(), m.fields["mode"]) for m in messages]
    assert heard == [(data, "fsk4800-mysat") for data in sent]


@pytest.mark.long
def test_a_node_finds_a_described_framing_in_spilled_frames(recording, tmp_path):
    path, file, sent = recording
    overload = "--speed", 8, "--max-frames", 1, "--max-frames-per-s", 2, "--policy", "spill"
    with Node(tmp_path, "replay", path, *SATELLITE, "--framings", file, *overload, rate=()) as node:
        node.finish()
    assert sorted(m["hex"] for m in node.records("message")) == sorted(sent)
    assert any(m.get("late") for m in node.records("message"))
    assert "was not loaded" not in node.log


def test_a_frame_decodes_with_no_settings():
    mode = read_mode("fsk9600-mysat", [LAYOUT])
    batch = framed(burst(b"from orbit", mode), [mode])
    assert Decoder(batch.signal, "fast").decode(batch).messages["payload"].tolist() == [
        b"from orbit"
    ]


def test_satyaml_and_a_list_may_name_a_described_framing(tmp_path):
    (tmp_path / "list.csv").write_text("name,frequency_hz,mode\nA,436500000,fsk9600-mysat\n")
    [entry] = read_downlinks(tmp_path / "list.csv", [LAYOUT])
    [sent] = read_satellite(satyaml(tmp_path, "A", {"framing": "MySat"}), [LAYOUT]).transmitters
    assert entry.downlink.modes == (sent.mode,) == (read_mode("fsk9600-mysat", [LAYOUT]),)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + MINE.replace("\n", "\r\n"),
        MINE.replace("mysat", "MySat").replace("pn9", "PN9"),
        MINE.replace("d391d391", "0xD3 0x91 0xD3 0x91"),
        MINE.replace('"cc11xx"', "{width = 16, poly = 0x8005, init = 0xffff}"),
    ],
)
def test_other_spellings_give_the_same_framing(tmp_path, text):
    assert read(tmp_path, text) == (LAYOUT,)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[mysat]", "", "outside any table"),
        ("mysat", "geoscan", "name is taken"),
        ("mysat", '"my sat"', "`name` must be"),
        ("sync", "synch", "no key `synch`, but there is `sync`"),
        ('"d391d391"', "0xd391d391", "`sync` must be 2 to 8 bytes in hex, in quotes"),
        ("d391d391", "aaaa", "only a preamble"),
        ('length = "byte"', "", "`length` is missing"),
        ('"byte"', "5000", "`length` must be"),
        ('"byte"', '250\ncode = "reed-solomon"', "255 bytes in all"),
        ("pn9", "pn15", "`scrambler` must be one of"),
        ("cc11xx", "none", "needs a `crc` or a `code`"),
        ("cc11xx", "crc8", "`crc` must be one of cc11xx"),
        ('"cc11xx"', "{width = 16, poly = 0x18005}", "must fit 16 bits"),
    ],
)
def test_a_wrong_description_is_refused_with_its_cause(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, MINE.replace(old, new))


def test_a_damaged_file_is_refused_or_gives_a_layout_that_a_frame_can_carry(tmp_path):
    text, refused = MINE + 'header = 2\ncrc_order = "big"\nlsb_first = true\n', 0
    for chance in chances(200):
        try:
            layouts = read(tmp_path, damage_text(text, chance))
        except InputError:
            refused += 1
        else:
            assert (
                msgspec.json.decode(msgspec.json.encode(layouts), type=tuple[Layout, ...])
                == layouts
            )
    assert refused > 50


@pytest.mark.long
def test_a_plug_in_s_framing_is_simulated_and_found_beside_broken_plug_ins(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples" / "framing", tmp_path, dirs_exist_ok=True)
    (tmp_path / "others.py").write_text(
        "from coherer.satellite import *\n"
        "SIMPLE = Layout('simple', 'c0ffee11', 20, CRCS['x25'])\n"
        "NO_CODE = Framing('no-code', 'No code', (), 'absent:DEFRAMER', '', 100, 'code')\n"
    )
    (folder := tmp_path / "twice-1.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: twice\nVersion: 1\n")
    (folder / "entry_points.txt").write_text(
        "[coherer.framings]\ntwice = twice_line:FRAMING\nsimple = others:SIMPLE\n"
        "no-code = others:NO_CODE\nbroken = absent:FRAMING\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    paths, modes = [tmp_path / "a.cf32", tmp_path / "b.cf32"], ["fsk9600-twice", "fsk9600-simple"]
    sent = [(d, m) for p, m in zip(paths, modes, strict=True) for d in synthesised(p, "--mode", m)]
    (both := tmp_path / "both_48k.cf32").write_bytes(b"".join(p.read_bytes() for p in paths))
    done = coherer("decode", both, *SATELLITE)
    assert [(m["hex"], m["mode"]) for m in map(json.loads, done.stdout.splitlines())] == sent
    assert "leaving out the framing broken" in done.stderr
    assert "cannot load the deframer absent:DEFRAMER" in done.stderr
