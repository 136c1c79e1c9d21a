from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coherer_node.config.times import parse_time


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0), ("90", 90), (" 1.5 ", 1.5), (".25", 0.25), ("90s", 90), ("250ms", 0.25),
        ("1:30", 90), ("90:00", 5400), ("1:02:03.5", 3723.5), ("2m", 120), ("2 min", 120),
        ("1h30m", 5400), ("1m 30s", 90), ("20260301", 20_260_301),
    ],
)  # fmt: skip
def test_an_offset_is_read_in_each_usual_form(text, seconds):
    assert parse_time(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-01T12:00:00Z", "2026-03-01 12:00", "2026-03-01t12:00:00z", "20260301T120000Z",
        "2026-03-01 12:00:00 UTC", "2026-03-01T13:00:00+01:00",
    ],
)  # fmt: skip
def test_a_time_with_no_zone_is_in_utc(text):
    assert parse_time(text) == datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize("text", ["", "-5", "1:75", "1:75:00", "1,5", "nan", "noon", "1969-01-01"])
def test_any_other_text_is_refused(text):
    with pytest.raises(ValueError, match=r"is not a time; write|the year 1969"):
        parse_time(text)


@given(st.text("0123456789.:-+hmsTZ ", max_size=30) | st.text())
def test_no_text_raises_anything_but_a_value_error(text):
    try:
        time = parse_time(text)
    except ValueError:
        return
    assert time >= (
        timedelta() if isinstance(time, timedelta) else datetime(1969, 1, 1, tzinfo=UTC)
    )
