"""The headers, side files and split files of other recorders."""

import struct
import tarfile
import zlib

import numpy as np
import pytest
import zstandard

from coherer_core.errors import InputError
from coherer_core.frames.samples import complex_samples
from coherer_dsp.recordings.finding import find_recordings
from coherer_dsp.recordings.identification import identify_recording
from tests.dsp.recordings.test_parts import check_parts
from tests.dsp.recordings.test_recordings import AUXI, PAIRS, START_NS, samples_of, wav
from tests.dsp.recordings.test_sigmf import DATA, write

VALUES = np.array([-1, -0.5, 0, 0.25, 2**-7, 0.75])


def identify(path, data):
    path.write_bytes(data)
    return identify_recording(str(path))


def values_of(recording):
    raw = np.frombuffer(samples_of(recording), np.uint8).copy()
    return complex_samples(raw, recording.sample_format).view("f4")


def sdriq(bits, start=START_NS // 10**6 + 678):
    header = struct.pack("<IQQII", 288_000, 162_000_000, start, bits, 0)
    samples = (VALUES * 2 ** (bits - 1)).astype("<i2" if bits == 16 else "<i4")
    return header + struct.pack("<I", zlib.crc32(header)) + samples.tobytes()


def ziq(body, compressed=False):
    return b"ZIQ_" + struct.pack("<?BQQ", compressed, 16, 288_000, 2) + b"{}" + body


def console_auxi(previous="", encoding="utf-16-le"):
    text = (
        '<?xml version="1.0"?>\r\n<SDR-XML-Root><Definition RadioCenterFreq="162000000" '
        f'Filename="02-Jan-2026 110405.678 162.000MHz.wav" PreviousFile="{previous}" '
        f'UTCSeconds="{START_NS // 10**9}"/></SDR-XML-Root>'
    ).encode(encoding)
    return b"auxi" + struct.pack("<I", len(text)) + text + bytes(len(text) % 2)


def hdsdr_auxi(following):
    return AUXI[:76] + following.encode().ljust(96, b"\0")


@pytest.mark.parametrize(
    ("endings", "dtype", "scale", "zero"),
    [
        ("u8 complex16u", "u1", 128, 128),
        ("s8 C8 sc8 complex16s", "i1", 128, 0),
        ("s16 C16 sc16 complex32s", "<i2", 2**15, 0),
        ("cu16 complex32u", "<u2", 2**15, 2**15),
        ("cs32", "<i4", 2**31, 0),
        ("f32 fc32 Cfile complex", "<f4", 1, 0),
        ("cf64", "<f8", 1, 0),
    ],
)
def test_a_raw_file_s_ending_gives_its_type(tmp_path, endings, dtype, scale, zero):
    for ending in endings.split():
        found = identify(tmp_path / f"a.{ending}", (VALUES * scale + zero).astype(dtype).tobytes())
        assert values_of(found) == pytest.approx(VALUES, abs=1 / 255)


@pytest.mark.parametrize("bits", [16, 24])
def test_sdrangel_s_header_gives_the_rate_the_centre_and_the_start(tmp_path, caplog, bits):
    found = identify(tmp_path / "a.SDRIQ", sdriq(bits))
    assert (found.rate_hz, found.centre_hz, found.start_ns) == (
        288e3,
        162e6,
        START_NS + 678 * 10**6,
    )
    assert values_of(found).tolist() == VALUES.tolist()
    assert identify(tmp_path / "old.sdriq", sdriq(bits, START_NS // 10**9)).start_ns == START_NS
    assert not caplog.text


def test_sdrangel_s_wav_has_the_time_in_its_name_since_its_header_is_in_local_time(tmp_path):
    found = identify(tmp_path / "a_2026-01-02T02_04_05_000.wav", wav(AUXI))
    assert found.start_ns == START_NS - 3600 * 10**9


def test_a_plain_ziq_is_read_without_its_header(tmp_path):
    found = identify(tmp_path / "a.ziq", ziq(PAIRS.tobytes()))
    assert (samples_of(found), found.rate_hz) == (PAIRS.tobytes(), 288e3)


def test_a_compressed_ziq_is_read_from_any_place_though_its_frame_is_never_ended(tmp_path):
    data, packer = PAIRS.tobytes() * 200, zstandard.ZstdCompressor().compressobj()
    body = packer.compress(data) + packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    found = identify(tmp_path / "a.ziq", ziq(body, compressed=True))
    assert samples_of(found) == data
    check_parts(found)


@pytest.mark.parametrize("side", ["BBD_0001.TXT", "BBD_0001.txt"])
def test_a_portapack_s_side_file_gives_the_rate_and_the_centre(tmp_path, side):
    (tmp_path / side).write_bytes(b"center_frequency=162000000\r\nsample_rate=500000\r\nsatinuse=0")
    (tmp_path / "BBD_0001.C16").write_bytes(PAIRS.tobytes())
    found = identify_recording(str(tmp_path))
    assert (found.rate_hz, found.centre_hz) == (500e3, 162e6)
    (tmp_path / side).write_text("sample_rate=500,000")
    with pytest.raises(InputError, match="sample_rate=500,000"):
        identify_recording(str(tmp_path))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-8"])
def test_sdr_console_s_xml_gives_the_centre_and_the_start(tmp_path, encoding):
    found = identify(tmp_path / "a.wav", wav(console_auxi(encoding=encoding)))
    assert (found.centre_hz, found.start_ns) == (162e6, START_NS + 678 * 10**6)


@pytest.mark.parametrize(
    "headers",
    [
        [hdsdr_auxi("b.WAV"), hdsdr_auxi(r"C:\x\a.wav"), hdsdr_auxi(""), hdsdr_auxi("d.wav")],
        [console_auxi(), console_auxi("c.wav"), console_auxi("b.wav"), console_auxi("gone.wav")],
    ],
    ids=["next", "previous"],
)
def test_wavs_are_joined_only_where_their_headers_link_them(tmp_path, headers):
    for n, (name, header) in enumerate(zip("cbad", headers, strict=True)):
        (tmp_path / f"{name}.wav").write_bytes(wav(header)[:-1] + bytes([n]))
    joined, alone = find_recordings([tmp_path])
    assert (joined.name, alone.name) == ("c.wav", "d.wav")
    wanted = b"".join(PAIRS.tobytes()[:-1] + bytes([n]) for n in range(3))
    assert samples_of(joined.identify()) == wanted


def test_a_cut_sigmf_archive_gives_the_samples_before_the_cut(tmp_path, caplog):
    write(tmp_path)
    with tarfile.open(path := tmp_path / "A.SIGMF", "w") as archive:
        for name in ("a.sigmf-meta", "a.sigmf-data"):
            archive.add(tmp_path / name, name.upper())
    data = path.read_bytes()
    assert samples_of(identify(path, data[: data.index(DATA) + 150])) == DATA[:150]
    assert "cut short" in caplog.text


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.sdriq", sdriq(16)[:20], "ends inside its header"),
        ("a.sdriq", bytes(99), "no valid SDRangel header"),
        ("a.ziq", b"ZIQ2" + bytes(99), "first version"),
        ("g001.am.s16", bytes(99), "cannot tell the format"),
        ("a.m4a", bytes(99), "convert it to WAV"),
    ],
    ids=["cut", "no header", "ZIQ2", "demodulated", "AAC"],
)
def test_a_file_that_cannot_be_read_names_its_cause(tmp_path, name, data, cause):
    with pytest.raises(InputError, match=cause):
        identify(tmp_path / name, data)
