"""Describe the settings that a `Section` declares, for the flags, the errors and the reference."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import inspect

from coherer_node.config import quantities
from coherer_node.config.quantities import Quantity

# A numeric field's name gives its unit. Each row has a pattern for the end of the name, the
# placeholder for the value in the help, and the quantity if a prefix is allowed.
UNITS: tuple[tuple[str, str, Quantity | None], ...] = (
    ("rate_hz", "HZ", quantities.SAMPLE_RATE),
    ("hz", "HZ", quantities.FREQUENCY),
    ("bytes(_per_day)?", "BYTES", quantities.SIZE),
    ("per_s", "PER_SECOND", quantities.EVENT_RATE),
    ("s", "SECONDS", None),
    ("db", "DB", None),
    ("ppm", "PPM", None),
    ("ports?", "PORT", None),
    ("frames", "FRAMES", None),
)
NUMERIC = inspect.IntType | inspect.FloatType


class Setting(NamedTuple):
    """One setting, as its declaration gives it."""

    name: str  # dotted, as in "queue.max_frames"
    kind: inspect.Type  # of the value, or of each item of a list
    is_list: bool
    default: Any
    description: str
    metavar: str  # the placeholder for the value in the help
    choices: tuple[Any, ...]  # the only values allowed, or the words allowed in place of a number
    quantity: Quantity | None

    def parse_number(self, text: str) -> float:
        """Return the number in a text. Raise ValueError if there is none, or it is out of range."""
        kind = self.kind
        assert isinstance(kind, NUMERIC)
        whole = isinstance(kind, inspect.IntType)
        if self.quantity:
            number = quantities.parse_quantity(text, self.quantity, whole)
        else:
            try:
                number = int(text) if whole else float(text)
            except ValueError:
                number = math.nan  # NaN is inside no range.
        low = -math.inf if kind.ge is None else kind.ge
        high = math.inf if kind.le is None else kind.le
        if not (
            low <= number <= high
            and (kind.gt is None or number > kind.gt)
            and (kind.lt is None or number < kind.lt)
        ):
            raise ValueError(f"{text!r} is not {self.allowed}")
        return number

    @property
    def allowed(self) -> str:
        """Return a phrase for the values allowed. For free text, the phrase is empty."""
        kind = self.kind
        if isinstance(kind, inspect.BoolType):
            return "true or false"
        if not isinstance(kind, NUMERIC):
            return "one of " * (len(self.choices) > 1) + ", ".join(map(str, self.choices))
        noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
        bounds = {"at least": kind.ge, "over": kind.gt, "at most": kind.le, "under": kind.lt}
        limits = " and ".join(
            f"{words} {limit:.15g}" for words, limit in bounds.items() if limit is not None
        )
        if kind.ge is not None and kind.le is not None:
            limits = f"from {kind.ge:.15g} to {kind.le:.15g}"
        elif limits:
            limits = f"that is {limits}"
        phrase = f"{self.quantity.noun if self.quantity else noun} {limits}".strip()
        return " or ".join([*self.choices, phrase])


def _choices(kind: inspect.Type) -> tuple[Any, ...]:
    if isinstance(kind, inspect.EnumType):
        return tuple(member.value for member in kind.cls)
    return tuple(kind.values) if isinstance(kind, inspect.LiteralType) else ()


def _unit(field_name: str, kind: inspect.Type) -> tuple[str, Quantity | None]:
    """Return the placeholder for a field that declares none, and the field's quantity."""
    if not isinstance(kind, NUMERIC):
        return field_name.upper() if _choices(kind) else "TEXT", None
    for ending, metavar, quantity in UNITS:
        if re.search(f"(^|_){ending}$", field_name):
            return metavar, quantity
    return "COUNT" if isinstance(kind, inspect.IntType) else "NUMBER", None


def _setting(field: inspect.Field, prefix: str) -> Setting:
    kind, is_list, words = field.type, False, tuple[Any, ...]()
    notes: dict[str, Any] = {}
    while isinstance(kind, inspect.Metadata | inspect.UnionType | inspect.VarTupleType):
        if isinstance(kind, inspect.UnionType):
            kind, *others = kind.types  # The others are None, or words such as "auto".
            words += tuple(word for other in others for word in _choices(other))
        elif isinstance(kind, inspect.VarTupleType):
            kind, is_list = kind.item_type, True
        else:
            notes = (kind.extra_json_schema or {}) | notes
            kind = kind.type
    metavar, quantity = _unit(field.name, kind)
    return Setting(
        name=prefix + field.encode_name,
        kind=kind,
        is_list=is_list,
        default=field.default,
        description=notes.get("description", ""),
        metavar="|".join([notes.get("title", metavar), *words]),
        choices=_choices(kind) + words,
        quantity=quantity,
    )


def settings_of(section: inspect.Type, prefix: str = "") -> Iterator[Setting]:
    """Yield every setting of a section and of the sections inside it, with `prefix` on its name."""
    assert isinstance(section, inspect.StructType)
    for field in section.fields:
        if isinstance(field.type, inspect.StructType):
            yield from settings_of(field.type, f"{prefix}{field.name}.")
        else:
            yield _setting(field, prefix)
