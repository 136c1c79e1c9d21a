"""Read a time in a recording as people write it: 90, 1:30, 1m30s or 2026-03-01T12:00:00Z."""

import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction

NUMBER = r"(\d{1,9}(?:\.\d{0,12})?|\.\d{1,12})"
WITH_UNITS = re.compile(
    rf"(?:{NUMBER} ?h ?)?(?:{NUMBER} ?m(?:in)? ?)?(?:{NUMBER} ?s ?)?(?:{NUMBER} ?ms)?", re.ASCII
)
WITH_COLONS = re.compile(r"(?:(\d{1,6}):(?=[0-5]\d:))?(\d{1,6}):([0-5]\d(?:\.\d{1,12})?)", re.ASCII)
UNITS_S = Fraction(3600), Fraction(60), Fraction(1), Fraction(1, 1000)
MAX_OFFSET = timedelta(days=36_500)
YEARS = range(1970, 2200)

Time = timedelta | datetime  # an offset from a recording's start, or a time with a zone


def checked_time(time: Time) -> Time:
    """Return the time, in UTC if it has no zone. Raise ValueError if no recording can hold it."""
    if isinstance(time, timedelta):
        if not timedelta() <= time <= MAX_OFFSET:
            raise ValueError("an offset from the recording's start must be from 0 to 100 years")
        return time
    if time.year not in YEARS:
        raise ValueError(f"no recording can be from the year {time.year}")
    return time.replace(tzinfo=time.tzinfo or UTC)


def parse_time(text: str) -> Time:
    """Return an offset or a time. The ValueError for a wrong text shows a right one."""
    text = text.strip()
    plain = re.fullmatch(NUMBER, text, re.ASCII)
    match = WITH_COLONS.fullmatch(text) or WITH_UNITS.fullmatch(f"{text}s" if plain else text)
    if match and text:
        parts = zip(match.groups(), UNITS_S, strict=False)
        seconds = sum(Fraction(number or 0) * unit_s for number, unit_s in parts)
        return checked_time(timedelta(microseconds=round(seconds * 10**6)))
    try:
        time = datetime.fromisoformat(re.sub(" ?(UTC|Z)$", "Z", text.upper()))
    except ValueError:
        raise ValueError(
            f"{text[:100]!r} is not a time; write an offset from the recording's start like 90, "
            "1:30 or 1m30s, or a time in UTC like 2026-03-01T12:00:00"
        ) from None
    return checked_time(time)
