"""Write the service's unit, and tell its lines from those that a user added."""

import re
import shlex
from importlib.resources import files
from typing import NamedTuple

from coherer_core.errors import InputError

TEMPLATE = files(__package__).joinpath("coherer.service").read_text()
# The groups are the comment that opens the block of derived lines, and those lines.
DERIVED = re.compile(r"(^# These lines follow from .*\n)((?:.+\n)*)", re.MULTILINE)
DERIVED_KEYS = re.compile("RuntimeDirectory|ProtectHome|TemporaryFileSystem|.*Paths|Environment")
# systemd refuses these in a program's path, or gives them a meaning in a list of paths.
UNSAFE_IN_PATH = re.compile(r"""[\x00-\x1f\x7f"'\\:$\ud800-\udfff]""")


class Line(NamedTuple):
    """One assignment in a unit."""

    key: str
    value: str
    section: str = "Service"

    def __str__(self) -> str:
        return f"{self.key}={self.value}"


def quoted(path: object) -> str:
    """Return a path as one word of a unit. Raise InputError if a unit cannot hold the path."""
    if unsafe := UNSAFE_IN_PATH.search(text := str(path)):
        raise InputError(
            f"a systemd unit cannot name {text!r}, because of the {unsafe[0]!r}; use another folder"
        )
    text = text.replace("%", "%%")
    return f'"{text}"' if " " in text else text


def lines_of(text: str) -> list[Line]:
    """Return the assignments in a unit or a drop-in, in order."""
    lines, section = [], "Service"
    for line in re.sub(r"(?m)^\s*[#;].*\n?", "", text).replace("\\\n", " ").splitlines():
        key, equals, value = (part.strip() for part in line.partition("="))
        if equals:
            lines.append(Line(key, value, section))
        elif key.startswith("["):
            section = key.strip("[]")
    return lines


def last_value(lines: list[Line], key: str) -> str:
    return next((line.value for line in reversed(lines) if line.key == key), "")


def run_arguments(lines: list[Line]) -> str:
    """Return the words after `run` in ExecStart, as they are written there."""
    given = re.search(r"""coherer(?:_node)?["']? +run\b *(.*)""", last_value(lines, "ExecStart"))
    return given[1] if given else run_arguments(lines_of(TEMPLATE))


def words_of(value: str) -> list[str]:
    """Split a unit's value into words."""
    try:
        return shlex.split(value.replace("%%", "%"))
    except ValueError:
        raise InputError(f"a quote in coherer.service is never closed: {value}") from None


def render(derived: list[Line]) -> str:
    """Return the unit, with these lines in place of the template's derived ones."""
    return DERIVED.sub(lambda block: block[1] + "".join(f"{line}\n" for line in derived), TEMPLATE)


def edits_in(text: str) -> list[Line]:
    """Return the lines that a user added to an installed unit or changed, except for ExecStart."""
    derived = lines_of(block[2]) if (block := DERIVED.search(text)) else []
    own = {*lines_of(TEMPLATE), *(line for line in derived if DERIVED_KEYS.fullmatch(line.key))}
    return [line for line in lines_of(text) if line not in own and line.key != "ExecStart"]


def with_lines(drop_in: str, lines: list[Line]) -> str:
    """Return a drop-in with those of the lines that it lacks."""
    known, section = lines_of(drop_in), ""
    for line in lines:
        if line not in known:
            drop_in += f"\n[{line.section}]\n" * (line.section != section) + f"{line}\n"
            section = line.section
    return drop_in
