"""Check the Python API's arrays, frames, columns and simulation against `decode`'s messages."""

import importlib.metadata
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import coherer
from tests.support.running import ROOT

RATE = {"rate_hz": 2.4e6}


@pytest.fixture(scope="module")
def heard(sky):
    return list(coherer.decode(sky, **RATE))


@pytest.mark.parametrize("seed", range(3))
def test_arrays_give_the_same_messages_however_they_are_cut(sky, heard, seed):
    raw = np.fromfile(sky, np.uint8)
    cuts = np.sort(np.random.default_rng(seed).integers(len(raw), size=10 * 30**seed))
    buffer = np.empty_like(raw)

    def chunks_in_one_buffer():
        for part in np.split(raw, [0, 0, 1, *cuts]):
            buffer[: len(part)] = part
            yield buffer[: len(part)]

    assert list(coherer.decode(chunks_in_one_buffer(), **RATE)) == heard


def test_an_iterable_s_own_error_and_a_wrong_array_reach_the_caller():
    def failing():
        yield np.zeros(100, np.uint8)
        raise KeyError("unplugged")

    with pytest.raises(KeyError, match="unplugged"):
        list(coherer.decode(failing(), **RATE))
    with pytest.raises(coherer.InputError, match="arrays of one type"):
        list(coherer.decode([np.zeros(100, np.uint8), np.zeros(100, np.int16)], **RATE))
    assert list(coherer.decode([], **RATE)) == []


def test_frames_give_every_message_and_include_the_rejected_frames(sky, heard):
    frames, decoding = list(coherer.frames(sky, **RATE)), coherer.decode(sky, **RATE)
    assert sorted((m.captured_ns, m.data) for f in frames for m in f.messages) == sorted(
        (m.captured_ns, m.data) for m in decoding
    )
    ledger, fates = decoding.summary()["frames"], [frame.fate for frame in frames]
    assert (fates.count("decoded"), fates.count("rejected")) == (
        ledger["decoded"],
        ledger["rejected"],
    )
    air = (np.fromfile(sky, np.uint8) - 127.5).view(complex) / 127.5
    frame = max(
        (f for f in frames if f.messages and len(f.messages[0].data) == 14), key=lambda f: f.snr_db
    )
    assert np.packbits(frame.soft_bits > 0).tobytes() == frame.messages[0].data
    assert min(len(each.samples) - each.lead for each in frames) > 64 * 2.4
    assert len(frame.samples) - frame.lead > 120 * 2.4
    first = int(frame.captured_ns * 2.4e-3) - frame.lead
    assert frame.samples == pytest.approx(air[first:][: len(frame.samples)], abs=0.01)
    assert pd.DataFrame(coherer.frames(sky, **RATE).array())["messages"].sum() == len(heard)


@pytest.mark.parametrize("form", ["columns", "array"])
def test_pandas_accepts_the_columns_and_the_array(sky, heard, form):
    table = pd.DataFrame(getattr(coherer.decode(sky, **RATE), form)())
    assert table["captured_ns"].tolist() == [message.captured_ns for message in heard]
    assert table["captured_ns"].dtype == np.int64
    for name in ("altitude_ft", "callsign"):
        given = {n: m.fields[name] for n, m in enumerate(heard) if m.fields.get(name) is not None}
        assert table[name].dropna().to_dict() == given != {}
    assert pd.DataFrame(getattr(coherer.decode([], **RATE), form)())["hex"].empty


def test_a_simulation_repeats_itself_and_accounts_for_every_message(sky, heard):
    first, second = (coherer.simulate(sky, max_frames=100, **RATE) for _ in range(2))
    assert first == second
    assert {outcome.offered for outcome in first.values()} == {len(heard)}
    assert (first["spill"].lost, first["spill"].late > 0) == (0, True)
    assert first["drop-oldest"].on_time == pytest.approx(0.55 * len(heard), rel=0.15)
    tried = sum(first["snr"].summary["frames"][fate] for fate in ("decoded", "rejected"))
    chosen = tried - first["snr"].summary["probes"]  # The probes are kept at random.
    assert first["snr"].on_time > 0.95 * chosen + 0.5 * (tried - chosen)
    wasted = {policy: tried - first[policy].on_time for policy in ("snr", "drop-oldest")}
    assert wasted["snr"] < 0.3 * wasted["drop-oldest"]
    easy = coherer.simulate(sky, frames_per_s=1e6, **RATE)
    assert {outcome.on_time for outcome in easy.values()} == {len(heard)}


def test_a_value_function_decides_what_is_kept(sky):
    fates = coherer.frames(sky, **RATE).columns()["messages"]
    best, worst = [
        coherer.simulate(sky, policies=[], max_frames=100, value=value, **RATE)["value"]
        for value in (lambda frames: fates[frames["seq"]], lambda frames: -fates[frames["seq"]])
    ]
    by_value = 1 - best.summary["probes"] / len(fates)  # the share of frames that are not probes
    assert best.on_time - worst.on_time == pytest.approx(by_value * (fates == 0).sum(), rel=0.08)


ARRAY = np.zeros(100, np.uint8)


@pytest.mark.parametrize(
    "wrong",
    [
        *(
            {"source": each}
            for each in (b"ab", bytearray(2), 5, None, [1, 2], {}.fromkeys("a"), "a\0")
        ),
        *(
            {"source": each}
            for each in (io.BytesIO(), np.array(3, "u1"), np.zeros((2, 2, 2), "u1"))
        ),
        *({"rate_hz": each} for each in ("fast", [1], 10**400, np.nan, 1j)),
        *({"receiver": each} for each in (5, "ab", (1,), (1, 2, 3), (None, 2), (91, 0))),
        *({"settings": each} for each in (5, ["a"], {"nothing": 1}, {1: 2})),
        *(
            {name: each}
            for name in ("protocol", "effort", "format", "swap_iq")
            for each in (5, [], "x")
        ),
        {"centre_hz": "here"},
    ],
    ids=lambda wrong: repr(wrong)[:24],
)
@pytest.mark.parametrize("name", ["decode", "frames", "simulate"])
def test_every_wrong_argument_is_an_input_error(name, wrong):
    with pytest.raises(coherer.InputError):
        getattr(coherer, name)(**{"source": ARRAY, **RATE} | wrong)


@pytest.mark.parametrize(
    "wrong",
    [
        {"load": 0}, {"load": None}, {"frames_per_s": np.inf}, {"policies": "snr"}, {"watch": 5},
        {"watch": ["no body"]}, {"value": 5}, {"value": lambda _: [1, 2]}, {"max_frames": 0},
        {"rate": 1},
    ],
    ids=lambda wrong: next(iter(wrong)),
)  # fmt: skip
def test_a_wrong_argument_of_a_simulation_is_an_input_error(wrong):
    with pytest.raises(coherer.InputError):
        coherer.simulate(ARRAY, **RATE, **wrong)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("batches", "{} messages"),
        ("chunks", f"coherer {importlib.metadata.version('coherer')} heard {{}} messages"),
        ("columns", "altitude_ft"),
        ("frames", "rejected: a median"),
        ("simulate", "value: "),
    ],
)
def test_each_example_runs(sky, heard, name, expected):
    command = [sys.executable, ROOT / "examples" / "python" / f"{name}.py", sky]
    assert expected.format(len(heard)) in subprocess.check_output(command, text=True)
