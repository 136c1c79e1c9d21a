"""Count the messages in formatted data, so that those that a reader missed can be reported."""

import re

from coherer_node.protocols.declaration import Format
from coherer_node.protocols.registry import FORMATS_BY_NAME

_LINES = Format("")  # the default, for formats such as jsonl that belong to no protocol


def count_messages(format_name: str, data: bytes, messages: int) -> int:
    """Return how many of the formatted messages are in `data`, since a format may omit some."""
    form = FORMATS_BY_NAME.get(format_name, _LINES)
    return len(re.findall(form.ending, data)) if form.skips or form.reducer else messages


def whole_messages(format_name: str, data: bytes, messages: int, first_bytes: int) -> int:
    """Return the number of messages that end within the first `first_bytes` of the data.

    The result is 0 if the format's `ending` does not match the data once for each message.
    """
    ending = FORMATS_BY_NAME.get(format_name, _LINES).ending
    ends = [match.end() for match in re.finditer(ending, data)]
    if len(ends) != messages or ends[-1:] != [len(data)]:
        return 0
    return sum(end <= first_bytes for end in ends)
