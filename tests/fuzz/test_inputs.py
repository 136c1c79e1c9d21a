"""Recordings, radios' addresses, the bytes that radios send, and the Beast input."""

import contextlib
import io
import json
import socket
import struct
import tarfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import zstandard

from coherer_core.errors import InputError
from coherer_dsp.radios.alignment import SampleAligner
from coherer_dsp.radios.drivers import driver_for
from coherer_dsp.radios.rtl import GREETING, RtlTcp
from coherer_dsp.radios.tuning import RadioControls, RadioError, Tuning
from coherer_dsp.recordings.identification import identify_recording
from coherer_node.config.plan import make_plan
from coherer_node.config.settings import Input, Settings
from coherer_node.modes.beast import LONGEST_FRAME, read_long_messages
from tests.dsp.recordings.test_recorders import console_auxi, sdriq, ziq
from tests.dsp.recordings.test_recordings import samples_of, wav
from tests.fuzz.mutation import chances, damage_bytes, damage_json, damage_text

META = {
    "global": {"core:datatype": "cu8", "core:sample_rate": 288e3, "core:num_channels": 1},
    "captures": [{"core:frequency": 162e6, "core:datetime": "2026-01-02T03:04:05Z"}],
}


def is_read(path):
    """Or else refused with a cause. It may not make up samples."""
    try:
        plan = make_plan(Settings(input=Input(protocol="ais")), str(path))
        with plan.recording.open() as file:
            assert file.readinto(memoryview(bytearray(1 << 16))) <= 8 * path.stat().st_size + 4000
    except InputError:
        return False
    return True


def sound(container, subtype):
    file = io.BytesIO()
    soundfile.write(
        file, np.random.default_rng(0).random((200, 2)), 288_000, subtype, format=container
    )
    auxi = b"auxi" + struct.pack("<I8H16xI", 36, 2026, 1, 5, 2, 3, 4, 5, 6, 162_000_000)
    return file.getvalue().replace(b"data", auxi + b"data", container in ("WAV", "WAVEX", "RF64"))


def archive():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as tar:
        for name, data in (
            ("a.sigmf-meta", json.dumps(META).encode()),
            ("a.sigmf-data", bytes(99)),
        ):
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), 0.5  # which takes an extended header
            tar.addfile(member, io.BytesIO(data))
    return file.getvalue()


@pytest.mark.filterwarnings("error")  # such as a traceback from one of soundfile's callbacks
@pytest.mark.parametrize(
    ("name", "data", "header_bytes"),
    [
        ("a.wav", sound("WAV", "PCM_16"), 100),
        ("a.wav", sound("WAVEX", "PCM_24"), 140),
        ("a.wav", sound("RF64", "FLOAT"), 180),
        ("a.flac", sound("FLAC", "PCM_16"), 140),
        ("a.sigmf", archive(), 4000),
        ("a.au", sound("AU", "PCM_16"), 30),
        ("a.aiff", sound("AIFF", "PCM_24"), 60),
        ("a.caf", sound("CAF", "FLOAT"), 100),
        ("a.w64", sound("W64", "PCM_16"), 110),
        ("a.wav", wav(console_auxi()), 500),
        ("a.sdriq", sdriq(24), 32),
        ("a.ziq", ziq(bytes(99)), 24),
    ],
    ids=[
        "wav",
        "wavex",
        "rf64",
        "flac",
        "sigmf",
        "au",
        "aiff",
        "caf",
        "w64",
        "xml",
        "sdriq",
        "ziq",
    ],
)
def test_a_damaged_container_is_read_or_refused(tmp_path, name, data, header_bytes):
    outcomes = set()
    for chance in chances(300):
        (tmp_path / name).write_bytes(damage_bytes(data, chance, header_bytes))
        outcomes.add(is_read(tmp_path / name))
    assert outcomes == {True, False}


def test_damaged_sigmf_metadata_is_read_or_refused(tmp_path):
    (tmp_path / "a.sigmf-data").write_bytes(bytes(800))
    outcomes = set()
    for chance in chances(500):
        text = json.dumps(damage_json(META, chance)).encode()
        (tmp_path / "a.sigmf-meta").write_bytes(chance.choice([text, damage_bytes(text, chance)]))
        outcomes.add(is_read(tmp_path / "a.sigmf-meta"))
    assert outcomes == {True, False}


def test_the_damaged_settings_of_a_node_s_own_recording_are_used_or_refused(tmp_path):
    (tmp_path / "a.sigmf-data").write_bytes(bytes(800))
    path, outcomes = tmp_path / "a.sigmf-meta", set()
    for chance in chances(150):
        settings = {
            "input": {"protocol": chance.choice(("satellite", "ais")), "audio": False},
            "decoder": {"lat": 47.4, "lon": 8.5},
            "satellite": {"frequency": [162.05e6], "max_channel_bytes": 10**8},
        }
        own = META["global"] | {"coherer:settings": damage_json(settings, chance)}
        path.write_text(json.dumps(META | {"global": own}))
        try:
            outcomes.add(make_plan(Settings(), str(path)).protocol.name)
        except InputError:
            outcomes.add("refused")
    assert {"satellite", "ais", "refused"} <= outcomes


def test_a_damaged_side_file_or_name_is_read_or_refused(tmp_path):
    names = "a-20260102_030405-162MHz-2_400MSps", "02-Jan-2026 030405.678 162.0MHz"
    outcomes = set()
    for chance in chances(300):
        name = damage_text(chance.choice(names), chance).replace("/", "").replace("\0", "")[:60]
        (path := tmp_path / f"a{name}.C16").write_bytes(bytes(800))
        text = damage_text("sample_rate=500000\ncenter_frequency=162000000\n", chance)
        path.with_suffix(".TXT").write_text(text)
        outcomes.add(is_read(path))
    assert outcomes == {True, False}


def test_rtl_tcp_gives_exactly_what_follows_a_greeting_or_fails_as_a_radio():
    def send(data):
        with server.accept()[0] as end, contextlib.suppress(OSError):
            for at in range(0, len(data), 5):
                end.sendall(data[at : at + 5])
            end.shutdown(socket.SHUT_WR)
            while end.recv(100):
                pass

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as sender:
        tuning = Tuning(f"rtl_tcp://127.0.0.1:{server.getsockname()[1]}", 1e9, 2e6, RadioControls())
        for chance in chances(200):
            data, got = damage_bytes(GREETING.pack(b"RTL0", 5, 29) + bytes(range(20)), chance), b""
            sender.submit(send, data)
            with contextlib.suppress(RadioError), contextlib.closing(RtlTcp(tuning)) as radio:
                while True:
                    got += radio.read(1)
            assert got == data[GREETING.size :] * data.startswith(b"RTL0")


def test_the_beast_input_keeps_little_and_gives_only_whole_messages():
    for chance in chances(500):
        found, rest = read_long_messages(
            damage_bytes((b"\x1a3" + b"\x1a\x1a" + bytes(20)) * 5, chance)
        )
        assert len(rest) <= LONGEST_FRAME
        assert all(len(message) == 14 for _, message in found)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["OGG VORBIS", "MP3 MPEG_LAYER_III", "CAF ALAC_16", "ZIQ ZSTD"])
def test_damaged_compressed_samples_are_read_to_their_size_or_refused(tmp_path, kind):
    container, subtype = kind.split()
    path, noise = tmp_path / f"a.{container}", np.random.default_rng(0).random((3000, 2))
    if container == "ZIQ":
        path.write_bytes(ziq(zstandard.compress(noise.tobytes()), True))
    elif soundfile.check_format(container, subtype):
        soundfile.write(path, noise, 48_000, subtype)
    else:
        pytest.skip("this libsndfile lacks the codec")
    data, outcomes = path.read_bytes(), set()
    for chance in chances(60):
        path.write_bytes(damage_bytes(data, chance, chance.choice([30, None])))
        try:
            recording = identify_recording(str(path))
            outcomes.add(len(samples_of(recording)) == recording.size)
        except InputError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def with_checksum(page):
    """Ogg's CRC is zlib's with the bits in the other order, and with no inversions."""
    mirror = bytes(int(f"{n:08b}"[::-1], 2) for n in range(256))
    crc = ~zlib.crc32((page[:22] + bytes(4) + page[26:]).translate(mirror), 2**32 - 1) % 2**32
    return page[:22] + crc.to_bytes(4).translate(mirror) + page[26:]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("subtype", soundfile.available_subtypes("OGG"))
def test_an_ogg_with_wrong_pages_is_read_or_refused_even_if_their_checksums_fit(tmp_path, subtype):
    path, outcomes = tmp_path / "a.ogg", set()
    soundfile.write(path, np.random.default_rng(0).random(20_000) - 0.5, 8000, subtype)
    sound = [b"OggS" + page for page in path.read_bytes().split(b"OggS")[1:]]
    assert list(map(with_checksum, sound)) == sound
    sound = [with_checksum(page[:14] + bytes(4) + page[18:]) for page in sound]  # a fixed serial
    for chance in chances(60):
        pages, at = sound.copy(), chance.randrange(len(sound))
        if chance.random() < 0.2:  # Pages are lost, repeated or out of order.
            pages[at : at + 1] = chance.choices(sound, k=chance.randrange(3))
        elif chance.random() < 0.3:  # A page misstates its time, and may follow a lost one.
            granule = (1 << chance.randrange(64)).to_bytes(8, "little")
            page = with_checksum(pages[at][:6] + granule + pages[at][14:])
            pages[max(at - chance.randrange(2), 0) : at + 1] = [page]
        else:
            pages[at] = with_checksum(
                damage_bytes(pages[at], chance, chance.choice([14, 60, None]))
            )
        path.write_bytes(b"".join(pages))
        try:
            recording = identify_recording(str(path))
            frames = recording.size // recording.sample_format.sample_bytes
            assert frames <= 100 * path.stat().st_size  # It may not make up hours of silence.
            with recording.open() as file:
                outcomes.add(len(io.BufferedReader(file).read()) == recording.size)
        except InputError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


@pytest.mark.skipif("OPUS" not in soundfile.available_subtypes("OGG"), reason="it needs Opus")
def test_an_opus_whose_times_go_back_by_hours_is_refused_before_libsndfile_decodes_it(tmp_path):
    soundfile.write(path := tmp_path / "a.ogg", np.zeros(20_000), 8000, "OPUS")
    *pages, early, last = (b"OggS" + page for page in path.read_bytes().split(b"OggS")[1:])
    early = with_checksum(early[:6] + (1 << 40).to_bytes(8, "little") + early[14:])
    path.write_bytes(b"".join([*pages, early, last]))
    with pytest.raises(InputError, match="go back by hours"):
        identify_recording(str(path))


@pytest.mark.parametrize("size", [2, 4, 8])
def test_packets_of_any_lengths_give_whole_samples_and_only_odd_ones_are_left_out(size):
    for chance in chances(30):
        aligner, usual = SampleAligner(size), chance.choice((size, 96, 97, 960))
        now_s, odd_share, given, sent, odd = 0.0, chance.choice((0, 0.02, 0.5)), [], b"", 0
        for _ in range(100):
            length = chance.randrange(200) if chance.random() < odd_share else usual
            now_s += chance.choice((0, 0.001, 0.001, 1))
            sent, odd = sent + chance.randbytes(length), odd + length * bool(length % size)
            given.append(aligner.add(sent[len(sent) - length :], now_s))
        given.append(aligner.flush())
        assert all(len(samples) % size == 0 for samples in given)
        assert len(sent) - odd <= len(b"".join(given)) <= len(sent)
        assert odd or b"".join(given) == sent
        assert aligner.skip(chance.choice((0, 1, 97, 1e12))) >= 0


def test_a_damaged_address_is_refused_or_names_a_radio_or_a_path():
    addresses = (
        "soapy:driver=lime,antenna=LNAW", "airspy:serial=0a1b, bitpack=true", "sdrplay",
        "soapy:driver=remote,remote=tcp://[::1]:5", "udp://[::1]:7355", "rtl_tcp://localhost:1234",
    )  # fmt: skip
    outcomes = set()
    for chance in chances(1000):
        address = damage_text(chance.choice(addresses), chance)
        try:
            outcomes.add(driver_for(address) is None)  # This opens nothing.
        except InputError:
            outcomes.add("refused")
    assert outcomes == {True, False, "refused"}
