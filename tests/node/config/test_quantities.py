"""Rates, frequencies and sizes, written with prefixes and units."""

import math
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coherer_core.errors import InputError
from coherer_node.config import loading
from coherer_node.config.quantities import EVENT_RATE, FREQUENCY, SAMPLE_RATE, SIZE, parse_quantity
from coherer_node.config.settings import DECLARED

UNITS = [
    (FREQUENCY, ["", "Hz", "hz", "HZ"]),
    (SAMPLE_RATE, ["", "sps", "SPS", "S/s", "Hz"]),
    (EVENT_RATE, ["", "/s", "Hz"]),
    (SIZE, ["", "B"]),
]
EXPONENTS = {"": 0, "k": 3, "K": 3, "M": 6, "G": 9}
quantities = st.sampled_from([quantity for quantity, _ in UNITS])
numbers = st.decimals(0, 10**6, places=4)


@given(numbers, st.sampled_from(list(EXPONENTS)), st.sampled_from(["", " "]), st.data())
def test_a_prefix_gives_exactly_the_number_written_in_full(number, prefix, space, data):
    quantity, units = data.draw(st.sampled_from(UNITS))
    text = f"{number}{space}{prefix}{data.draw(st.sampled_from(units))}"
    assert parse_quantity(text, quantity) == float(f"{number}e{EXPONENTS[prefix]}")


@given(st.floats(1e-90, 1e90), st.sampled_from(["{!r}", "{:+e}", " {:_.3f} "]), quantities)
def test_a_plain_number_is_read_as_python_reads_it(number, form, quantity):
    text = form.format(number if "f" not in form else min(number, 1e30))
    assert parse_quantity(text, quantity) == float(text)


@given(st.integers(0, 2**70), st.sampled_from([("", 1), ("KiB", 2**10), ("GB", 10**9)]))
def test_a_size_is_an_exact_integer(count, suffix):
    size = parse_quantity(f"{count}{suffix[0]}", SIZE, whole=True)
    assert (size, type(size)) == (count * suffix[1], int)


@given(st.text() | st.text("0123456789.,_+-eEkKmMGTiBbHzsp/ "), quantities, st.booleans())
def test_any_text_gives_a_finite_number_or_one_line_with_an_example(text, quantity, whole):
    try:
        outcome = parse_quantity(text, quantity, whole)
    except ValueError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert (len(outcome.splitlines()), outcome.endswith(quantity.examples)) == (1, True)
    else:
        assert math.isfinite(outcome)


@given(numbers, st.sampled_from(["", "Hz", "sps", "B"]), quantities)
def test_a_small_m_and_a_comma_are_never_guessed_at(number: Decimal, unit, quantity):
    with pytest.raises(ValueError, match="milli"):
        parse_quantity(f"{number}m{unit}", quantity)
    with pytest.raises(ValueError, match="comma"):
        parse_quantity(f"{number:.3f}M{unit}".replace(".", ","), quantity)


@pytest.mark.parametrize("quantity", [quantity for quantity, _ in UNITS])
def test_the_examples_in_an_error_are_right(quantity):
    for example in quantity.examples.replace(" or ", ", ").split(", "):
        assert parse_quantity(example, quantity) > 0


@pytest.mark.parametrize(
    ("text", "quantity"),
    [
        ("2.4MB", SAMPLE_RATE), ("436Msps", FREQUENCY), ("1MHz", SIZE), ("100Mb", SIZE),
        ("2Mi", SAMPLE_RATE), ("1.5", SIZE), ("2.400.000", SAMPLE_RATE), ("2M4", SAMPLE_RATE),
        ("inf", FREQUENCY), ("1e999", FREQUENCY), ("9" * 400, FREQUENCY), ("M", SIZE), ("", SIZE),
    ],
)  # fmt: skip
def test_a_wrong_unit_or_number_is_refused(text, quantity):
    with pytest.raises(ValueError, match=f"is not {quantity.noun}"):
        parse_quantity(text, quantity, whole=quantity is SIZE)


def test_every_rate_frequency_and_size_in_the_file_takes_a_prefix(tmp_path):
    names = [name for name in DECLARED if any(w in name for w in ("hz", "bytes", "per_s", "freq"))]
    (tmp_path / "node.toml").write_text("".join(f'{name} = "20M"\n' for name in names))
    plain = loading.load(None, dict.fromkeys(names, 20_000_000))
    assert (loading.load(tmp_path / "node.toml", {}), len(names) > 10) == (plain, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input.rate_hz = '2.4m'", r"`input.rate_hz`: '2.4m' is not a sample rate.*like 2.4M"),
        ("streams.air.queue.max_bytes = '1Hz'", "stream air: `queue.max_bytes`.*like 100MB"),
        ("record.max_bytes = '1kB'", "`record.max_bytes`.*at least 100000"),
        ("input.rate_hz = 2.4M", 'in quotes, as "2.4M"'),
    ],
)
def test_a_wrong_quantity_in_the_file_is_refused_with_its_name_and_the_fix(tmp_path, text, message):
    (tmp_path / "node.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        loading.load_streams(tmp_path / "node.toml", {})
