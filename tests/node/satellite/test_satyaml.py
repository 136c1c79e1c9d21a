import time

import pytest

from coherer_core.errors import InputError
from coherer_dsp.satellite.contents import Contents
from coherer_dsp.satellite.downlink import Mode
from coherer_node.satellite.satyaml import read_satellite, read_satellites
from tests.support.satyaml import satyaml

TWO = """\
name: 0123
norad: 99999
data:
  &tlm Telemetry: unknown
transmitters:
  fast: &fast
    frequency: 436.5e+6
    modulation: FSK
    baudrate: 9600
    framing: AX100 ASM+Golay
    scrambler: none
    deviation: -2400
    data:
    - *tlm
  slow:
    <<: *fast
    frequency: 145.825e6
    modulation: AFSK
    baudrate: 1200
    framing: AX.25
    af_carrier: 1800
    deviation: 600
"""
CCSDS = {"modulation": "BPSK", "framing": "CCSDS Concatenated"}
BOMB = "a0: &a0 {x: y}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [{', '.join([f'*a{n}'] * 9)}]}}\n" for n in range(12)
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_numbers_anchors_and_several_transmitters_are_read(tmp_path, encoding):
    (path := tmp_path / "two.yml").write_text(TWO, encoding, newline="\r\n")
    assert read_satellite(path) == (
        "0123",
        [
            (436.5e6, Mode("fsk", 9600, "ax100-golay", -2400, randomised=False), Contents()),
            (145.825e6, Mode("afsk", 1200, "ax25", 600, 1800), Contents()),
        ],
        [],
        99999,
    )


def test_ccsds_has_the_dual_basis_unless_the_file_says_otherwise(tmp_path):
    options = {
        "RS Basis": "conventional", "frame size": 892, "RS interleaving": 4, "scrambler": "none",
        "precoding": "differential", "convolutional": "NASA-DSN uninverted",
    }  # fmt: skip
    plain, full = read_satellite(satyaml(tmp_path, "A", CCSDS, CCSDS | options)).transmitters
    assert plain.mode == Mode("bpsk", 9600, "ccsds-concatenated", dual_basis=True)
    assert full.mode == Mode(
        "bpsk", 9600, "ccsds-concatenated", randomised=False, frame_size=892, interleaving=4,
        differential=True, convolutional="NASA-DSN uninverted",
    )  # fmt: skip


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"framing": "Morse"}, "does not support the framing 'Morse'"),
        ({"modulation": "FSK subaudio"}, "does not support the modulation 'FSK subaudio'"),
        ({"baudrate": 75000}, "does not support the baud rate 75000"),
        ({"baudrate": "nan"}, "does not support the baud rate nan"),
        ({"baudrate": "9k6"}, "`baudrate` must be a number, not '9k6'"),
        ({"baudrate": [9600]}, "`baudrate` must be one value"),
        ({"framing": None}, "`framing` is missing"),
        ({"frequency": 436.5}, "`frequency` must be in Hz"),
        ({"deviation": "inf"}, "does not support the deviation inf"),
        (CCSDS | {"frame size": 224}, "`frame size` of 224 does not fit"),
        (CCSDS | {"frame size": 0}, "does not support the frame size 0"),
        (CCSDS | {"RS interleaving": 0}, "does not support the RS interleaving 0"),
        (CCSDS | {"RS basis": "Berlekamp"}, "does not support the RS basis 'Berlekamp'"),
    ],
)
def test_an_unsupported_transmitter_is_named_and_the_others_are_kept(tmp_path, change, cause):
    satellite = read_satellite(satyaml(tmp_path, "A", change, {}))
    assert len(satellite.transmitters) == 1
    (unsupported,) = satellite.unsupported
    assert unsupported.startswith("'link 0': ")
    assert cause in unsupported


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no `transmitters`"),
        (b"name: A\ntransmitters: [a]", "no `transmitters`"),
        (b"transmitters: {a: b}", "`name` is missing"),
        (b"name: A\n\ttransmitters:", "on line 2"),
        (b"name: caf\xe9", "not UTF-8"),
        (b"name: !!python/name:os.getcwd", "tag"),
        (b"name: !!bool maybe", "tag"),
        (b"#" * 100_000, "over 64 kB"),
        (b"[" * 60_000, "nested over"),
        (BOMB.encode(), "aliases"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_is_not_satyaml_is_refused_quickly(tmp_path, data, cause):
    (path := tmp_path / "bad.yml").write_bytes(data)
    began_s = time.process_time()
    with pytest.raises(InputError, match=f"bad.yml is not SatYAML: .*{cause}"):
        read_satellite(path)
    assert time.process_time() - began_s < 3


def test_a_folder_gives_each_of_its_files_once(tmp_path):
    with pytest.raises(InputError, match="has 0 .yml files"):  # noqa: RUF043
        read_satellites([str(tmp_path)])
    first, _ = satyaml(tmp_path, "A"), satyaml(tmp_path, "B")
    (tmp_path / "._A.yml").write_bytes(b"\0\5")
    (tmp_path / "notes.txt").write_text("[")
    assert [s.name for s in read_satellites([str(tmp_path), str(first)])] == ["A", "B"]
