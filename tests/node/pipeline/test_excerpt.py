"""A part that is chosen by time has the messages that the whole recording has in that time."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import coherer
from coherer_node.pipeline import excerpt
from tests.support import running

START = datetime(2026, 3, 1, 12, tzinfo=UTC)
START_NS = int(START.timestamp()) * 10**9


@pytest.fixture(scope="module")
def paused(sky, tmp_path_factory):
    """The sky as SigMF, with a pause of nine seconds after its first second."""
    path = tmp_path_factory.mktemp("paused") / "sky.sigmf-meta"
    path.with_suffix(".sigmf-data").symlink_to(sky)
    captures = [
        {"core:sample_start": 0, "core:datetime": "2026-03-01T12:00:00Z"},
        {"core:sample_start": 2_400_000, "core:datetime": "2026-03-01T12:00:10Z"},
    ]
    described = {"core:datatype": "cu8", "core:sample_rate": 2.4e6, "core:version": "1.0.0"}
    path.write_text(json.dumps({"global": described, "captures": captures}))
    return path


def between(path, from_s, to_s, origin_ns=START_NS):
    whole = (message.fields for message in coherer.decode(path, effort="fast"))
    return [each for each in whole if from_s <= (each["captured_ns"] - origin_ns) / 1e9 < to_s]


@pytest.mark.parametrize(
    ("start", "end", "from_s", "to_s"),
    [
        (0.5, "10.25s", 0.5, 10.25),
        (START + timedelta(seconds=5), None, 5, 99),
        (None, "2026-03-01 12:00:00.3", 0, 0.3),
        (timedelta(seconds=2), 3, 2, 3),
    ],
)
def test_a_part_has_the_whole_s_messages_with_their_fields(paused, start, end, from_s, to_s):
    part = coherer.decode(paused, effort="fast", start=start, end=end)
    assert [message.fields for message in part] == (expected := between(paused, from_s, to_s))
    assert (running.balances(part.summary()), part.summary()["messages"]) == (True, len(expected))


def test_a_late_part_reads_only_its_run_in_and_keeps_the_clock(paused, monkeypatch):
    monkeypatch.setattr(excerpt, "RUN_IN_S", 0.2)
    totals = set()
    part = coherer.decode(paused, effort="fast", start=10.5, progress=lambda _, n: totals.add(n))

    def squitters(messages):
        return [(each["captured_ns"], each["clock"]) for each in messages if each["df"] == 17]

    heard, expected = squitters(m.fields for m in part), squitters(between(paused, 10.5, 99))
    assert set(heard) <= set(expected)
    assert len(heard) > 0.9 * len(expected) > 50
    assert totals == {2_400_000}


def test_the_command_takes_a_part_and_refuses_one_that_is_not_there(sky):
    done = running.coherer("decode", sky, "--effort", "fast", "--start", "0:01", "--end", "1.5")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert lines == [{"type": "message"} | each for each in between(sky, 1, 1.5, 0)]
    assert "sky.cu8 lasts 2 s" in running.refusal("decode", sky, "--start", "1m")


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ({"start": START}, "start time of .* is not known"),
        ({"start": 2, "end": 1}, "end must be after its start"),
        ({"end": -1}, "`end` must be"),
        ({"start": float("nan")}, "`start` must be"),
    ],
)
def test_a_part_that_cannot_be_placed_is_refused(sky, times, cause):
    with pytest.raises(coherer.InputError, match=cause):
        coherer.decode(sky, **times)
