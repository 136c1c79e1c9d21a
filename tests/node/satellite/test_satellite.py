"""`--protocol satellite`, as a station uses it."""

import json
import signal
import socket
import subprocess
import time
from collections import Counter

import numpy as np
import pytest
import soundfile

from coherer_bench.inspection import free_port
from coherer_bench.satellite.encoding import encode
from coherer_bench.satellite.modulation import fm_audio, modulate, white_noise
from coherer_dsp.radios.live import NO_SENDER
from coherer_dsp.satellite.mode_names import read_mode
from tests.support.nodes import Node
from tests.support.running import coherer, program, refusal, until
from tests.support.satyaml import satyaml

SATELLITE = "--protocol", "satellite"
RATE_HZ, PACKETS, FSK = 48_000, 12, read_mode("fsk9600-ax25")
ADDRESSES = bytes.fromhex("86a240404040e0 9c608682989861 03f0")  # N0CALL>CQ
TEXT = "N0CALL-7>CQ,WIDE1-1:from orbit"


def packets(name):
    return [ADDRESSES + f"{name} {n} ".encode() + b"\xc0\xdb" * 20 for n in range(PACKETS)]


def downlink(name, rng, **transmitter):
    """Return samples with a packet in each 0.75 s, and no noise."""
    slots = np.zeros((PACKETS, 36_000), np.complex64)
    for slot, data in zip(slots, packets(name), strict=True):
        burst = modulate(encode(data, FSK, 400, rng), FSK, rng, **transmitter)
        slot[20_000:][: len(burst)] = burst
    return slots.ravel()


def read_kiss(data):
    """Return each packet's time in milliseconds, and its bytes."""
    frames = [
        f.replace(b"\xdb\xdc", b"\xc0").replace(b"\xdb\xdd", b"\xdb")
        for f in data.split(b"\xc0")
        if f
    ]
    assert [(f[0], len(f)) for f in frames[::2]] == [(9, 9)] * len(frames[1::2])
    return [(int.from_bytes(t[1:]), f[1:]) for t, f in zip(frames[::2], frames[1::2], strict=True)]


@pytest.fixture(scope="module")
def band(tmp_path_factory):
    """A folder with two satellites' files, and a recording that holds both, 96 kHz apart."""
    folder, rng = tmp_path_factory.mktemp("band"), np.random.default_rng(1)
    spectrum = np.zeros((4, PACKETS * 36_000), np.complex64)
    for name, row, offset_hz in (("ALPHA-1", 0, 0), ("Beta 2", 2, 96e3)):
        satyaml(folder, name, {"frequency": 436.5e6 + offset_hz})
        spectrum[row] = np.fft.fftshift(np.fft.fft(downlink(name, rng)))
    air = np.fft.ifft(np.roll(spectrum.ravel(), -3 * spectrum.shape[1] // 2))
    path = folder / "band_436.548M_192k.cf32"
    (air + 0.15 * white_noise(len(air), rng)).astype("c8").tofile(path)
    return path, *SATELLITE, "--satellite", folder


def test_satnogs_s_audio_gives_frames_with_their_times_in_one_command(tmp_path):
    rng, path = np.random.default_rng(2), tmp_path / "satnogs_1_2026-01-02T03-04-05.ogg"
    air = downlink("A", rng)[: 3 * 36_000]
    soundfile.write(path, fm_audio(air + 0.05 * white_noise(len(air), rng)), RATE_HZ)
    file = satyaml(tmp_path, "A", {"framing": "Morse"}, {})
    done = coherer("decode", path, *SATELLITE, "--satellite", file, "--output", "kiss", text=False)
    times_ms, heard = zip(*read_kiss(done.stdout), strict=True)
    assert list(heard) == packets("A")[:3]
    starts_ms = 1_767_323_045_000 + 750 * np.arange(3) + 20_000 / 48 + 400 / 9.6
    assert np.abs(times_ms - starts_ms).max() < 10
    assert b"does not support the framing 'Morse'" in done.stderr


def test_a_satellite_that_cannot_be_received_is_refused_in_one_line(tmp_path, silence):
    file = satyaml(tmp_path, "A", {"framing": "Morse"})
    assert "'Morse'" in refusal("decode", silence, *SATELLITE, "--satellite", file)


def dire_wolf_s_audio(folder, baud):
    (folder / "packet.txt").write_text(TEXT)
    command = [program("gen_packets"), "-B", str(baud), "-o", "packet.wav", "packet.txt"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "packet.wav"


def test_dire_wolf_s_9600_baud_audio_decodes_with_no_mode_given(tmp_path):
    line = json.loads(coherer("decode", dire_wolf_s_audio(tmp_path, 9600), *SATELLITE).stdout)
    assert (line["mode"], line["ax25"]["source"]) == ("fsk9600-ax25", "N0CALL-7")
    assert bytes.fromhex(line["hex"]).endswith(b"from orbit")


@pytest.mark.long
def test_dire_wolf_s_1200_baud_audio_goes_in_by_udp_and_out_to_its_kiss_client(tmp_path):
    sound, rate_hz = soundfile.read(dire_wolf_s_audio(tmp_path, 1200), dtype="int16")
    udp, kiss, heard = free_port(), free_port(), tmp_path / "heard"
    flags = "--input", f"udp://127.0.0.1:{udp}", "--audio", "--mode", "afsk1200-ax25"
    ports = "--kiss-port", kiss, "--metrics-port", 0
    with Node(tmp_path, "run", *SATELLITE, *flags, *ports, rate=("--rate", rate_hz)) as node:
        until(lambda: NO_SENDER in node.log, 200)
        command = ["stdbuf", "-oL", program("kissutil"), "-h", "127.0.0.1", "-p", str(kiss)]
        with (
            heard.open("w") as out,
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out) as client,
            socket.socket(type=socket.SOCK_DGRAM) as sender,
        ):
            until(lambda: any(feed.consumers for feed in node.snapshot().feeds))
            for part in np.array_split(sound, len(sound) // 500):
                sender.sendto(part.tobytes(), ("127.0.0.1", udp))
                time.sleep(len(part) / rate_hz)  # as a receiver sends it
            until(lambda: TEXT in heard.read_text(errors="replace"))  # though the sender is silent
            client.kill()
        summary = node.finish(signal.SIGTERM)
    assert summary["messages"] == 1
    assert summary["blind_seconds"] > 5


@pytest.mark.alone
def test_the_spill_s_frames_reach_the_feeds_and_central(central, band, tmp_path):
    overload = "--speed", 3, "--max-frames", 2, "--max-frames-per-s", 5, "--policy", "spill"
    with socket.create_server(("127.0.0.1", 0)) as archive:
        uplink = "--central", central.url, "--token", central.add_node("roof")
        feeds = "--connect", f"kiss://127.0.0.1:{archive.getsockname()[1]}"
        with Node(tmp_path, "replay", *band, *overload, *uplink, *feeds, rate=()) as node:
            archive.settimeout(200)
            with archive.accept()[0] as connection:
                fed = read_kiss(connection.makefile("rb").read())
            summary = node.finish()
    targets = central.get("targets")["targets"]
    messages, names = node.records("message"), ("ALPHA-1", "Beta 2")
    sent = Counter((name, data.hex()) for name in names for data in packets(name))
    assert Counter((m["satellite"], m["hex"]) for m in messages) == sent
    assert any(message.get("late") for message in messages)
    assert not any(summary["frames"]["dropped"].values())
    assert sorted(fed) == sorted(
        (m["captured_ns"] // 10**6, bytes.fromhex(m["hex"])) for m in messages
    )
    assert {t["target"]: t["messages"] for t in targets} == dict.fromkeys(names, PACKETS)


@pytest.mark.alone
def test_a_watched_satellite_loses_nothing_and_the_other_s_loss_is_estimated(band, tmp_path):
    overload = "--speed", 3, "--max-frames", 4, "--max-frames-per-s", 4.5, "--watch", "Beta 2"
    with Node(tmp_path, "replay", *band, *overload, rate=()) as node:
        summary = node.finish()
    heard = Counter(message["satellite"] for message in node.records("message"))
    assert heard["Beta 2"] == PACKETS > heard["ALPHA-1"]
    assert summary["estimated_messages_lost"] == pytest.approx(PACKETS - heard["ALPHA-1"], rel=0.3)
