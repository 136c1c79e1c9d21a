import csv

import numpy as np
import pyModeS
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coherer_bench.modes import encoding
from coherer_decoder.modes import codes
from coherer_decoder.modes.fields import FieldParser
from tests.support.aircraft import beast_log, fields
from tests.support.running import shared

# Our name, theirs, and how far the two may differ: pyModeS cuts speeds to whole knots.
ORACLE = [
    ("altitude_ft", "altitude", 0),
    ("squawk", "squawk", 0),
    ("callsign", "callsign", 0),
    ("ground_speed_kt", "groundspeed", 1),
    ("track_deg", "track", 0.01),
    ("track_deg", "true_track", 0.01),
    ("heading_deg", "heading", 0.01),
    ("heading_deg", "magnetic_heading", 0.01),
    ("vertical_rate_fpm", "vertical_rate", 0),
    ("vertical_rate_fpm", "baro_vertical_rate", 0),
    ("inertial_vertical_rate_fpm", "inertial_vertical_rate", 0),
    ("gnss_minus_baro_ft", "geo_minus_baro", 0),
    ("roll_deg", "roll", 0.01),
    ("track_rate_deg_s", "track_rate", 0.001),
    ("subnetwork_version", "mode_s_subnetwork_version", 0),
    ("mach", "mach", 0.001),
    ("true_airspeed_kt", "true_airspeed", 0),
    ("indicated_airspeed_kt", "indicated_airspeed", 0),
    ("baro_setting_hpa", "baro_pressure_setting", 0.01),
    ("selected_altitude_ft", "selected_altitude_mcp", 0),
    ("selected_heading_deg", "selected_heading", 0.01),
    ("adsb_version", "version", 0),
    ("acas_terminated", "ra_terminated", 0),
    ("acas_multiple_threats", "multiple_threat", 0),
    ("register", "bds", 0),
    ("registers", "supported_bds", 0),
]


def compare_with_pymodes(message):
    ours, theirs = fields(message), pyModeS.decode(message.hex())
    compared = set()
    if len(candidates := theirs.get("bds_candidates", ())) > 1:  # it names the first of them
        assert ours.get("register") in [*candidates, None]
        return compared
    for our_name, their_name, slack in ORACLE:
        if our_name in ours and theirs.get(their_name) is not None:
            expected = pytest.approx(theirs[their_name], abs=slack) if slack else theirs[their_name]
            assert ours[our_name] == expected, (message.hex(), our_name)
            compared.add(our_name)
    return compared


def test_every_altitude_and_squawk_code_agrees_with_pymodes():
    for code in range(1 << 13):
        for df, ours, name in ((4, codes.altitude_ft, "altitude"), (5, codes.squawk, "squawk")):
            assert ours(code) == pyModeS.decode(encoding.reply(df, 1, f"{code:013b}").hex())[name]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("00111", {"ground_speed_kt", "track_deg"}),
        ("01011", {"altitude_ft"}),
        ("10011001", {"ground_speed_kt", "track_deg", "vertical_rate_fpm", "gnss_minus_baro_ft"}),
        ("10011010", {"ground_speed_kt"}),
        ("10011011", {"heading_deg"}),
        ("11100001", {"squawk"}),
        ("11100010", {"acas_terminated"}),
        ("1110101", {"baro_setting_hpa", "selected_heading_deg"}),
        ("11111000", {"adsb_version"}),
    ],
)
def test_random_squitters_agree_with_pymodes(start, expected):
    random, compared = np.random.default_rng(0), set()
    for _ in range(400):
        block = start + f"{random.integers(1 << 56):056b}"[len(start) :]
        compared |= compare_with_pymodes(encoding.squitter(1, block))
    assert compared >= expected


def test_a_real_log_agrees_with_pymodes():
    compared = set().union(*(compare_with_pymodes(message) for _, message in beast_log()))
    assert compared >= {
        "callsign",
        "squawk",
        "roll_deg",
        "mach",
        "selected_altitude_ft",
        "registers",
    }


def test_a_real_log_agrees_with_dump1090():
    """dump1090's lines omit replies from unknown aircraft, and are otherwise in step."""
    with shared("recordings/ulss7.sbs").open() as file:
        lines = [row for row in csv.reader(file) if row[:1] == ["MSG"]]
    columns = {
        "altitude_ft": (11, 0),
        "ground_speed_kt": (12, 1),
        "track_deg": (13, 1.5),  # it rounds westerly tracks up
        "lat": (14, 1e-5),
        "lon": (15, 1e-5),
        "vertical_rate_fpm": (16, 0),
    }
    by_df = {0: "7", 4: "5", 5: "6", 11: "8", 16: "7", 20: "5", 21: "6"}
    by_type_code = {4: "1", 19: "4"} | dict.fromkeys(range(9, 19), "3")
    parser, done, positions = FieldParser(), 0, 0
    for at_s, message in beast_log():
        ours, line = fields(message, parser, at_s), lines[min(done, len(lines) - 1)]
        if (by_df.get(ours["df"]) or by_type_code.get(ours.get("type_code")), ours["address"]) != (
            line[1],
            line[4].lower(),
        ):
            continue
        done += 1
        for name, (column, slack) in columns.items():
            if name in ours and line[column]:
                error = abs(ours[name] - float(line[column]))
                assert (min(error, 360 - error) if name == "track_deg" else error) <= slack, line
        for name, column in (("callsign", 10), ("squawk", 17)):
            if name in ours and line[column]:
                assert ours[name] == line[column].strip()
        positions += "lat" in ours
    assert done == len(lines)
    assert positions >= sum(bool(line[14]) for line in lines) > 1000


def test_a_velocity_with_no_information_gives_no_speed():
    assert "ground_speed_kt" not in fields(encoding.squitter(1, "10011001".ljust(56, "0")))


def test_an_emergency_and_an_advisory_are_told_apart():
    emergency = fields(
        encoding.squitter(1, ("11100001101" + encoding.squawk_code("7500")).ljust(56, "0"))
    )
    assert (emergency["emergency"], emergency["squawk"]) == ("unlawful_interference", "7500")
    block = "11100000000000" + "0100" + "00" + "01" + f"{0xABCDEF:024b}00"
    for message in (
        encoding.squitter(1, "11100010" + block),
        encoding.reply(16, 1, "0" * 13, "00110000" + block),
    ):
        ours = fields(message)
        assert ours["acas_advisory"] == ["corrective", "downward", "no_pass_above"]
        assert (ours["acas_threat"], "emergency" in ours) == ("abcdef", False)


@given(st.sampled_from([0, 4, 5, 11, 16, 17, 18, 20, 21]), st.binary(min_size=14, max_size=14))
def test_any_bits_can_be_parsed(df, data):
    message = bytes([df << 3 | data[0] & 7]) + data[1 : 14 if df >= 16 else 7]
    assert FieldParser((52, 4)).fields(message, 1, 0)["df"] == df
