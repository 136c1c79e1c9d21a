"""The fields of each message type after its MMSI, by ITU-R M.1371, Annex 8."""

import functools

from coherer_decoder.ais.field_types import (
    Field,
    Fields,
    Layout,
    bearing,
    binary,
    codes,
    date,
    flag,
    free_text,
    group,
    number,
    position,
    signed,
    spare,
    text,
    time_of_day,
)

FINE, COARSE = 600_000, 600  # a position's steps in one degree
POSITIONING = {61: "manual", 62: "estimated", 63: "inoperative"}  # special time stamps
# A ship with no turn indicator sends these codes when it turns by over 10° a minute.
FAST_TURNS = {127: "right", -127: "left"}
NO_TURN = -128


def _turn(code: int, bits: int) -> Fields:
    """Read the rate of turn, whose code is 4.733 times the square root of the degrees a minute."""
    code = signed(code, bits)
    if code in FAST_TURNS:
        return {"turning": FAST_TURNS[code]}
    return {} if code == NO_TURN else {"turn": float(round(code * abs(code) / 4.733**2))}


def _time_stamp(code: int, _: int) -> Fields:
    if code in POSITIONING:
        return {"positioning": POSITIONING[code]}
    return {"second": code} if code < 60 else {}


# fmt: off
HEADER = codes(msg_type=6, repeat=2, mmsi=30)
TIME_STAMP = Field(6, _time_stamp, {"second": int, "positioning": str})
TURN = Field(8, _turn, {"turn": float, "turning": str})
FIX = flag("accuracy"), position(FINE)
COURSE = number("course", 12, 0, 3599, 10)
MOTION = number("speed", 10, 0, 1022, 10), *FIX, COURSE, bearing("heading"), TIME_STAMP
DIMENSIONS = group(*codes(to_bow=9, to_stern=9, to_port=6, to_starboard=6))
ADDRESS = *codes(seqno=2, dest_mmsi=30), flag("retransmit"), spare(1)
APPLICATION = codes(dac=10, fid=6)
PERSONS = number("persons", 13, 1, 8191)
AREA = position(COARSE, "ne_"), position(COARSE, "sw_")

CLASS_A_POSITION = (
    *codes(status=4), TURN, *MOTION, *codes(maneuver=2), spare(3), flag("raim"),
    *codes(radio=19),
)
TIME_AND_POSITION = (
    number("year", 14, 1, 9999), *date(), *time_of_day(), number("second", 6, 0, 59), *FIX,
    *codes(epfd=4), spare(10), flag("raim"), *codes(radio=19),
)
ACKNOWLEDGEMENT = spare(2), *(group(*codes(**{f"mmsi{n}": 30, f"mmsiseq{n}": 2})) for n in "1234")

# Types 6 and 8 continue with an application's fields. Types 22 and 24 to 26 have variants, below.
LAYOUTS: dict[int, Layout] = {
    1: CLASS_A_POSITION,
    2: CLASS_A_POSITION,
    3: CLASS_A_POSITION,
    4: TIME_AND_POSITION,
    5: (
        *codes(ais_version=2), number("imo", 30, 1, 2**30 - 1), text("callsign", 7),
        text("shipname", 20), *codes(ship_type=8), DIMENSIONS, *codes(epfd=4), *date(),
        *time_of_day(), number("draught", 8, 1, 255, 10), text("destination", 20), flag("dte"),
    ),
    6: (*ADDRESS, *APPLICATION),
    7: ACKNOWLEDGEMENT,
    8: (spare(2), *APPLICATION),
    9: (
        number("alt", 12, 0, 4094), number("speed", 10, 0, 1022, 1), *FIX, COURSE, TIME_STAMP,
        spare(8), flag("dte"), spare(3), flag("assigned"), flag("raim"), *codes(radio=20),
    ),
    10: (spare(2), *codes(dest_mmsi=30)),
    11: TIME_AND_POSITION,
    12: (*ADDRESS, free_text("text")),
    13: ACKNOWLEDGEMENT,
    14: (spare(2), free_text("text")),
    15: (
        spare(2), group(*codes(mmsi1=30, type1_1=6, offset1_1=12)),
        spare(2), group(*codes(type1_2=6, offset1_2=12)),
        spare(2), group(*codes(mmsi2=30, type2_1=6, offset2_1=12)),
    ),
    16: (
        spare(2),
        *(group(*codes(**{f"mmsi{n}": 30, f"offset{n}": 12, f"increment{n}": 10})) for n in "12"),
    ),
    17: (spare(2), position(COARSE), spare(5), binary("data")),
    18: (
        spare(8), *MOTION, spare(2),
        *map(flag, ("cs", "display", "dsc", "band", "msg22", "assigned", "raim")), *codes(radio=20),
    ),
    19: (
        spare(8), *MOTION, spare(4), text("shipname", 20), *codes(ship_type=8), DIMENSIONS,
        *codes(epfd=4), flag("raim"), flag("dte"), flag("assigned"),
    ),
    20: (
        spare(2),
        *(
            group(*codes(**{f"offset{n}": 12, f"number{n}": 4, f"timeout{n}": 3}),
                  *codes(**{f"increment{n}": 11}))
            for n in "1234"
        ),
    ),
    21: (
        *codes(aid_type=5), text("name", 20), *FIX, DIMENSIONS, *codes(epfd=4), TIME_STAMP,
        flag("off_position"), spare(8), flag("raim"), flag("virtual_aid"), flag("assigned"),
        spare(1), text("name_ext", 14),
    ),
    23: (
        spare(2), *AREA, *codes(station_type=4, ship_type=8), spare(22),
        *codes(txrx=2, interval=4, quiet=4),
    ),
    27: (
        flag("accuracy"), flag("raim"), *codes(status=4), position(COARSE),
        number("speed", 6, 0, 62, 1), number("course", 9, 0, 359, 1), flag("gnss"),
    ),
    28: (
        TIME_STAMP, position(FINE),
        *codes(restricted=2, station_type=3, aid_type=7, iala_mrn=17, dimension=4, dimensions_a=9),
        *codes(dimensions_b=11, dimension_additional_data=1, charted_status=1, station_status=4),
        *codes(status_bits=8), spare(1), *codes(auth=1),
    ),
}
# The first edition of IMO's count of persons is a type 6 with no address.
UNADDRESSED_PERSONS = *LAYOUTS[8], PERSONS


@functools.cache
def channel_management(addressed: bool) -> Layout:
    """Return the layout of type 22."""
    stations = *codes(dest1=30), spare(5), *codes(dest2=30), spare(5)
    return (
        spare(2), *codes(channel_a=12, channel_b=12, txrx=4), flag("power"),
        *(stations if addressed else AREA),
        flag("addressed"), flag("band_a"), flag("band_b"), *codes(zonesize=3),
    )


@functools.cache
def static_data(part: int, auxiliary_craft: bool) -> Layout:
    """Return the layout of type 24, whose part A is 0 and part B is 1."""
    size = number("mothership_mmsi", 30, 1, 2**30 - 1) if auxiliary_craft else DIMENSIONS
    part_b = (
        *codes(ship_type=8), text("vendorid", 3), *codes(model=4, serial=20), text("callsign", 7),
        size, *codes(epfd=4),
    )
    return *codes(partno=2), *{0: (text("shipname", 20),), 1: part_b}.get(part, ())


@functools.cache
def binary_message(addressed: bool, structured: bool) -> Layout:
    """Return the layout of type 25, or of type 26 without its communication state."""
    return (
        flag("addressed"), flag("structured"),
        *((*codes(dest_mmsi=30), spare(2)) if addressed else ()),
        *(codes(app_id=16) if structured else ()),
        binary("data"),
    )
# fmt: on
