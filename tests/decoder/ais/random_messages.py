"""Random valid messages of every form, with the values that the standards give their codes.

The order and widths of the fields come from pyais, so they share nothing with the product's tables.
"""

import functools
import re
from typing import NamedTuple

from pyais import messages as pyais

from coherer_bench.ais.harbour import pack_fields


class Scale(NamedTuple):
    low: int
    high: int
    unavailable: int
    divisor: int = 1
    offset: int = 0


def degrees(limit, steps):
    return Scale(-limit * steps, limit * steps, (limit + 1) * steps, steps)


# By a pattern of name:width, or of FID/name:width. The first that matches counts.
SCALES = {
    r"(\w+_)?lon:28": degrees(180, 600_000),
    r"(\w+_)?lat:27": degrees(90, 600_000),
    r"(\w+_)?lon:25": degrees(180, 60_000),
    r"(\w+_)?lat:24": degrees(90, 60_000),
    r"(\w+_)?lon:18": degrees(180, 600),
    r"(\w+_)?lat:17": degrees(90, 600),
    "turn:8": Scale(-127, 127, -128),
    "speed:10": Scale(0, 1022, 1023, 10),
    "speed:6": Scale(0, 62, 63),
    "course:12": Scale(0, 3599, 3600, 10),
    "(course|heading|facing):9": Scale(0, 359, 511),
    "alt:12": Scale(0, 4094, 4095),
    "year:14": Scale(1, 9999, 0),
    r"\w+_year:8": Scale(1, 255, 0),
    r"(\w+_)?month:4": Scale(1, 12, 0),
    r"(\w+_)?day:5": Scale(1, 31, 0),
    r"(\w+_)?hour:5": Scale(0, 23, 24),
    r"(\w+_)?(minute|second):6": Scale(0, 59, 60),
    "imo:30": Scale(1, 2**30 - 1, 0),
    "(draught|berth_depth):8": Scale(1, 255, 0, 10),
    "draught:11": Scale(1, 2000, 0, 100),
    "length:13": Scale(1, 8000, 0, 10),
    "beam:10": Scale(1, 1000, 0, 10),
    "airdraught:13": Scale(1, 8191, 0, 100),
    r"(persons|linkage|amount|berth_length|vhfchan|gauge_id_\d):\d+": Scale(1, 511, 0),
    "(duration|horsepower|tonnage):18": Scale(0, 262_142, 262_143),
    "totaloil:14": Scale(0, 16_382, 16_383),
    "11/airtemp:11": Scale(0, 1200, 2047, 10, -600),
    "11/dewpoint:10": Scale(0, 700, 1023, 10, -200),
    "11/watertemp:10": Scale(0, 600, 1023, 10, -100),
    "11/pressure:9": Scale(0, 400, 511, 1, 800),
    r"11/\w+dir\d?:9": Scale(0, 359, 511),
    "airtemp:11": Scale(-600, 600, -1024, 10),
    "dewpoint:10": Scale(-200, 500, 501, 10),
    "watertemp:10": Scale(-100, 500, 501, 10),
    "pressure:9": Scale(0, 402, 511, 1, 799),
    r"\w+dir\d?:9": Scale(0, 359, 360),
    "(wspeed|wgust):7": Scale(0, 126, 127),
    "humidity:7": Scale(0, 100, 101),
    "visibility:7": Scale(0, 126, 127, 10),
    r"(visibility|cspeed\d?|\w+height):8": Scale(0, 250, 255, 10),
    "waterlevel:9": Scale(0, 400, 511, 10, -100),
    "waterlevel:12": Scale(0, 4000, 4001, 100, -1000),
    r"cdepth\d:5": Scale(0, 30, 31),
    r"\w+period:6": Scale(0, 60, 63),
    "seastate:4": Scale(0, 12, 13),
    "salinity:9": Scale(0, 500, 511, 10),
    "(min|max):9": Scale(0, 254, 255),
}
LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ[\\]^_ !\"#$%&'()*+,-./0123456789:;<=>?"
LAST_FIELDS = "data", "text", "description", "name_ext"  # as long as their content
SPARE = "spare", "reserved", "empty"


class Form(NamedTuple):
    fields: list[tuple[str, int, type]]
    fixed: dict[str, int]


def form(name, cut="", **fixed):
    """Return the fields of pyais's class of that name, up to the field `cut`."""
    fields = getattr(pyais, f"MessageType{name}").fields()
    rows = [(f.name, f.metadata["width"], f.metadata["d_type"]) for f in fields]
    rows = rows[: next((n for n, row in enumerate(rows) if row[0] == cut), None)]
    numbers = map(int, re.match(r"(\d+)(?:Dac(\d+)Fid(\d+))?", name).groups("-1"))
    fixed |= {k: v for k, v in zip(("msg_type", "dac", "fid"), numbers, strict=True) if v >= 0}
    return Form([("weather_type", *r[1:]) if r[0] == "type" else r for r in rows], fixed)


def part_b(name, **fixed):
    fields, fixed = form(name, "spare_1", partno=1, **fixed)
    return Form([*fields, ("epfd", 4, int), ("spare", 2, int)], fixed)


def binary_form(kind, addressed, structured):
    """By ITU-R M.1371-5, Annex 8, tables 80 and 82."""
    fields = form("25BroadcastUnstructured", "data").fields
    fields += [("dest_mmsi", 30, int), ("spare", 2, int)] * addressed
    fields += [("app_id", 16, int)] * structured
    fields += [("data", 80, bytes)] if kind == 25 else [("data", 800, bytes)]
    fields += [("spare", 4, int), ("radio", 20, int)] * (kind == 26)
    return Form(fields, {"msg_type": kind, "addressed": addressed, "structured": structured})


PLAIN = *range(1, 6), 7, *range(9, 16), *range(17, 22), 23, 27, 28
FORMS = {
    **{str(kind): form(str(kind)) for kind in PLAIN},
    **{name[11:]: form(name[11:]) for name in vars(pyais) if re.match(r"MessageType\d+Dac", name)
       and name != "MessageType8Dac1Fid21"},
    **{f"{kind} before {cut}": form(str(kind), cut) for kind, cuts in [
        (7, ["mmsi2", "mmsi3", "mmsi4"]), (13, ["mmsi2"]), (15, ["spare_2", "mmsi2"]),
        (20, ["offset2", "offset3", "offset4"]), (21, ["name_ext"])] for cut in cuts},
    **{f"{kind}/{a}/{s}": binary_form(kind, a, s) for kind in (25, 26) for a in (0, 1)
       for s in (0, 1)},
    "8Dac1Fid21NonWmo": form("8Dac1Fid21NonWmo", wmo=0),
    "8Dac200Fid10": form("8Dac200Fid10", hazard=3),
    "6": form("6Default", dac=999),
    "8": form("8Default", dac=999),
    "16 to one": form("16DestinationA"),
    "16 to two": form("16DestinationAB"),
    "22 addressed": form("22Addressed", addressed=1),
    "22 broadcast": form("22Broadcast", addressed=0),
    "24A": form("24PartA", "spare_1", partno=0),
    "24A padded": form("24PartA", partno=0),
    "24B": part_b("24PartB"),
    "24B auxiliary": part_b("24PartBAuxiliaryCraft", mmsi=982_441_234),
}  # fmt: skip


@functools.cache
def scale_of(name, bits, kind, fid):
    if (kind, name) == (9, "speed"):
        return Scale(0, 1022, 1023)
    key = f"{fid}/{name}:{bits}"
    return next((s for p, s in SCALES.items() if re.fullmatch(rf"(\w+/)?{p}", key)), None)


def random_message(form, random):
    """Return a random message, and the code or text of each of its fields."""
    parts, sent = [], {}
    for name, bits, kind in form.fields:
        scale = scale_of(name, bits, form.fixed["msg_type"], form.fixed.get("fid"))
        if name.startswith(SPARE):
            parts.append((0, bits))
        elif kind is str:
            count = random.randint(name in LAST_FIELDS, min(bits // 6, 150))
            if name == "name":
                count = 20 if form.fields[-1][0] == "name_ext" else count
            sent[name] = "".join(random.choices(LETTERS, k=count))
            letters = sent[name] if name in LAST_FIELDS else sent[name].ljust(bits // 6, "@")
            parts += [(ord(letter), 6) for letter in letters]
        elif kind is bytes:
            bits = 8 * random.randint(1, bits // 8) if name in LAST_FIELDS else bits
            parts.append((random.getrandbits(bits), bits))
            sent[name] = pack_fields(parts[-1]).hex()
        else:
            if name in form.fixed:
                code = form.fixed[name]
            elif scale:
                code = random.choice([*scale[:3], *[random.randint(scale.low, scale.high)] * 5])
            else:
                code = random.randrange(1, 970_000_000) if bits == 30 else random.getrandbits(bits)
            parts.append((code, bits))
            sent[name] = code
    return pack_fields(*parts), sent


def values_of(form, codes):
    """Return the fields that the parser should give."""
    widths, values = {name: bits for name, bits, _ in form.fields}, {}
    for name, code in codes.items():
        scale = scale_of(name, widths.get(name), form.fixed["msg_type"], form.fixed.get("fid"))
        if isinstance(code, str):
            values[name] = code.rstrip()
        elif name.startswith("water_level_"):
            values |= {name: (code >> 1) * (1 if code & 1 else -1)} if code > 1 else {}
        elif scale is None:
            values[name] = code
        elif name == "turn" and abs(code) == 127:
            values["turning"] = "right" if code > 0 else "left"
        elif name == "turn" and code != scale.unavailable:
            values[name] = round((code / 4.733) ** 2) * (1 if code > 0 else -1)
        elif code != scale.unavailable:
            values[name] = round((code + scale.offset) / scale.divisor, 6)
    for name in codes:
        if name.endswith("lon") and not {name, name[:-3] + "lat"} <= values.keys():
            values = {k: v for k, v in values.items() if k not in (name, name[:-3] + "lat")}
    if "name" in codes:
        values["full_name"] = (codes["name"] + codes.get("name_ext", "")).rstrip()
    return values
