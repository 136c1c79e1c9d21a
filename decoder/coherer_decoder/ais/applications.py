"""The fields of application-specific messages, after the area code (DAC) and function (FID).

DAC 1 is defined by IMO's circulars 236 and 289, and DAC 200 is Inland AIS. Lists of records are
given in hex.
"""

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
    spare,
    text,
    time_of_day,
)
from coherer_decoder.ais.layouts import FINE, PERSONS

MEDIUM = 60_000  # a position's steps in one degree


def _water_level(name: str) -> Field:
    """Make a water level: centimetres, then a bit that is set above the reference. 0 is unknown."""

    def read(code: int, _: int) -> Fields:
        size, above = divmod(code, 2)
        return {name: size if above else -size} if size else {}

    return Field(14, read, {name: int})


def _warning_value(name: str) -> Field:
    """Make a value with a sign bit and a magnitude. A magnitude of 255 is unknown."""

    def read(code: int, _: int) -> Fields:
        negative, size = divmod(code, 256)
        return {name: -size if negative else size} if size < 255 else {}

    return Field(9, read, {name: int})


def _tenths(name: str) -> Field:
    """Make a quantity in tenths of a knot or a metre. The code 251 means 25.1 or more."""
    return number(name, 8, 0, 251, 10)


# fmt: off
def _current(n: int) -> Layout:
    return _tenths(f"cspeed{n}"), bearing(f"cdir{n}"), number(f"cdepth{n}", 5, 0, 30)


def _waves(name: str) -> Layout:
    return _tenths(f"{name}height"), number(f"{name}period", 6, 0, 60), bearing(f"{name}dir")


SERVICES = (
    "agent", "fuel", "chandler", "stevedore", "electrical", "water", "customs", "cartage", "crane",
    "lift", "medical", "navrepair", "provisions", "shiprepair", "surveyor", "steam", "tugs",
    "solidwaste", "liquidwaste", "hazardouswaste", "ballast", "additional", "regional1",
    "regional2", "future1", "future2",
)
EQUIPMENT = (
    "ais", "ata", "bnwas", "ecdisb", "chart", "sounder", "epaid", "steer", "gnss", "gyro", "lrit",
    "magcomp", "navtex", "arpa", "sband", "xband", "hfradio", "inmarsat", "mfradio", "vhfradio",
    "grndlog", "waterlog", "thd", "tcs", "vdr",
)

LINKAGE = number("linkage", 10, 1, 1023)
START = *date(), *time_of_day()
DURATION = number("duration", 18, 0, 2**18 - 2)
OBSERVED = number("day", 5, 1, 31), *time_of_day()
WIND_SPEED = number("wspeed", 7, 0, 126)
WIND = WIND_SPEED, number("wgust", 7, 0, 126), bearing("wdir"), bearing("wgustdir")
AIR_TEMPERATURE = number("airtemp", 11, -600, 600, 10)
WATER_TEMPERATURE = number("watertemp", 10, -100, 500, 10)
HUMIDITY = number("humidity", 7, 0, 100)
PRESSURE = number("pressure", 9, 0, 402, offset=799)
VISIBILITY = number("visibility", 7, 0, 126, 10)
SEA = (
    *codes(leveltrend=2), _tenths("cspeed"), bearing("cdir"), *_current(2), *_current(3),
    *_waves("wave"), *_waves("swell"), number("seastate", 4, 0, 12),
)
WATER = *codes(preciptype=3), number("salinity", 9, 0, 501, 10), *codes(ice=2)

UNKNOWN = (binary("data"),)
BERTH = (
    LINKAGE, number("berth_length", 9, 1, 511), number("berth_depth", 8, 1, 255, 10),
    *codes(position=3), *START, flag("availability"), *codes(**dict.fromkeys(SERVICES, 2)),
    text("berth_name", 20), position(MEDIUM, "berth_"),
)
AREA_NOTICE = LINKAGE, *codes(notice=7), *START, DURATION, binary("area_data", 870)
SHIP_WEATHER = 8, 1, 21  # if its first bit is set, it has a WMO layout that is not parsed

# The layouts by message type, DAC and FID.
APPLICATIONS: dict[tuple[int, int, int], Layout] = {
    (6, 1, 16): (PERSONS,),
    (6, 1, 18): (LINKAGE, *START, text("port_name", 20), text("destination", 5), position(MEDIUM)),
    (6, 1, 20): BERTH,
    (6, 1, 23): AREA_NOTICE,
    (6, 1, 25): (*codes(unit=2), number("amount", 10, 1, 1023), binary("cargo_data", 476)),
    (8, 1, 0): (flag("ack_required"), *codes(text_sequence=11), free_text("text")),
    (8, 1, 11): (
        position(MEDIUM, lat_first=True), group(*OBSERVED, unused=0xFFFF), *WIND,
        number("airtemp", 11, 0, 1200, 10, -600), HUMIDITY,
        number("dewpoint", 10, 0, 700, 10, -200), number("pressure", 9, 0, 400, offset=800),
        *codes(pressuretend=2), _tenths("visibility"), number("waterlevel", 9, 0, 400, 10, -100),
        *SEA, number("watertemp", 10, 0, 600, 10, -100), *WATER,
    ),
    (8, 1, 16): (binary("target_data", 840),),
    (8, 1, 17): (binary("target_data", 480),),
    (8, 1, 19): (
        LINKAGE, text("station", 20), position(MEDIUM), *codes(status=2, signal=5), *time_of_day(),
        *codes(nextsignal=5),
    ),
    (8, 1, 20): BERTH,
    SHIP_WEATHER: (
        flag("wmo"), text("location", 20), position(MEDIUM), *OBSERVED, *codes(weather=4),
        flag("vislimit"), VISIBILITY, HUMIDITY, WIND_SPEED, bearing("wdir"), PRESSURE,
        *codes(pressuretend=4), AIR_TEMPERATURE, WATER_TEMPERATURE, number("waveperiod", 6, 0, 60),
        _tenths("waveheight"), bearing("wavedir"), _tenths("swellheight"), bearing("swelldir"),
        number("swellperiod", 6, 0, 60),
    ),
    (8, 1, 22): AREA_NOTICE,
    (8, 1, 24): (
        LINKAGE, number("airdraught", 13, 1, 8191, 100), text("lastport", 5), text("nextport", 5),
        text("secondport", 5), *codes(**{f"{name}_state": 2 for name in EQUIPMENT}), spare(2),
        *codes(iceclass=4), number("horsepower", 18, 0, 2**18 - 2), number("vhfchan", 12, 1, 4095),
        text("lshiptype", 7), number("tonnage", 18, 0, 2**18 - 2),
        *codes(lading=2, heavyoil=2, lightoil=2, dieseloil=2), number("totaloil", 14, 0, 2**14 - 2),
        PERSONS,
    ),
    (8, 1, 26): (binary("reports_data", 560),),
    (8, 1, 27): (
        LINKAGE, *codes(sender=3, rtype=5), *START, DURATION, *codes(waycount=5),
        binary("waypoints_data", 880),
    ),
    (8, 1, 29): (LINKAGE, free_text("description")),
    (8, 1, 31): (
        position(MEDIUM), flag("accuracy"), *OBSERVED, *WIND, AIR_TEMPERATURE, HUMIDITY,
        number("dewpoint", 10, -200, 500, 10), PRESSURE, *codes(pressuretend=2), flag("visgreater"),
        VISIBILITY, number("waterlevel", 12, 0, 4000, 100, -1000), *SEA, WATER_TEMPERATURE, *WATER,
    ),
    (8, 200, 10): (
        text("vin", 8), number("length", 13, 1, 8000, 10), number("beam", 10, 1, 1000, 10),
        *codes(shiptype=14, hazard=3), number("draught", 11, 1, 2000, 100), *codes(loaded=2),
        flag("speed_q"), flag("course_q"), flag("heading_q"),
    ),
    (8, 200, 23): (
        number("start_year", 8, 1, 255), *date("start_"), number("end_year", 8, 1, 255),
        *date("end_"), *time_of_day("start_"), *time_of_day("end_"), position(FINE, "start_"),
        position(FINE, "end_"), *codes(weather_type=4), _warning_value("min"),
        _warning_value("max"), *codes(intensity=2, wind=4),
    ),
    (8, 200, 24): (
        text("country", 2),
        *(
            group(number(f"gauge_id_{n}", 11, 1, 2047), _water_level(f"water_level_{n}"))
            for n in "1234"
        ),
    ),
    (8, 200, 40): (
        position(FINE), *codes(form=4), bearing("facing"), *codes(direction=3, status_raw=30),
    ),
    (8, 367, 33): (binary("reports_data", 896),),
}
# fmt: on
