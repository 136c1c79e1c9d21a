import io

import pytest

from coherer_core.records.totals import Totals
from coherer_decoder.messages import payloads
from coherer_node.config.loading import load
from coherer_node.config.plan import plan_stream
from coherer_node.pipeline.direct import decode_directly
from tests.harness.faults import slack
from tests.harness.faults.audit import Round, check_round
from tests.harness.faults.bursts import BURSTS, MODE


def findings(killed=(), needs=None, unknown=0, blind_s=0.0, dropped=0, damaged=0, **seen):
    """Return the findings of a round at 100 bursts a second, whose ledger has 1,000 frames."""
    decoded = 1000 - unknown - dropped - damaged
    seen = Round(per_s=100, seconds=20, queue_frames=50, **{"sent": 1000, "read": decoded} | seen)
    if killed:
        seen.note_crash(killed, 5.0)
    totals = Totals(
        produced=1000, decoded=decoded, messages=decoded, unknown=unknown, blind_seconds=blind_s
    )
    totals.dropped = {"age": dropped, "spill-damaged": damaged}
    seen.faults = ["disk broken"] * bool(damaged)
    return list(check_round(seen, Totals(), totals, needs or slack.SlackUse()))


@pytest.mark.parametrize(
    ("round_", "term", "most", "step", "finding"),
    [
        ({}, "sent", 1000, 1, "bursts were sent"),
        ({}, "sent", 1000, -1, "bursts were sent"),
        ({}, "read", 1000, -1, "messages were read"),
        ({}, "read", 1000, 1, "messages were read"),
        ({}, "unknown", 0, 1, "are unknown"),
        ({"breaks": 1}, "sent", 1000, 1, "bursts were sent"),
        ({"breaks": 1, "blind_s": 1.0}, "sent", 1127, 1, "bursts were sent"),
        ({"skips_s": [0.5] * 2, "blind_s": 1.0, "dropped": 9}, "sent", 998, -1, "bursts were sent"),
        ({"killed": ["dsp", "decoder"]}, "sent", 1000, 1, "bursts were sent"),
        ({"killed": ["dsp"]}, "read", 1000, -1, "messages were read"),
        ({"killed": ["dsp"]}, "repeats", 0, 1, "came twice"),
        ({"killed": ["dsp"]}, "unknown", 26, 1, "are unknown"),
        ({"killed": ["decoder"]}, "unknown", 151, 1, "are unknown"),
        ({"killed": ["decoder"]}, "read", 989, -1, "messages were read"),
        ({"killed": ["decoder"]}, "read", 1000, 1, "messages were read"),
        ({"killed": ["decoder"], "dropped": 100}, "read", 900, 1, "messages were read"),
        ({"killed": ["decoder"], "damaged": 100}, "read", 900, 1, "messages were read"),
        ({"killed": ["decoder"], "spilled_at_crash": 9}, "unknown", 160, 1, "are unknown"),
    ],
)
def test_one_frame_past_its_slack_is_a_finding(round_, term, most, step, finding):
    assert findings(**round_, **{term: most}) == []
    (text,) = findings(**round_, **{term: most + step})
    assert finding in text


def test_the_run_states_each_slack_and_the_most_that_was_needed():
    needs = slack.SlackUse()
    for unknown in (131, 70):
        findings(["decoder"], needs, unknown)
    assert f"   1.00    0.80       2  {slack.DECODER_CRASH.what}" in slack.describe([needs])


def test_a_hold_excuses_only_what_was_sent_before_the_last_crash():
    seen = Round(holds={"commits": [[1.0, 9.0]], "output": []})
    assert seen.held_at_crashes("commits") == []
    seen.note_crash(["decoder"], 3.0)
    seen.note_crash(["dsp"], 4.0)
    assert (seen.held_at_crashes("commits"), seen.held_at_crashes("output")) == (
        [(1.0, 4.0), (3.0, 4.0)],
        [],
    )


@pytest.mark.parametrize("protocol", BURSTS)
def test_each_burst_makes_one_frame_whose_message_has_its_number(protocol):
    bursts, numbers = BURSTS[protocol], list(range(2**40, 2**40 + 8))
    flags = {"input.protocol": protocol, "input.rate_hz": bursts.rate_hz, "decoder.effort": "fast"}
    if protocol == "satellite":
        flags |= {"satellite.mode": [MODE], "satellite.frequency": 436.5e6}
    plan = plan_stream(load(None, flags | {"input.path": "rtl_tcp://127.0.0.1:1"}), None)
    quiet = bursts.background.tobytes() * 3
    air = io.BytesIO(quiet + b"".join(map(bytes, map(bursts.samples, numbers))) + quiet)
    tried = [(len(each.batch), payloads(each.messages)) for each in decode_directly(plan, air)]
    assert sum(frames for frames, _ in tried) == len(numbers)
    assert [bursts.number_of(data.hex()) for _, found in tried for data in found] == numbers
