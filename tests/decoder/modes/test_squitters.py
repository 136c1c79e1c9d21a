"""Test the fields that depend on the link or ADS-B version, or that dump1090 does not print."""

import itertools

import numpy as np
import pytest

import coherer
from coherer_bench.modes import encoding
from coherer_core.records.targets import TargetNames
from coherer_decoder.modes.decoder import MESSAGE
from coherer_decoder.modes.fields import FieldParser
from coherer_dsp.modes.address import NON_ICAO, announced_target
from coherer_node.modes.text_formats import sbs
from coherer_node.protocols.registry import PROTOCOLS
from tests.support.aircraft import ADDRESS, block, fields, heard, reply, squitter, surface_block

ALTITUDE = encoding.altitude_code(1500)


def read(*messages):
    """Parse the messages in order, and return the last message's fields."""
    parser = FieldParser()
    return [fields(message, parser) for message in messages][-1]


def status(version, *parts):
    return squitter(block(31, (41, 3, version), *parts))


def has_fields(found, **expected):
    return {name: found.get(name) for name in expected} == expected


def sbs_columns(*messages):
    last = FieldParser().annotate(heard(*messages))[-1:]
    return sbs(last).decode().rstrip("\r\n").split(",")[10:]


def test_a_surface_angle_is_a_track_until_the_aircraft_says_that_it_is_a_heading():
    moving, heading = squitter(surface_block(47, 8, 0)), [(6, 3, 1), (53, 1, 1)]
    for before in (status(0, *heading), status(2, (6, 3, 1)), status(2, (53, 1, 1))):
        assert has_fields(read(before, moving), track_deg=90, heading_deg=None)
    found = read(status(2, *heading), status(2), moving)
    assert has_fields(found, track_deg=None, heading_deg=90, heading_reference="true")
    assert read(status(1, *heading, (54, 1, 1)), moving)["heading_reference"] == "magnetic"


def test_a_heading_in_the_air_is_magnetic_until_the_aircraft_says_otherwise():
    heading = squitter(block(19, (6, 3, 3), (14, 1, 1), (15, 10, 256)))
    assert has_fields(read(heading), heading_deg=90, heading_reference="magnetic")
    assert read(status(2), heading)["heading_reference"] == "true"


@pytest.mark.parametrize(
    ("version", "code", "knots"),
    [(0, 0, None), (0, 1, 0), (1, 8, 0.875), (2, 8, 0.854), (2, 124, 175), (2, 125, None)],
)
def test_movement_is_read_by_version(version, code, knots):
    found = read(status(version), squitter(surface_block(47, 8, 0, code)))
    assert found.get("ground_speed_kt") == knots


@pytest.mark.parametrize(
    ("version", "type_code", "a", "other", "nic", "radius_m"),
    [
        (0, 11, 1, 1, None, None), (1, 11, 0, 1, 8, 185.2), (1, 11, 1, 0, 9, 75),
        (2, 11, 1, 1, 9, 75), (2, 13, 0, 1, 6, 555.6), (1, 13, 0, 1, 6, 926),
        (2, 16, 1, 1, 3, 7408), (2, 18, 0, 0, 0, None), (2, 7, 1, 0, 9, 75),
        (2, 8, 1, 1, 7, 370.4), (1, 8, 1, 1, 0, None),
    ],
)  # fmt: skip
def test_integrity_is_read_by_version(version, type_code, a, other, nic, radius_m):
    before = status(version, (6, 3, type_code <= 8), (44, 1, a), (20, 1, other))
    found = read(before, squitter(block(type_code, (8, 1, other))))
    assert has_fields(found, nic=nic, containment_radius_m=radius_m)


def test_version_1_s_target_state_is_read():
    parts = (8, 2, 3), (14, 2, 1), (16, 10, 360), (26, 2, 1), (28, 9, 270), (38, 2, 2), (54, 3, 3)
    assert has_fields(
        read(squitter(block(29, *parts))),
        fms_altitude_ft=35_000, selected_heading_deg=270, modes=["autopilot", "vnav"],
        emergency="minimum_fuel",
    )  # fmt: skip
    invalid = read(squitter(block(29, (8, 2, 1), (16, 10, 1011), (26, 2, 1), (28, 9, 360))))
    assert has_fields(invalid, selected_altitude_ft=None, selected_heading_deg=None, modes=None)
    assert "nac_p" not in read(squitter(block(29, *parts, (11, 1, 1))))


def test_coarse_tisb_gives_a_position_and_a_velocity():
    def coarse(odd):
        place = encoding.cpr_bits(47.3, 8.4, odd)
        code = int(ALTITUDE[:6] + ALTITUDE[7:], 2)
        start = block(0, (8, 12, code), (20, 1, 1), (21, 5, 8), (26, 6, 5), (32, 1, odd))
        return squitter(start[:32] + place[2:14] + place[19:31], df=18, status=3)

    found = read(coarse(0), coarse(1))
    assert has_fields(found, altitude_ft=1500, track_deg=90, ground_speed_kt=128, type_code=None)
    assert (found["lat"], found["lon"]) == pytest.approx((47.3, 8.4), abs=0.003)


def test_an_advisory_that_has_ended_is_not_active_and_places_its_threat():
    threat = (29, 2, 2), (31, 13, int(ALTITUDE, 2)), (44, 7, 16), (51, 6, 16)
    assert has_fields(
        read(squitter(block(28, (6, 3, 2), (9, 1, 1), (27, 1, 1), *threat))),
        acas_active=False, acas_threat_altitude_ft=1500, acas_threat_range_nm=1.5,
        acas_threat_bearing_deg=93,
    )  # fmt: skip


def test_register_4_0_gives_its_modes():
    bits = block(0, (1, 1, 1), (2, 12, 2000), (48, 1, 1), (50, 1, 1))
    found = read(reply(20, encoding.altitude_code(32_000), bits=bits))
    assert has_fields(found, selected_altitude_ft=32_000, modes=["altitude_hold"])


def test_a_reply_does_not_say_airborne_while_its_aircraft_sends_surface_positions():
    taxiing, flying = surface_block(47, 8, 0), encoding.position_data(47, 8, 1500, 0)
    assert "on_ground" not in read(squitter(taxiing), reply(4, ALTITUDE))
    assert read(squitter(taxiing), squitter(flying), reply(4, ALTITUDE))["on_ground"] is False


def test_sbs_has_each_flag_only_where_it_was_sent():
    flags = [sbs_columns(reply(4, ALTITUDE, status))[8:] for status in range(8)]
    assert ["|".join(each) for each in flags] == [
        "0||0|0", "0||0|-1", "-1||0|0", "-1||0|-1", "-1||-1|", "0||-1|", "|||", "|||",
    ]  # fmt: skip
    flags = [sbs_columns(squitter(block(11, (6, 2, status))))[8:] for status in range(4)]
    assert ["|".join(each) for each in flags] == ["0||0|0", "-1|||0", "-1|||0", "0||-1|0"]


def test_sbs_has_no_track_of_360_or_of_an_aircraft_at_rest():
    assert sbs_columns(squitter(encoding.velocity_data(-1, 400, 0)))[2:4] == ["400", "0"]
    assert sbs_columns(squitter(encoding.velocity_data(0, 0, 0)))[2:4] == ["0", ""]


def test_the_kernel_and_the_parser_agree_on_which_addresses_are_icao():
    apart = 0
    for control, type_code, bit in itertools.product(range(8), range(32), (6, 8, 9, 21, 51, 56)):
        message = squitter(block(type_code, (bit, 1, 1)), df=18, status=control)
        found = fields(message)
        target = announced_target(np.unpackbits(np.frombuffer(message, np.uint8)))
        assert target == ADDRESS + NON_ICAO * found.get("anonymous", False)
        if target != ADDRESS:
            apart += 1
            assert sbs(FieldParser().annotate(heard(message))) == b""
    assert apart > 4 * 32 * 6


def test_a_track_number_is_a_target_apart_from_the_aircraft_with_its_bits():
    sent = []
    for odd in (0, 1):
        sent.append(squitter(encoding.position_data(47, 8, 35_000, odd)))
        bits = encoding.position_data(46, 7, 2500, odd)
        sent.append(squitter(bits[:7] + "1" + bits[8:], df=18, status=2))
    samples = np.random.default_rng(0).normal(0, 0.01, (20_000, 2)).astype(np.float32)
    for n, message in enumerate(sent):
        for rise, fall in zip(*encoding.pulse_edges_us(message), strict=True):
            samples[4000 * (n + 1) :][int(4 * rise) : int(4 * fall), 0] += 0.3
    decoded = list(coherer.decode(samples, rate_hz=4e6))
    assert [m.target for m in decoded] == [ADDRESS, ADDRESS + NON_ICAO] * 2
    assert {m.fields["address"] for m in decoded} == {"4b1234"}

    messages = np.zeros(len(decoded), MESSAGE)
    messages["payload"], messages["length"] = [list(m.data) for m in decoded], 14
    messages["target"] = [m.target for m in decoded]
    found = {seen.target: round(seen.position[0]) for seen in FieldParser().observations(messages)}
    assert found == {"4b1234": 47, "~4b1234": 46}


def test_a_track_number_is_written_and_watched_with_a_tilde():
    modes = PROTOCOLS["modes"]
    assert modes.target("~4B1234") == ADDRESS + NON_ICAO
    names = TargetNames("modes", modes.target_form)
    assert [names[ADDRESS], names[ADDRESS + NON_ICAO]] == ["4b1234", "~4b1234"]
