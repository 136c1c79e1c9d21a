"""The kinds of field that make up an AIS message, and the reader of a layout of fields."""

from collections.abc import Callable
from typing import Any, NamedTuple

from coherer_decoder.ais import MAX_BYTES
from coherer_decoder.columns import Kinds, merged

Fields = dict[str, Any]

REST_BITS = 8 * MAX_BYTES  # the width of a field that runs to the message's end
CHARACTERS = "".join(chr(code if code >= 32 else code + 64) for code in range(64))


class Field(NamedTuple):
    """A field's width, and the function that turns its bits into keys and values."""

    bits: int
    # Takes the code and its width, and returns no keys if the value is "not available".
    read: Callable[[int, int], Fields]
    kinds: Kinds  # every key that `read` can give
    variable: bool = False  # whether the message may end inside it


Layout = tuple[Field, ...]


def read_layout(layout: Layout, message: int, left: int) -> Fields:
    """Read the lowest `left` bits of `message`, stopping at the first field that is cut off."""
    fields: Fields = {}
    for bits, read, _, variable in layout:
        if bits > left:
            if not (variable and left):
                break
            bits = left
        left -= bits
        fields |= read(message >> left & (1 << bits) - 1, bits)
    return fields


def signed(code: int, bits: int) -> int:
    """Interpret a code as two's complement."""
    return code - (code >> bits - 1 << bits)


def spare(bits: int) -> Field:
    return Field(bits, lambda code, _: {}, {})


def codes(**widths: int) -> Layout:
    """Make fields that keep their codes as sent: identifiers, counters and enumerations."""

    def field(name: str) -> Field:
        return Field(widths[name], lambda code, _: {name: code}, {name: int})

    return tuple(map(field, widths))


def flag(name: str) -> Field:
    return Field(1, lambda code, _: {name: bool(code)}, {name: bool})


def number(name: str, bits: int, low: int, high: int, divisor: int = 0, offset: int = 0) -> Field:
    """Make a quantity whose valid codes run from `low` to `high`. Other codes give no key.

    A negative `low` means two's complement. With a `divisor`, the value is a float.
    """

    def read(code: int, _: int) -> Fields:
        code = signed(code, bits) if low < 0 else code
        if not low <= code <= high:
            return {}
        return {name: (code + offset) / divisor if divisor else code + offset}

    return Field(bits, read, {name: float if divisor else int})


def position(per_degree: int, prefix: str = "", lat_first: bool = False) -> Field:
    """Make a position, which gives both coordinates or neither.

    A longitude of 181° or a latitude of 91° means "not available".
    """
    lat_bits = (90 * per_degree).bit_length() + 1
    lon_bits, lon_name, lat_name = lat_bits + 1, f"{prefix}lon", f"{prefix}lat"

    def read(code: int, _: int) -> Fields:
        if lat_first:
            lat, lon = divmod(code, 1 << lon_bits)
        else:
            lon, lat = divmod(code, 1 << lat_bits)
        east, north = signed(lon, lon_bits) / per_degree, signed(lat, lat_bits) / per_degree
        if abs(east) > 180 or abs(north) > 90:
            return {}
        return {lon_name: round(east, 6), lat_name: round(north, 6)}

    return Field(lon_bits + lat_bits, read, {lon_name: float, lat_name: float})


def group(*layout: Field, unused: int = 0) -> Field:
    """Join fields that are left out together, if they are cut off or their code is `unused`."""
    width = sum(field.bits for field in layout)

    def read(code: int, _: int) -> Fields:
        return {} if code == unused else read_layout(layout, code, width)

    return Field(width, read, merged(*(field.kinds for field in layout)))


def six_bit_text(code: int, bits: int, end: str = "@") -> str:
    """Return the complete characters before `end`, without trailing padding."""
    letters = "".join([CHARACTERS[code >> at & 63] for at in range(bits - 6, -1, -6)])
    return letters.partition(end)[0].rstrip("@ ")


def text(name: str, length: int) -> Field:
    """Make a name. A name ends at its first @, since stations leave stale characters after that."""
    return Field(
        6 * length, lambda code, bits: {name: six_bit_text(code, bits)}, {name: str}, variable=True
    )


def free_text(name: str) -> Field:
    """Make a free text, which ends at @@, since a single @ may be part of a sentence."""
    return Field(
        REST_BITS,
        lambda code, bits: {name: six_bit_text(code, bits, "@@")},
        {name: str},
        variable=True,
    )


def binary(name: str, max_bits: int = REST_BITS) -> Field:
    """Make a field that gives its bits in hex, with zeros to fill the last byte."""

    def read(code: int, bits: int) -> Fields:
        return {name: (code << -bits % 8).to_bytes((bits + 7) // 8).hex()}

    return Field(max_bits, read, {name: str}, variable=True)


def date(prefix: str = "") -> Layout:
    return number(f"{prefix}month", 4, 1, 12), number(f"{prefix}day", 5, 1, 31)


def time_of_day(prefix: str = "") -> Layout:
    return number(f"{prefix}hour", 5, 0, 23), number(f"{prefix}minute", 6, 0, 59)


def bearing(name: str) -> Field:
    return number(name, 9, 0, 359)
