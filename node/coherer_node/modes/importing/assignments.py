"""Read a file of shell assignments without running it.

shlex cannot do this job: it forgets which quotes a `$` was in, and takes any `#` for a comment.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

# A piece of a word is a quoted string, an escape, a command substitution or a plain character.
PIECE = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|\$\([^)]*\)|`[^`]*`|[^\s;'"\\]""", re.DOTALL)
TOKEN = re.compile(
    rf"(?P<end>[\n;])|[^\S\n]+|\\\n|#[^\n]*|(?P<word>(?:{PIECE.pattern})+)", re.DOTALL
)
# The groups are text in single quotes, text in double quotes, an escaped character and bare text.
QUOTING = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)|([^'"\\]+)""", re.DOTALL)
# The groups are an escaped character, $NAME, and the two parts of ${NAME:-DEFAULT}.
EXPANSION = re.compile(r"""\\([$`"\\\n])|\$(\w+)|\$\{(\w+)(?::-([^}]*))?\}""")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*) ?(\+?)=(.*)", re.DOTALL)
MAX_VALUE_CHARACTERS = 1 << 16  # Without a limit, a variable could double on each line.


@dataclass
class Assignments:
    """The variables that a shell file sets, and the statements that were skipped."""

    values: dict[str, str] = field(default_factory=dict)
    expanded: set[str] = field(default_factory=set)  # the variables that other values refer to
    commands: list[str] = field(default_factory=list)  # the statements that are not assignments


def _statements(text: str) -> Iterator[list[str]]:
    """Yield the words of each statement, with their quotes still in place."""
    position, words = 0, list[str]()
    while position < len(text):
        if not (token := TOKEN.match(text, position)):
            line = text.count("\n", 0, position) + 1
            raise ValueError(f"the quote on line {line} is never closed")
        position = token.end()
        if token["word"]:
            words.append(token["word"])
        elif token["end"] and words:
            yield words
            words = []


def _expand(text: str, found: Assignments) -> str:
    """Remove a value's quotes, and expand its variables. An unset variable stays as written."""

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
    """Read the text of a shell file. Raise ValueError for an open quote or an overlong value."""
    found = Assignments()
    for statement in _statements(text + "\n"):
        words = statement[statement[0] == "export" :]
        if not all(map(ASSIGNMENT.match, words)):
            words = [" ".join(words)]  # systemd takes the rest of the line as the value.
        for word in words:
            if assignment := ASSIGNMENT.match(word):
                name, appends, value = assignment.groups()
                before = found.values.get(name, "") if appends else ""
                found.values[name] = before + _expand(value.strip(" "), found)
                if len(found.values[name]) > MAX_VALUE_CHARACTERS:
                    raise ValueError(f"{name} is too long")
            else:
                found.commands.append(" ".join(statement))
    return found
