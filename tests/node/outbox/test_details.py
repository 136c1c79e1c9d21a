"""Test what a node tells central about its targets and its effort, from messages to records."""

import dataclasses

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coherer_bench.ais.harbour import pack_fields
from coherer_bench.modes import encoding
from coherer_core.records.kinds import MAX_DETAILS, AnyRecord, Event, Targets
from coherer_core.uplink.status import Setup
from coherer_decoder.ais import fields as ais
from coherer_decoder.messages import Observation
from coherer_decoder.modes import fields as modes
from coherer_node.outbox.recorder import Recorder
from coherer_queues.ledger.journal import Journal, Missions
from tests.support.ships import SHIP, messages_of

ADDRESS = 0x4CA123


class Tallying(Journal):
    """A journal that has heard one target in every bucket."""

    target = "a"

    def cut(self, still_open):
        return [Targets(from_ns=0, to_ns=1, tallies={self.target: (1, 0)})]


def details_sent(recorder, observations, at_s=0):
    recorder.add_observations(observations, "")
    sent = msgspec.json.encode(recorder.take_due(at_s * 10**9, everything=True))
    records = msgspec.json.decode(sent, type=list[AnyRecord])
    return next(record.details for record in records if isinstance(record, Targets))


def recorder_of(target="a"):
    (journal := Tallying(Missions())).target = target
    return Recorder(journal, with_raw=False, now_ns=0)


def said(at_s, **details):
    return [Observation("a", at_s * 10**9, None, "", "", details)]


def test_details_are_sent_whole_when_one_changes_and_again_each_minute():
    recorder, whole = recorder_of(), {"a": {"kind": "k", "squawk": "2"}}
    assert details_sent(recorder, said(0, kind="k", squawk="1", to="x"))["a"]["to"] == "x"
    assert details_sent(recorder, said(5, squawk="1"), 5) == {}
    assert details_sent(recorder, said(10, squawk="2", to=""), 10) == whole
    assert details_sent(recorder, said(7, squawk="1"), 15) == {}  # This one is from the spill.
    assert details_sent(recorder, [], 61) == whole


@given(st.dictionaries(st.text(max_size=80), st.text(max_size=80), min_size=1, max_size=12))
def test_any_details_of_a_plug_in_are_cut_to_what_central_takes(details):
    sent = details_sent(recorder_of(), [Observation("a", 0, None, "", "", details)])
    assert len(sent["a"]) <= MAX_DETAILS


def test_a_ship_s_details_are_gathered_from_its_messages():
    messages = messages_of(SHIP.identity(), SHIP.position(0, 0, status=5))
    assert details_sent(recorder_of("211234560"), ais.FieldParser().observations(messages)) == {
        "211234560": {
            "kind": "ship", "callsign": "DABC", "imo": "9234560", "destination": "ROADSTEAD",
            "type": "cargo", "size": "120 by 16 m", "draught": "6.5 m", "status": "moored",
        }
    }  # fmt: skip


@pytest.mark.parametrize(
    ("mmsi", "kind"),
    [
        (970_000_001, "distress beacon"), (972_000_001, "distress beacon"),
        (974_000_001, "distress beacon"), (111_232_501, "rescue aircraft"),
        (992_111_234, "aid to navigation"), (2_111_240, "base station"), (111_111_111, "ship"),
    ],
)  # fmt: skip
def test_an_mmsi_tells_the_kind_of_a_station_that_reports_as_a_ship(mmsi, kind):
    report = dataclasses.replace(SHIP, mmsi=mmsi).position(0, 0)
    assert ais.FieldParser().observations(messages_of(report))[0].details["kind"] == kind


def test_a_rescue_aircraft_with_a_ship_s_mmsi_keeps_its_kind_when_it_sends_its_name():
    report = pack_fields((9, 6), (0, 2), (SHIP.mmsi, 30), (305, 12), (0, 118))
    seen = ais.FieldParser().observations(messages_of(report, SHIP.identity()))
    assert details_sent(recorder_of("211234560"), seen)["211234560"]["kind"] == "rescue aircraft"


def test_a_squawk_is_observed_when_it_is_new_or_an_emergency_and_not_for_each_reply():
    parser = modes.FieldParser()

    def observed(squawk, at_s):
        reply = encoding.reply(5, ADDRESS, encoding.squawk_code(squawk))
        messages = parser.annotate(modes.messages_of([(reply, ADDRESS)] * 3, at_s))
        seen = parser.observations(messages)
        assert np.count_nonzero(messages["notable"]) == len(seen)
        return [each.details["squawk"] for each in seen]

    assert [observed("4521", at_s) for at_s in (0, 10, 31)] == [["4521"], [], ["4521"]]
    assert observed("7700", 32) == ["7700"] * 3
    assert observed("4521", 33) == ["4521"]


def test_a_commanded_effort_is_an_event_at_once_and_auto_s_only_if_it_lasts():
    recorder = recorder_of()
    flapping = ["max", "fast"] * 49 + ["max"] * 2
    for second, effort in enumerate(["max", *flapping, *["fast"] * 20, *["max"] * 100]):
        setup = Setup(effort=effort, auto_effort=second > 0)
        recorder.note_effort(setup, second * 10**9, second * 10**9)
    events = [each for each in recorder.take_due(0, False) if isinstance(each, Event)]
    assert [(event.from_ns // 10**9, event.target, event.text) for event in events] == [
        (1, "", "The effort changed from max to auto, by a command"),
        (111, "", "The effort went from max to fast, under auto"),
        (171, "", "The effort went from fast to max, under auto"),
    ]
