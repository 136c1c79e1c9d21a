"""Where messages end in formatted data, to count those that a reader did not wholly get."""

import re

from coherer_node.protocols.declaration import Format
from coherer_node.protocols.registry import FORMATS_BY_NAME

_LINES = Format("")  # for the formats that are no protocol's own


def carried(format_name: str, data: bytes, messages: int) -> int:
    """How many of the messages that were formatted are in `data`. Some formats leave some out."""
    form = FORMATS_BY_NAME.get(format_name, _LINES)
    return len(re.findall(form.ending, data)) if form.skips or form.reducer else messages


def whole_messages(format_name: str, data: bytes, messages: int, first_bytes: int) -> int:
    """How many end within the first bytes. None, if the format's `ending` does not fit the data."""
    ending = FORMATS_BY_NAME.get(format_name, _LINES).ending
    ends = [match.end() for match in re.finditer(ending, data)]
    if len(ends) != messages or ends[-1:] != [len(data)]:
        return 0
    return sum(end <= first_bytes for end in ends)
