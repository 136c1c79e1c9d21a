"""A SigMF recording that pauses and retunes, through `decode`, `replay` and the Python API."""

import json

import numpy as np
import pytest

import coherer as api
from coherer_core.frames.samples import quantise
from coherer_core.frames.signal import SampleFormat
from tests.support.running import coherer, refusal
from tests.support.signals import on_air

MESSAGE = bytes.fromhex("8d4840d6202cc371c32ce0576098")
RATE, SAMPLES = 8e6, 80_000
START_NS = 1_767_322_800 * 10**9


def record(folder, *captures, swap=False):
    """Each capture is a centre and a time, and has the message 5 ms into it."""
    air, parts, fields = on_air([(0.005, MESSAGE, 25)], SAMPLES / RATE, RATE), [], []
    for n, (centre_hz, time) in enumerate(captures):
        part = air * np.exp(2j * np.pi * (1090e6 - centre_hz) / RATE * np.arange(SAMPLES))
        part = (1j * part.conj() if swap else part).astype("c8")
        parts.append(b"header!" + quantise(part, SampleFormat.CS16).astype(">i2").tobytes())
        fields.append(
            {"core:sample_start": n * SAMPLES, "core:frequency": centre_hz, "core:header_bytes": 7}
            | {"core:datetime": f"2026-01-02T{time}Z"}
        )
    whole = {"core:datatype": "ci16_be", "core:sample_rate": RATE, "core:dataset": "a.bin"}
    (folder / "a.bin").write_bytes(b"".join(parts))
    (folder / "a.sigmf-meta").write_text(json.dumps({"global": whole, "captures": fields}))
    return folder / "a.sigmf-meta"


@pytest.mark.parametrize("swap", [False, True])
def test_each_capture_is_heard_at_its_own_time_and_frequency(tmp_path, caplog, swap):
    path = record(
        tmp_path, (162e6, "02:00:00"), (1088e6, "03:00:00"), (1092e6, "04:00:00"),
        (1090e6, "04:00:00.01"), (1090e6, "03:30:00"), swap=swap,
    )  # fmt: skip
    heard = list(api.decode(path, swap_iq=swap))
    assert [message.data for message in heard] == [MESSAGE] * 4
    times_s = [(message.captured_ns - START_NS) * 1e-9 for message in heard]
    assert times_s == pytest.approx([0.005, 3600.005, 3600.015, 1800.005], abs=1e-6)
    assert heard[1].fields["clock"] - heard[0].fields["clock"] == pytest.approx(3600 * 12e6, abs=9)
    assert ("leaving out 1 of 5 captures" in caplog.text, "go back" in caplog.text) == (True, True)


def test_decode_keeps_a_pause_and_a_replay_shortens_it_to_blind_time(tmp_path):
    def apart_s(done):
        lines = [line for line in map(json.loads, done.stdout.splitlines()) if "clock" in line]
        return np.diff([line["clock"] for line in lines]) / 12e6

    path = record(tmp_path, (1090e6, "03:00:00"), (1088e6, "04:00:00"))
    assert apart_s(coherer("decode", path)) == pytest.approx([3600], abs=1e-6)
    done = coherer("replay", path, "--speed", 50, "--loop", 2, "--summary", tmp_path / "s.json")
    assert apart_s(done) == pytest.approx([12.01, 0.01, 12.01], abs=1e-6)
    assert "pauses between captures are cut" in done.stderr
    assert json.loads((tmp_path / "s.json").read_text())["blind_seconds"] == pytest.approx(24)


def test_captures_of_another_protocol_are_refused_with_its_name(tmp_path):
    path = record(tmp_path, (433e6, "03:00:00"), (162e6, "04:00:00"))
    assert "--protocol ais" in refusal("decode", path)
