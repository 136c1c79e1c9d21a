import random

import pytest

import coherer
from coherer_bench.ais.harbour import pack_fields, text_fields
from coherer_decoder.ais.fields import FieldParser, read_fields
from tests.decoder.ais.random_messages import FORMS, LAST_FIELDS, random_message, values_of
from tests.support.ships import RATE, SHIP, air_of, messages_of

READ_BY_LENGTH = "6Dac1Fid16A", "26/0/0", "26/0/1", "26/1/0", "26/1/1"


def head(kind):
    return (kind, 6), (0, 2), (SHIP.mmsi, 30)


def fields_after_the_mmsi(kind, *parts):
    fields = read_fields(pack_fields(*head(kind), *parts))
    return {name: fields[name] for name in list(fields)[3:]}


def report(turn=0, speed=0, lon=0, lat=0, course=0, heading=0, second=0):
    motion = (turn, 8), (speed, 10), (0, 1), (lon, 28), (lat, 27), (course, 12), (heading, 9)
    return fields_after_the_mmsi(1, (0, 4), *motion, (second, 6), (0, 25))


def aid(name):
    place = (0, 1), (2_400_000, 28), (31_200_000, 27)
    return pack_fields(
        *head(21), (1, 5), *text_fields(name[:20], 20), *place, (0, 53), *text_fields(name[20:], 0)
    )


@pytest.mark.parametrize("name", FORMS)
def test_each_field_equals_what_was_sent_or_is_left_out_if_not_available(name):
    seeded = random.Random(name)
    for _ in range(100):
        data, sent = random_message(FORMS[name], seeded)
        assert read_fields(data) == values_of(FORMS[name], sent)


@pytest.mark.parametrize("name", [name for name in FORMS if name not in READ_BY_LENGTH])
def test_padding_adds_no_field_and_a_short_message_has_no_wrong_one(name):
    data, sent = random_message(FORMS[name], random.Random(name))
    whole = read_fields(data)
    if not any(key.endswith(LAST_FIELDS) for key in sent):
        padded = read_fields(data + bytes(12))
        assert {key: value for key, value in padded.items() if value != "" or key in whole} == whole
    for length in range(18 if name == "22 addressed" else 5, len(data)):
        for key, value in read_fields(data[:length]).items():
            if key.endswith("data") and isinstance(value, str):
                assert whole[key].startswith(value[:-2])
            elif isinstance(value, str):
                assert whole[key].startswith(value)
            else:
                assert whole[key] == value


def test_every_form_is_received_at_its_own_length_and_padded_to_a_slot():
    sent = [random_message(form, random.Random(name))[0] for name, form in FORMS.items()]
    sent += [data.ljust(21, b"\0") for data in sent if len(data) < 21]
    sent += [pack_fields(*head(14)), SHIP.position(0, 0)[:20], SHIP.position(0, 0) + bytes(2)]
    sent += [SHIP.identity()[:52], SHIP.identity() + bytes(1)]
    air = air_of(*((0.05 + n / 6, data, 25) for n, data in enumerate(sent)))
    heard = coherer.decode(air, protocol="ais", rate_hz=RATE, effort="fast")
    assert [message.data for message in heard] == sent


def test_a_report_with_nothing_available_has_no_quantity():
    fields = report(-128, 1023, 181 * 600_000, 91 * 600_000, 3600, 511, 60)
    assert fields == {"status": 0, "accuracy": False, "maneuver": 0, "raim": False, "radio": 0}


def test_reserved_codes_are_left_out():
    assert not report(course=3601, heading=360, lat=-54_000_001).keys() & {
        "course",
        "heading",
        "lon",
    }


def test_codes_that_are_not_quantities_get_keys_of_their_own():
    fields = report(turn=-127, second=62)
    assert (fields["turning"], fields["positioning"]) == ("left", "estimated")
    assert not fields.keys() & {"turn", "second"}


def test_dimensions_are_left_out_only_if_all_are_0():
    def dimensions(length):
        fields = fields_after_the_mmsi(24, (1, 2), (0, 92), (0, 9), (length, 9), (0, 18))
        return [value for name, value in fields.items() if name.startswith("to_")]

    assert (dimensions(0), dimensions(12)) == ([], [0, 12, 0, 0])


@pytest.mark.parametrize(
    ("sent", "name"), [("TEST@@XYZ", "TEST"), ("A@B", "A"), ("A B  ", "A B"), ("", "")]
)
def test_a_name_ends_at_its_first_at_sign(sent, name):
    assert fields_after_the_mmsi(24, (0, 2), *text_fields(sent, 20))["shipname"] == name


def test_a_safety_message_keeps_a_single_at_sign_and_its_last_colon():
    (seen,) = FieldParser().observations(messages_of(SHIP.safety("MEET @ BUOY:@@OLD")))
    assert seen.event == "safety message: MEET @ BUOY:"


def test_a_weather_warning_has_a_sign_and_a_magnitude_and_leaves_the_record_s_type_alone():
    fields = fields_after_the_mmsi(
        8, (0, 2), (200, 10), (23, 6), (0, 166), (5, 4), (268, 9), (511, 9)
    )
    assert (fields["weather_type"], fields["min"]) == (5, -12)
    assert not fields.keys() & {"type", "max"}


def test_the_older_weather_report_has_no_time_if_all_its_bits_are_set():
    fields = fields_after_the_mmsi(8, (0, 2), (1, 10), (11, 6), (0, 49), (-1, 16), (12, 7))
    assert fields == {"dac": 1, "fid": 11, "lat": 0, "lon": 0, "wspeed": 12}


def test_central_gets_whole_names_and_only_the_sender_s_own_position():
    place = (0, 1), (2_400_000, 28), (31_200_000, 27)
    messages = messages_of(
        aid("NORTH ENTRANCE LIGHT BUOY 7"),
        aid("NORTH ENTRANCE BUOY 7"),
        pack_fields(*head(9), (305, 12), (120, 10), *place, (0, 52)),
        pack_fields(*head(27), (0, 6), (-2700, 18), (-31350, 17), (0, 17)),
        pack_fields(*head(17), (0, 2), (2700, 18), (31350, 17), (0, 5)),
        pack_fields(*head(8), (0, 2), (1, 10), (31, 6), (240_000, 25), (3_120_000, 24), (0, 255)),
        SHIP.position(0, 0)[:14],  # which ends inside the latitude
    )
    assert [(seen.position, seen.name) for seen in FieldParser().observations(messages)] == [
        ((52, 4, None), "NORTH ENTRANCE LIGHT BUOY 7"),
        ((52, 4, None), "NORTH ENTRANCE BUOY 7"),
        ((52, 4, 1001), ""),
        ((-52.25, -4.5, None), ""),
    ]
