"""Turn the keywords of one orbit mean-elements message (OMM, CCSDS 502.0) into elements.

`sgp4.omm` is not used, since it needs keywords that play no part in an orbit, takes only one
spelling of the epoch, and refuses catalogue numbers over 339,999.
"""

import contextlib
import re
from datetime import UTC, datetime

from msgspec.structs import replace
from sgp4.alpha5 import from_alpha5

from coherer_core.records.gaps import to_word
from coherer_dsp.satellite.downlink import Elements
from coherer_node.satellite.elements.sets import BadSet, checked
from coherer_node.satellite.elements.tle import from_lines, name_in

Keywords = dict[str, str]

NUMBERS = (  # in the order of `Elements`
    "MEAN_MOTION", "ECCENTRICITY", "INCLINATION", "RA_OF_ASC_NODE", "ARG_OF_PERICENTER",
    "MEAN_ANOMALY", "BSTAR",
)  # fmt: skip
# A message that gives one of these keywords must give one of its values, or SGP4 would misread it.
CONVENTIONS = {
    "MEAN_ELEMENT_THEORY": ("SGP4", "SGP/SGP4", "SGP", "SDP4", "SGP4/SDP4", "TLE"),
    "EPHEMERIS_TYPE": ("0", "1", "2", "3", "0.0"),
    "REF_FRAME": ("TEME",),
    "TIME_SYSTEM": ("UTC",),
    "CENTER_NAME": ("EARTH",),
}
# The keywords of a TLE's lines, as SatNOGS DB and Space-Track give them.
TLE_LINES = ("TLE1", "TLE2"), ("TLE_LINE1", "TLE_LINE2")
# The spellings of a date besides ISO 8601's. The first is CCSDS's day of the year.
DATE_FORMS = (
    "%Y-%j",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
)
# An epoch needs its seconds, since a spreadsheet that hides them also drops them when it saves.
EPOCH = re.compile(r"(.+?)[T, ]+(\d\d?)(:\d\d:\d\d(?:[.,]\d+)?) ?(?:UTC|(Z|[+-][\d:]+))?")
FIRST_YEAR, LAST_YEAR = 1957, 2200


def has_elements(keywords: Keywords | list[str]) -> bool:
    """Return whether a record's keywords, or a table's header, are meant to give an orbit."""
    return any(key in keywords for key in (*NUMBERS, *(first for first, _ in TLE_LINES)))


def _given(keywords: Keywords, key: str) -> str:
    if not keywords.get(key):
        raise ValueError(f"{key} is missing")
    return keywords[key]


def _number(keywords: Keywords, key: str) -> float:
    text = _given(keywords, key)
    try:
        return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise ValueError(f"{key} must be a number, not {to_word(text)!r}") from None


def _epoch_s(text: str) -> float:
    if parts := EPOCH.fullmatch(text := to_word(text)):
        date, hour, rest, zone = parts.groups("Z")
        for form in () if re.fullmatch(r"\d{4}-\d\d-\d\d", date) else DATE_FORMS:
            with contextlib.suppress(ValueError):
                date = datetime.strptime(date, form).date().isoformat()
        with contextlib.suppress(ValueError, OverflowError):
            epoch = datetime.fromisoformat(f"{date}T{hour:0>2}{rest}{zone}").astimezone(UTC)
            if FIRST_YEAR <= epoch.year <= LAST_YEAR:
                return epoch.timestamp()
    raise ValueError(
        f"EPOCH must be written as 2030-01-31T18:00:00, not {text!r}; "
        "in a spreadsheet, keep that column as text"
    )


def _catalogue_numbers(text: str) -> tuple[int, ...]:
    """Return the number in NORAD_CAT_ID, if there is one."""
    if re.fullmatch(r"[A-HJ-NP-Z][0-9]{4}", text):
        return (from_alpha5(text),)
    digits = re.sub(r"[,.'\s](?=[0-9]{3})|[.,]00?$", "", to_word(text))  # as in 100,123 or 7530.0
    if text and not re.fullmatch("[0-9]{1,9}", digits):
        raise ValueError(f"NORAD_CAT_ID must be a whole number, not {to_word(text)!r}")
    return (int(digits),) if text else ()


def _elements(name: str, keywords: Keywords) -> Elements:
    numbers = _catalogue_numbers(keywords.get("NORAD_CAT_ID", ""))
    for first, second in () if all(map(keywords.get, ("EPOCH", *NUMBERS))) else TLE_LINES:
        if keywords.get(first):
            # SatNOGS gives a new satellite a temporary number, and the lines of another number.
            own = from_lines(name, keywords[first], keywords.get(second, ""))
            return replace(own, numbers=tuple(dict.fromkeys(numbers + own.numbers)))
    if not name:
        raise ValueError("OBJECT_NAME and NORAD_CAT_ID are missing")
    for key, values in CONVENTIONS.items():
        if (value := keywords.get(key)) and value.upper() not in values:
            raise ValueError(f"{key} must be {values[0]}, not {to_word(value)!r}")
    epoch_s = _epoch_s(_given(keywords, "EPOCH"))
    return checked(Elements(name, numbers, epoch_s, *(_number(keywords, key) for key in NUMBERS)))


def from_keywords(keywords: Keywords, place: str, damage: str = "") -> Elements | BadSet:
    """Return a record's elements. `damage` is the fault, if any, in the text around the values."""
    names = map(keywords.get, ("OBJECT_NAME", "TLE0", "TLE_LINE0", "NORAD_CAT_ID", "OBJECT_ID"))
    name = name_in(next(filter(None, names), ""))
    try:
        return BadSet(name, place, damage) if damage else _elements(name, keywords)
    except ValueError as error:
        return BadSet(name, place, str(error))
