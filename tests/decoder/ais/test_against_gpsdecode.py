"""Compare coherer's fields with those that gpsdecode reads from coherer's sentences."""

import json
import random
import re
import subprocess

import pytest

from coherer_decoder.ais.fields import read_fields
from coherer_decoder.ais.nmea import sentences
from tests.decoder.ais.random_messages import FORMS, random_message, values_of
from tests.support.running import program

COUNT = 60  # messages of each form

# Forms that gpsdecode 3.22 cannot be asked about. test_fields.py covers them.
UNREAD = {
    "28": "added by ITU-R M.1371-6",
    "6Dac1Fid16A": "72 bits by IMO circular 236, where it wants 88",
    "6Dac1Fid23": "up to 1,013 bits by IMO circular 289, where it stops at 1,008",
    "8Dac1Fid19": "its JSON lacks a comma",
}
# gpsdecode's errors: the forms, our keys, and the clause or table of ITU-R M.1371-5, Annex 8.
DIFFERENCES = [
    ("25/1/.", "app_id|data", "table 80: two spare bits follow the destination"),
    ("26/1/1", "app_id", "table 82: two spare bits follow the destination"),
    ("26/./.", "data", "table 82: four spare bits follow the data"),
    ("26/./.", "radio", "table 82: the last 20 bits are the communication state"),
    ("24B.*", "vendorid", "table 79: 3 characters, and then the model and the serial number"),
    ("6Dac1Fid16B", "persons", "IMO circular 289, FID 16: the count follows the FID, at bit 88"),
    ("8Dac200Fid24", r"water_level_\d", "Inland AIS, FID 24: the lowest bit is the sign"),
]
# The fields that gpsdecode leaves out of the types that it reads.
UNPRINTED = {"7|13": r"mmsiseq\d", "9|18|21": "assigned|name_ext", "23": "txrx", "24": "epfd"}

OUR_NAMES = {"shiptype": "ship_type", "stationtype": "station_type", "portname": "port_name"}
OUR_NAMES |= {"text": "description", "status": "status_raw", "type": "weather_type"}
TIME = "year", "month", "day", "hour", "minute", "second"
SCALED = "lon", "lat", "speed", "course", "turn", "draught", "alt", "ne_lon", "sw_lat"


def gpsdecode(messages, *flags):
    """Return each of gpsdecode's objects as a list of pairs, since some have a key twice."""
    lines = "".join(f"{line}\r\n" for data in messages for line in sentences(data, 0, 0))
    printed = subprocess.check_output([program("gpsdecode"), "-s", *flags], input=lines, text=True)
    return [json.loads(line, object_pairs_hook=list) for line in printed.splitlines()]


def as_our_codes(pairs, sent):
    """Return gpsdecode's unscaled output under our names, for the fields that the message has."""
    codes = {"msg_type": next(value for key, value in pairs if key == "type")}
    for key, value in pairs:
        if key in ("timestamp", "eta", "arrival", "start") and "day" in sent:
            names = [name for name in TIME if name in sent]
            codes |= zip(names, map(int, re.findall(r"\d+", value)), strict=True)
        elif key == "gauges":
            for n, ((_, gauge), (_, level)) in enumerate(value, 1):
                codes |= {f"gauge_id_{n}": gauge, f"water_level_{n}": level}
        elif key == "part":
            codes["partno"] = "AB".index(value)
        elif key == "data":
            codes[key] = value.partition(":")[2]
        elif key == "name":
            codes |= {key: value[:20].ljust(20), "name_ext": value[20:]}
        else:
            codes[key if key in sent else OUR_NAMES.get(key)] = value
    return {name: code for name, code in codes.items() if name in sent}


def seeded_messages(name):
    seeded = random.Random(name)
    return [random_message(FORMS[name], seeded) for _ in range(COUNT)]


@pytest.mark.parametrize("name", sorted(FORMS.keys() - UNREAD.keys()))
def test_fields_equal_gpsdecode_s_except_where_the_standard_says_otherwise(name):
    messages, different = seeded_messages(name), set()
    printed = gpsdecode([data for data, _ in messages], "-u")
    for (data, sent), pairs in zip(messages, printed, strict=True):
        codes, ours = as_our_codes(pairs, sent), read_fields(data)
        theirs = values_of(FORMS[name], codes)
        compared = codes.keys() | theirs.keys()
        if "water_level_1" in codes:  # gpsdecode has already scaled the levels
            theirs |= {key: codes[key] for key in codes if key.startswith("water_level")}
        different |= {key for key in compared if ours.get(key) != theirs.get(key)}
        if "Dac" not in name:
            kind = str(sent["msg_type"])
            missing = "|".join(v for k, v in UNPRINTED.items() if re.fullmatch(k, kind))
            assert all(re.fullmatch(missing, key) for key in ours.keys() - compared)
    listed = [keys for forms, keys, _ in DIFFERENCES if re.fullmatch(forms, name)]
    assert {key for key in different if not re.fullmatch("|".join(listed), key)} == set()
    assert all(any(re.fullmatch(keys, key) for key in different) for keys in listed)


@pytest.mark.parametrize("name", ["1", "4", "5", "9", "17", "18", "21", "22 broadcast", "23", "27"])
def test_units_equal_gpsdecode_s(name):
    messages, compared = [data for data, _ in seeded_messages(name)], 0
    tolerance = 0.051 if name in ("17", "27") else 1.1e-6  # gpsdecode rounds these to 0.1°
    for data, pairs in zip(messages, gpsdecode(messages), strict=True):
        ours, theirs = read_fields(data), dict(pairs)
        for key in ours.keys() & SCALED:
            if theirs[key] not in ("fast", "high"):  # gpsdecode's words for the highest code
                size = abs if key == "turn" else float  # gpsdecode drops a turn's sign
                assert size(ours[key]) == pytest.approx(float(theirs[key]), abs=tolerance), key
                compared += 1
    assert compared > COUNT / 2
