"""Compare our fields with those that Debian's dump1090-mutability prints for the same messages.

The bit layouts were checked against readsb, dump1090 and lib1090. The clause numbers given for the
differences have not been checked against the standards' own text.
"""

import collections
import contextlib
import random
import re
import socket
import subprocess
import threading

from coherer_bench.modes import encoding
from coherer_decoder.modes.fields import FieldParser
from tests.support.aircraft import beast_log, block, fields, squitter, surface_block
from tests.support.running import program, until
from tests.support.servers import free_port

LAST = encoding.all_call(0xFFFFFE)
ONE_MESSAGE = re.compile(r"^\*(\w+);\n(.*?\n)\n", re.MULTILINE | re.DOTALL)
ADDRESS_TYPES = {
    "ADS-B, non-transponder": "adsb_icao_nt", "ADS-B, other addressing scheme": "adsb_other",
    "TIS-B": "tisb_icao", "TIS-B, other addressing scheme": "tisb_other",
    "TIS-B, Mode A code and track file number": "tisb_trackfile", "ADS-R": "adsr_icao",
    "ADS-R, other addressing scheme": "adsr_other",
}  # fmt: skip
MODES = {"autopilot": "autopilot", "VNAV": "vnav", "altitude-hold": "altitude_hold"}
# Our name, where dump1090 prints it, and how to read that.
PRINTED = {
    "address": (r"Address: +(\w+)", str.lower),
    "anonymous": (r"(Other) Address", bool),
    "address_type": (r"Address: +\w+ \((.*)\)", ADDRESS_TYPES.get),
    "interrogator_code": (r"IID:(\d+)", int),
    "acas_sensitivity": (r"SL:(\d+)", int),
    "on_ground": (r"Air/Ground: +(\w+)\n", "ground".__eq__),
    "altitude_ft": (r"Altitude: +(\S+) ft barometric", int),
    "gnss_altitude_ft": (r"Altitude: +(\S+) ft GNSS", int),
    "gnss_minus_baro_ft": (r"GNSS delta: +(\S+)", int),
    "direction_deg": (r"  Heading: +(\d+)", int),
    "ground_speed_kt": (r"Speed: +(\d+) kt groundspeed", int),
    "indicated_airspeed_kt": (r"Speed: +(\d+) kt IAS", int),
    "true_airspeed_kt": (r"Speed: +(\d+) kt TAS", int),
    "vertical_rate_fpm": (r"Vertical rate: (\S+)", int),
    "vertical_rate_source": (r"Vertical rate: \S+ ft/min (\w+)", str.lower),
    "squawk": (r"Squawk: +(\d+)", str),
    "callsign": (r"Ident: +(.*)", lambda text: text.strip() or None),
    "category": (r"Category: +(\w+)", str),
    "lat": (r"CPR latitude: +([-\d.]+)", float),
    "lon": (r"CPR longitude: +([-\d.]+)", float),
    "adsb_version": (r"Version: +(\d)", int),
    "nac_p": (r"NACp: +(\d+)", int),
    "nic_baro": (r"NICbaro: +(\d)", int),
    "sil": (r"SIL: +(\d)", int),
    "gva": (r"GVA: +(\d)", int),
    "sda": (r"SDA=(\d)", int),
    "selected_altitude_ft": (r"MCP, (\d+)", int),
    "fms_altitude_ft": (r"FMS, (\d+)", int),
    "baro_setting_hpa": (r"Altimeter setting: (\S+)", float),
    "selected_heading_deg": (r"Target heading: +(\d+)", int),
    "modes": (r"Active modes: (.*)", lambda text: [MODES.get(m, m) for m in text.split()]),
}
# dump1090 prints whole knots and degrees, and rounds westerly tracks up.
SLACK = {
    "ground_speed_kt": 1, "direction_deg": 1.5, "selected_heading_deg": 1, "baro_setting_hpa": 0.01,
    "lat": 1e-5, "lon": 1e-5,
}  # fmt: skip
HIDDEN_IF_0 = ("nac_p", "nic_baro", "sil", "gva", "sda")

Difference = collections.namedtuple("Difference", "name ours theirs df type_code bits fields")
# Where we differ on purpose, by the clause that says why. Annex 10 is its volume IV.
LISTED = {
    "DO-260B 2.2.3.2.6.1.10: a source bit of 0 is GNSS, and dump1090 has it reversed": lambda d: (
        d.name == "vertical_rate_source" and {d.ours, d.theirs} == {"gnss", "barometric"}
    ),
    "DO-260B 2.2.3.2.6.3.7: a heading counts 360/1024 degrees, and dump1090 prints the count": (
        lambda d: (
            (d.name, d.type_code) == ("direction_deg", 19)
            and d.ours == round(d.theirs * 360 / 1024, 2)
        )
    ),
    "DO-260B 2.2.3.2.6.1.15: the highest difference is only a bound": lambda d: (
        (d.name, d.ours, d.bits[49:]) == ("gnss_minus_baro_ft", None, "1111111")
    ),
    "DO-260B 2.2.17.3.4: TIS-B has a difference only with its GEO flag": lambda d: (
        (d.name, d.ours, d.bits[35]) == ("gnss_minus_baro_ft", None, "0")
        and d.fields["address_type"].startswith("tisb")
    ),
    "DO-260B 2.2.3.2.4.2: movement is a range; we give its start, and dump1090 its end": lambda d: (
        d.name == "ground_speed_kt"
        and 5 <= d.type_code <= 8
        and (0 < d.theirs - d.ours <= 5 or (d.ours, d.theirs) == (175, 199))
    ),
    "Annex 10 3.1.2.6.5.1 and 3.1.2.8.2.1: FS 0 and 2, and VS 0, say airborne": lambda d: (
        (d.name, d.ours, d.theirs) == ("on_ground", False, None) and d.df not in (11, 17, 18)
    ),
    "DO-260B 2.2.3.2.3: an airborne position is sent when airborne": lambda d: (
        (d.name, d.ours, d.theirs) == ("on_ground", False, None)
        and d.type_code in (*range(9, 19), 20, 21, 22)
    ),
    "Annex 10 3.1.2.6.7.1: 0000 is one of the 4,096 squawks": lambda d: (
        (d.name, d.ours, d.theirs) == ("squawk", "0000", None) and d.df in (5, 21)
    ),
    "Annex 10 3.1.2.9.1.2: a callsign has only letters, digits and spaces": lambda d: (
        (d.name, d.ours) == ("callsign", None) and re.search("[^A-Z0-9 ]", d.theirs)
    ),
    "DO-260B 2.2.3.2.7.1.3.18: bit 54 is LNAV, which dump1090 leaves out": lambda d: (
        d.name == "modes" and d.theirs is not None and d.ours == [*d.theirs, "lnav"]
    ),
    "DO-260A 2.2.3.2.7.1: version 1's target state, which dump1090 does not read": lambda d: (
        (d.theirs, d.type_code, d.bits[5:7]) == (None, 29, "00")
    ),
    "DO-260B 2.2.17.3.5: coarse TIS-B, which dump1090 does not read": lambda d: (
        (d.theirs, d.df, d.type_code) == (None, 18, -1) and "address_type" in d.fields
    ),
    "Doc 9871 tables A-2-64, A-2-80 and A-2-96: registers that dump1090 does not read": lambda d: (
        d.theirs is None and d.fields.get("register") in ("4,0", "5,0", "6,0")
    ),
    "DO-260B 2.2.3.2.7.5: versions above 2 are reserved, and dump1090 reads them as 2": lambda d: (
        d.ours is None and d.name in ("nic_baro", "gva", "sda") and d.fields["adsb_version"] > 2
    ),
}


def printed_by_dump1090(messages):
    """Return the text that dump1090 prints for each message that it accepts, in order."""
    port = free_port()
    command = [program("dump1090-mutability"), "--net-only", "--net-bind-address", "127.0.0.1"]
    command += [word for kind in ("ro", "sbs", "bi", "bo") for word in (f"--net-{kind}-port", "0")]
    command += ["--net-ri-port", str(port), "--no-fix"]

    def connected():
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port))

    lines = []
    with contextlib.ExitStack() as held:
        peer = held.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        held.callback(peer.kill)
        end = held.enter_context(until(connected))
        data = "".join(f"*{message.hex()};\n" for message in (*messages, LAST)).encode()
        threading.Thread(target=end.sendall, args=(data,), daemon=True).start()
        for line in peer.stdout:
            if line == f"*{LAST.hex()};\n":
                break
            lines.append(line)
    return [(bytes.fromhex(h), text) for h, text in re.findall(ONE_MESSAGE, "".join(lines))]


def agree(name, ours, theirs):
    if name in HIDDEN_IF_0 and (ours, theirs) == (0, None):
        return True
    if name in SLACK and None not in (ours, theirs):
        return (
            abs((ours - theirs + 180) % 360 - 180 if "deg" in name else ours - theirs)
            <= SLACK[name]
        )
    return ours == theirs


def compare(timed, left_out=()):
    """Return how often each field agrees, and the listed differences seen. Fail on any other."""
    printed = collections.deque(printed_by_dump1090([message for _, message in timed]))
    parser, agreed, listed, unlisted = FieldParser(), collections.Counter(), set(), []
    for at_s, message in timed:
        ours = fields(message, parser, at_s)
        if not printed or printed[0][0] != message:  # a reply from an unknown aircraft
            continue
        text, bits = printed.popleft()[1], f"{int.from_bytes(message[4:11]):056b}"
        ours["direction_deg"] = ours.get("track_deg", ours.get("heading_deg"))
        agreed["messages"] += 1
        for name, (pattern, read) in PRINTED.items():
            found = re.search(pattern, text)
            values = ours.get(name), found and read(found[1])
            if name in left_out:
                continue
            if agree(name, *values):
                agreed[name] += None not in values
                continue
            difference = Difference(
                name, *values, ours["df"], ours.get("type_code", -1), bits, ours
            )
            clause = next((clause for clause, fits in LISTED.items() if fits(difference)), None)
            listed.add(clause) if clause else unlisted.append((message.hex(), name, *values))
    assert not printed
    assert unlisted[:20] == []
    return +agreed, listed


def random_bits(chance, count):
    """Fields of all 0s or all 1s often mean "no data", so runs of them are common here."""
    bits = f"{chance.getrandbits(count):0{count}b}"
    if chance.random() < 0.5:
        start, length = chance.randrange(-8, count), chance.randrange(8, 24)
        run = range(start, start + length)
        fill = chance.choice("001")
        bits = "".join(fill if n in run else bit for n, bit in enumerate(bits))
    return bits


def random_block(chance, start):
    if start == "00100000" or (len(start) == 5 and 1 <= int(start, 2) <= 4):
        name = "".join(chance.choices("ABCXYZ0189", k=chance.randrange(9)))
        if chance.random() < 0.8:
            return (start + random_bits(chance, 3))[:8] + encoding.characters(name)
    return start + random_bits(chance, 56 - len(start))


def random_messages(chance):
    """Yield messages that each have their own address, so that none depends on another."""
    addresses = iter(chance.sample(range(1, 0xFFFF00), 2000))
    starts = [f"{type_code:05b}" for type_code in range(32)]
    starts += 2 * [f"{19:05b}{subtype:03b}" for subtype in (1, 2, 3, 4)]
    starts += 2 * ["10111111", "11100001", "11100010", "1110100", "1110101", "11111000", "11111001"]
    for start in starts:
        for status in range(8):
            for df in (17, 18):
                yield squitter(random_block(chance, start), next(addresses), df, status)
    for df in 30 * (0, 4, 5, 16, 20, 21):
        address = next(addresses)
        yield encoding.all_call(address)
        yield encoding.with_parity(f"{11:05b}{random_bits(chance, 3)}{address:024b}", address % 80)
        bits = random_block(chance, chance.choice(["", "00100000"])) if df >= 16 else ""
        yield encoding.with_parity(f"{df:05b}{random_bits(chance, 27)}{bits}", address)
    yield encoding.all_call(1)
    yield encoding.reply(20, 1, "0" * 13, block(0, (1, 1, 1), (2, 12, 2000)))  # register 4,0


def test_random_messages_of_every_type_differ_only_as_listed():
    chance, agreed, listed = random.Random(1), set(), set()
    for _ in range(6):  # each dump1090 has room for 2,048 addresses
        timed = [(0.0, message) for message in random_messages(chance)]
        counts, clauses = compare(timed)
        assert counts["messages"] == len(timed)
        agreed, listed = agreed | counts.keys(), listed | clauses
    assert PRINTED.keys() - agreed == {"lat", "lon", "vertical_rate_source"}
    assert LISTED.keys() - listed == set()


def test_positions_anywhere_agree_in_the_air_and_on_the_ground():
    chance, messages = random.Random(2), []
    for address in range(1, 301):
        place = chance.uniform(-86, 86), chance.uniform(-180, 180)
        order = chance.sample((0, 1), 2)
        messages += [squitter(encoding.position_data(*place, 500, n), address) for n in order]
        messages += [squitter(surface_block(*place, n), address) for n in order]
    agreed, _ = compare([(0.0, message) for message in messages])
    assert agreed["lat"] == agreed["lon"] == 900


def test_a_real_log_differs_only_as_listed():
    """dump1090 times positions by its own clock, so test_fields.py compares positions."""
    agreed, _ = compare(list(beast_log()), left_out=("lat", "lon"))
    assert agreed["messages"] >= 8600
    assert agreed.keys() >= {"altitude_ft", "squawk", "callsign", "ground_speed_kt"}
