"""Read a file of shell assignments without running it.

shlex alone will not do: it forgets which quotes a `$` was in, and takes any `#` for a comment.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

PIECE = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|\$\([^)]*\)|`[^`]*`|[^\s;'"\\]""", re.DOTALL)
TOKEN = re.compile(
    rf"(?P<end>[\n;])|[^\S\n]+|\\\n|#[^\n]*|(?P<word>(?:{PIECE.pattern})+)", re.DOTALL
)
QUOTING = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)|([^'"\\]+)""", re.DOTALL)
EXPANSION = re.compile(r"""\\([$`"\\\n])|\$(\w+)|\$\{(\w+)(?::-([^}]*))?\}""")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*) ?(\+?)=(.*)", re.DOTALL)
MAX_VALUE = 1 << 16  # characters, since a variable may double itself on each line


@dataclass
class Assignments:
    values: dict[str, str] = field(default_factory=dict)
    expanded: set[str] = field(default_factory=set)  # the variables that others use
    commands: list[str] = field(default_factory=list)  # all that is not an assignment


def _statements(text: str) -> Iterator[list[str]]:
    at, words = 0, list[str]()
    while at < len(text):
        if not (token := TOKEN.match(text, at)):
            line = text.count("\n", 0, at) + 1
            raise ValueError(f"the quote on line {line} is never closed")
        at = token.end()
        if token["word"]:
            words.append(token["word"])
        elif token["end"] and words:
            yield words
            words = []


def _value(text: str, found: Assignments) -> str:
    """A variable that the file does not set stays as it is written."""

    def expanded(match: re.Match[str]) -> str:
        escaped, plain, braced, default = match.groups()
        if escaped:
            return escaped.strip("\n")
        found.expanded.add(name := plain or braced)
        value = found.values.get(name, match[0] if default is None else "")
        return value or default or ""

    return "".join(
        single + escaped.strip("\n") + EXPANSION.sub(expanded, double + bare)
        for single, double, escaped, bare in QUOTING.findall(text)
    )


def read_assignments(text: str) -> Assignments:
    found = Assignments()
    for statement in _statements(text + "\n"):
        words = statement[statement[0] == "export" :]
        if not all(map(ASSIGNMENT.match, words)):
            words = [" ".join(words)]  # systemd takes the rest of the line as the value
        for word in words:
            if assignment := ASSIGNMENT.match(word):
                name, appends, value = assignment.groups()
                before = found.values.get(name, "") if appends else ""
                found.values[name] = before + _value(value.strip(" "), found)
                if len(found.values[name]) > MAX_VALUE:
                    raise ValueError(f"{name} is too long")
            else:
                found.commands.append(" ".join(statement))
    return found
