import dataclasses

import pytest

import coherer
from coherer_bench.ais.harbour import pack_fields, text_fields
from coherer_bench.modes import encoding
from coherer_bench.modes.scene import Scene
from coherer_core.errors import InputError
from coherer_core.uplink.exchange import APPLIED, Change, Command
from coherer_node.outbox.remote import RemoteCommands
from coherer_node.pipeline.watch_list import MAX_EMERGENCIES, WatchList
from coherer_node.protocols.registry import PROTOCOLS
from coherer_queues.queue.ranking import Ranker
from coherer_queues.queue.rules import DEFAULT_WEIGHTS
from tests.support import aircraft, ships
from tests.support.aircraft import ADDRESS, block, squitter

SECOND = 10**9
BEACON = 972_000_001


class Node:
    def __init__(self, protocol, *entries):
        self.protocol, self.ranker = protocol, Ranker(DEFAULT_WEIGHTS, [])
        self.list = WatchList(PROTOCOLS[protocol], self.ranker)
        self.list.replace(entries)

    def after(self, at_s, *payloads):
        if self.protocol == "modes":
            messages = aircraft.heard(*payloads) if payloads else aircraft.heard(ALL_CALL)[:0]
        else:
            messages = ships.messages_of(*payloads)
            messages["target"] = [int.from_bytes(data[1:5]) >> 2 for data in payloads]
        self.list.read_messages(messages, at_s * SECOND)
        self.list.tick(at_s * SECOND)
        return self.ranker.watched.tolist()


def squawk(code, address=ADDRESS):
    return encoding.reply(5, address, encoding.squawk_code(code))


def status(emergency):
    return squitter(block(28, (6, 3, 1), (9, 3, emergency)))


def identity(callsign):
    return squitter(encoding.identity_data(callsign))


def safety_text(mmsi, words):
    return pack_fields((14, 6), (0, 2), (mmsi, 30), (0, 2), *text_fields(words, len(words)))


ALL_CALL = encoding.all_call(ADDRESS)


@pytest.mark.parametrize("code", ["7500", "7600", "7700"])
def test_an_aircraft_is_watched_until_it_squawks_another_code(code):
    node = Node("modes")
    assert node.after(0, squawk("1000")) == []
    assert node.after(1, squawk(code)) == [ADDRESS]
    assert all(node.after(at_s, ALL_CALL, status(0)) for at_s in range(2, 2000, 200))
    assert node.after(2000, squawk("1000")) == []


@pytest.mark.parametrize("message", [status(2), squitter(block(29, (54, 3, 2)))])
def test_an_emergency_status_outlasts_an_ordinary_squawk(message):
    node = Node("modes")
    assert node.after(0, message, squawk("1000")) == [ADDRESS]
    assert node.after(1, status(0)) == []


def test_an_emergency_ends_with_silence_or_when_its_broadcast_stops():
    silent, stopped = Node("modes"), Node("modes")
    assert silent.after(0, squawk("7700")) == silent.after(290) == [ADDRESS]
    assert stopped.after(0, status(1)) == stopped.after(290, ALL_CALL) == [ADDRESS]
    assert silent.after(310) == stopped.after(310, ALL_CALL) == []


def test_an_advisory_a_mode_a_reply_and_a_routine_text_are_no_emergency():
    advisory = squitter(block(28, (6, 3, 2), (9, 1, 1)))
    assert Node("modes").after(0, advisory, b"\x77\x00") == []
    assert Node("ais").after(0, safety_text(ships.SHIP.mmsi, "FIRING RANGE ACTIVE")) == []


def test_only_the_latest_emergencies_are_watched_and_a_listed_target_stays():
    node = Node("modes", "ffffff")
    for n in range(1, 100):
        watched = node.after(n, squawk("7700", n))
    assert watched == [*range(100 - MAX_EMERGENCIES, 100), 0xFFFFFF]


def test_a_beacon_is_watched_while_it_is_active():
    node, tested = Node("ais"), dataclasses.replace(ships.SHIP, mmsi=BEACON).position(0, 0, 15)
    assert node.after(0, tested, ships.SHIP.position(0, 0)) == []
    assert node.after(1, ships.beacon()) == [BEACON]
    assert node.after(2, tested) == []
    assert node.after(3, safety_text(BEACON, "MOB ACTIVE")) == [BEACON]
    assert node.after(4, safety_text(BEACON, "MOB TEST")) == []


def test_a_ship_that_calls_mayday_is_watched_until_it_cancels_or_stops():
    node, mmsi = Node("ais"), ships.SHIP.mmsi
    assert node.after(0, safety_text(mmsi, "MAYDAY TEST")) == []
    assert node.after(1, safety_text(mmsi, "MAYDAY, SINKING OFF DOVER")) == [mmsi]
    assert node.after(2, safety_text(mmsi, "CANCEL MAYDAY")) == []
    assert node.after(3, safety_text(mmsi, "MAYDAY")) == [mmsi]
    assert node.after(310, ships.SHIP.position(0, 0)) == []


def test_a_flight_is_watched_from_its_identification_until_it_takes_another_callsign():
    node = Node("modes", "klm123")
    assert node.after(0, ALL_CALL, identity("KLM12")) == []
    assert node.after(1, identity("KLM123")) == node.after(900, squawk("1000")) == [ADDRESS]
    assert node.after(901, identity("KLM124")) == []
    assert node.after(902, encoding.reply(20, ADDRESS, "0" * 13, identity_register())) == [ADDRESS]
    node.list.replace([])
    assert (node.after(903), node.ranker.seeks_callsigns) == ([], False)


def identity_register():
    return f"{0x20:08b}{encoding.characters('KLM123')}"


def test_text_that_is_both_an_address_and_a_callsign_is_watched_as_both():
    assert Node("modes", "abc123").after(0, identity("ABC123")) == [ADDRESS, 0xABC123]


def test_a_ship_is_watched_by_its_call_sign():
    assert Node("ais", "dabc").after(0, ships.SHIP.identity()) == [ships.SHIP.mmsi]
    assert Node("ais", "eider").after(0, ships.SHIP.identity()) == []


@pytest.mark.parametrize(
    ("protocol", "entry"),
    [
        *(("modes", e) for e in ("", "x", "KLM-123", "KLM123456", "2446601", "~KLM123", "straße")),
        *(("ais", e) for e in ("4840d6", "12345", "PD234567")),
    ],
)
def test_what_can_be_no_target_and_no_callsign_is_refused(protocol, entry):
    with pytest.raises(InputError, match=r"cannot watch.*callsign like"):
        PROTOCOLS[protocol].check_watch([entry])


def test_a_command_s_callsigns_go_to_the_streams_that_they_fit():
    command = Command(id="1", change=Change(watch=("klm1234a", "dabc", "244660123")))
    both = "modes", "ais"
    sky, sea = (RemoteCommands().with_command(command, PROTOCOLS[name], both) for name in both)
    assert (sky.change.watch, sea.change.watch) == (("klm1234a", "dabc"), ("dabc", "244660123"))
    assert sky.results == sea.results == {"1": APPLIED}
    assert PROTOCOLS["modes"].watch_entry("klm1234a") == "KLM1234A"


def test_a_far_flight_that_is_watched_by_its_callsign_outlasts_an_overload(tmp_path):
    Scene(seconds=8, aircraft=60, seed=3).write(path := tmp_path / "sky.cu8")
    far = next(
        fields
        for fields in (message.fields for message in coherer.decode(path, rate_hz=2.4e6))
        if fields["df"] == 17 and "callsign" in fields and 10 < fields["snr_db"] < 13
    )
    options = {"rate_hz": 2.4e6, "frames_per_s": 150, "policies": ["snr", "throttle", "decimate"]}
    plain, watched = (
        coherer.simulate(path, watch=entries, **options) for entries in ([], [far["callsign"]])
    )
    for policy, outcome in watched.items():
        offered, kept = outcome.by_target[far["address"]]
        assert kept > 0.6 * offered > 2 * plain[policy].by_target[far["address"]][1]
