"""Every format of orbital elements, against the same orbits as TLEs."""

import json
import random
import re
from xml.sax.saxutils import escape

import pytest
from msgspec.structs import astuple
from sgp4.api import Satrec
from sgp4.exporter import export_omm

from coherer_core.errors import InputError
from coherer_dsp.satellite.downlink import Downlink
from coherer_node.satellite import catalogue
from coherer_node.satellite.downlink_list import ListEntry
from coherer_node.satellite.elements.files import Index, read_elements
from coherer_node.satellite.elements.sets import MAX_SETS
from tests.support import orbits

NAMES = "A-1", "B & {C}", "D (E-2)"
TLES = [orbits.elements(name, 90001 + n, 50 * n, later_days=0.5125) for n, name in enumerate(NAMES)]


def omm(own, **changes):
    model = Satrec.twoline2rv(own.first, own.second)
    model.intldesg = "25999A"
    return export_omm(model, own.name) | changes


def table(records, comma=",", cell=str):
    rows = [records[0], *(record.values() for record in records)]
    return "".join(comma.join(map(cell, row)) + "\r\n" for row in rows)


def xml(records, prefix=""):
    def tag(name, text):
        return f"<{prefix}{name}>{text}</{prefix}{name}>\n"

    fields = ("".join(tag(k, escape(str(v))) for k, v in each.items()) for each in records)
    messages = (tag("omm", tag("body", tag("segment", tag("data", each)))) for each in fields)
    return f'<?xml version="1.0"?>\n<!-- <segment> -->\n{tag("ndm", "".join(messages))}'


def kvn(records):
    lines = (
        f"{k:<18} = {v}" + " [deg]" * (k == "INCLINATION") for r in records for k, v in r.items()
    )
    return "COMMENT made up\n" + "\n".join(lines) + "\n"


def as_text(records):
    return [{key: str(value) for key, value in each.items()} | {"SITE": None} for each in records]


FORMATS = {
    "csv": table,
    "quoted csv": lambda records: table(records, cell='"{}"'.format),
    "spreadsheet": lambda records: "\ufeffOrbits;;\n\n"
    + re.sub(r"(?<=\d)T", " ", table(records, ";").replace(".", ",")) + ";;;\n",
    "joined csv": lambda records: "".join(table([each]) for each in records),
    "json": json.dumps,
    "json of strings": lambda records: json.dumps({"results": as_text(records)}, indent=1),
    "commented json": lambda records: "// saved\n" + json.dumps(records).replace("}]", ",},]"),
    "json lines": lambda records: "\n".join(map(json.dumps, records)),
    "xml": xml,
    "qualified xml": lambda records: xml(records, "ndm:"),
    "kvn": kvn,
}  # fmt: skip


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "orbits").write_text(text, newline="")
        return read_elements(tmp_path / "orbits")

    return read


def assert_same_orbits(satellites, tles):
    assert [sets[0].name for sets in satellites] == [own.name for own in tles]
    for [found], own in zip(satellites, tles, strict=True):
        assert astuple(found)[2:] == pytest.approx(astuple(own.read())[2:], rel=1e-12)


@pytest.mark.parametrize("form", FORMATS)
def test_omm_gives_the_orbits_of_the_same_tles_whatever_the_catalogue_number(read, form):
    numbers = 7530, 100_123, 799_500_001
    records = [omm(own, NORAD_CAT_ID=n) for own, n in zip(TLES, numbers, strict=True)]
    satellites, bad_sets = read(FORMATS[form](records))
    assert_same_orbits(satellites, TLES)
    assert (tuple(sets[0].numbers[0] for sets in satellites), bad_sets) == (numbers, [])


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("MEAN_MOTION", "", "MEAN_MOTION is missing"),
        ("MEAN_MOTION", 17.9, "above the ground"),
        ("ECCENTRICITY", 1.5, "eccentricity must be from 0 to 1"),
        ("BSTAR", float("nan"), "drag term"),
        ("MEAN_ANOMALY", "n/a", "must be a number"),
        ("EPOCH", "3/1/2026 12:18", "keep that column as text"),
        ("MEAN_ELEMENT_THEORY", "SGP4-XP", "must be SGP4"),
    ],
)
def test_a_bad_omm_costs_only_its_satellite(read, form, key, value, cause):
    records = [omm(TLES[0], **{key: value}), *map(omm, TLES[1:])]
    satellites, [bad] = read(FORMATS[form](records))
    assert_same_orbits(satellites, TLES[1:])
    assert re.match(rf"A-1 \(.*{cause}", str(bad))


@pytest.mark.parametrize(
    ("form", "old", "new"),
    [
        ("json", '"TEME"', '"TEME'),
        ("json", '"TEME"', "[" * 5000),
        ("xml", "TEME", "&x;"),
        ("xml", "</segment>", ""),
        ("xml", "TEME", "<a>" * 50_000),
        ("csv", "TEME", '"TEME'),
        ("csv", "TEME", "TEME,"),
    ],
    ids=lambda value: value[:10],
)
def test_broken_syntax_costs_only_its_record(read, form, old, new):
    satellites, [bad] = read(FORMATS[form](list(map(omm, TLES))).replace(old, new, 1))
    assert_same_orbits(satellites, TLES[1:])
    assert bad.name == "A-1"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda a, b: [a, b.replace("97.5", "97.6")], "checksum of line 2"),
        (lambda a, b: [a.replace("  ", " "), b], "69 characters"),
        (lambda a, b: [a[:20], b], "69 characters"),
        (lambda a, b: [a], "line 2 of the set is missing"),
        (lambda a, b: [b], "line 1 of the set is missing"),
        (lambda a, b: [a, TLES[2].second], "different satellites"),
    ],
)
def test_a_bad_tle_costs_only_its_satellite(read, damage, cause):
    lines = ["A-1", *damage(*TLES[0][1:])]
    satellites, [bad] = read("\n".join([*lines, *TLES[1], *TLES[2]]))
    assert_same_orbits(satellites, TLES[1:])
    assert re.match(rf"A-1 \(line 2: .*{cause}", str(bad))
    with pytest.raises(InputError, match=cause):
        read("\n".join(lines))


@pytest.mark.parametrize("form", [*FORMATS, "tle"])
def test_a_file_cut_anywhere_gives_only_true_orbits_and_a_damaged_one_no_crash(read, form):
    tle = "\n".join(line for own in TLES for line in own)
    text, chance = FORMATS.get(form, lambda _: tle)(list(map(omm, TLES))), random.Random(1)
    for end in range(len(text) - 150, len(text)):
        satellites = read(text[:end]).satellites
        assert_same_orbits(satellites, TLES[: max(len(satellites), 1)])
    for _ in range(60):
        damaged = list(text)
        damaged[chance.randrange(len(text))] = chance.choice('\0\n\r"<>{}[],;=&\\-e9\ud7ff')
        try:
            assert read("".join(damaged)).satellites
        except InputError as error:
            assert "orbits" in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    "epoch",
    [
        "2026-03-01T12:18:00Z",
        "2026-060T12:18:00.0",
        "01.03.2026 12:18:00",
        "1 Mar 2026 12:18:00",
        "2026-03-01T13:18:00+01:00",
    ],
)
def test_an_epoch_may_have_any_spelling_that_has_one_meaning(read, epoch):
    assert_same_orbits(read(json.dumps(omm(TLES[0], EPOCH=epoch))).satellites, TLES[:1])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no elements"),
        ("No GP data found", "has no elements"),
        ("<!DOCTYPE html><html>503</html>", "web page"),
        ('<!DOCTYPE a [<!ENTITY x "y">]><a><segment>&x;</segment></a>', "XML entities"),
        ("[" * 100_000 + '{"a":' * 10_000, "has no elements"),
        ("[" + "{}," * 3 * MAX_SETS, "over 200,000 JSON objects"),
        ("\n" * 2_000_000, "over 1,000,000 lines"),
    ],
    ids=lambda value: value[:10],
)
def test_a_file_with_no_set_or_past_a_limit_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_elements_are_found_by_number_or_name_in_each_usual_layout(read):
    a, b, c = (orbits.elements("", norad) for norad in (7, 90002, 270_003))
    later = orbits.elements("", 7, later_days=1)
    lines = [*later[1:], "0 FUNCUBE-1 (AO-73)  ", a.first, a.second, "", b.first, b.second + " "]
    index = Index(read("\r\n".join([*lines, "1 KUNS", c.first, c.second])))
    asked = ("ao 73", None), ("Funcube-1", 99999), ("x", 90002), ("1KUNS", None), ("AO", None)
    found = [[own.numbers[0] for own in index.sets_of(*each)] for each in asked]
    assert found == [[7, 7], [7, 7], [90002], [270_003], []]


def test_a_satellite_with_a_bad_set_is_not_given_the_orbit_of_a_namesake(read):
    records = [omm(TLES[0], OBJECT_NAME="X (A)", BSTAR=""), omm(TLES[1], OBJECT_NAME="X (B)")]
    assert not Index(read(table(records))).sets_of("X", 90001)


def test_satnogs_records_are_found_by_either_number_and_give_the_database_s(tmp_path):
    record = {"tle0": "0 NEW", "tle1": TLES[0].first, "tle2": TLES[0].second, "norad_cat_id": 98765}
    (path := tmp_path / "tle.json").write_text(json.dumps([record]))
    listed = {"P": 98765, "Q": 90001, "NEW": None, "R": None}
    found, [warning] = catalogue.read_orbits(str(path), listed)
    assert warning.endswith("name of R")
    wanted = [ListEntry(Downlink(name), norad) for name, norad in listed.items()]
    numbers = [each.norad for each in catalogue.listed_satellites(wanted, found).values()]
    assert numbers == [98765, 90001, 98765, None]
