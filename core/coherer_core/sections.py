"""The types with which the tables of the settings file are declared."""

from typing import Annotated, Any

import msgspec

Text = Annotated[str, msgspec.Meta(min_length=1, pattern=r"^[^\x00]*$")]  # a path or an address


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the settings file, which refuses unknown keys."""


def about(description: str, **limits: Any) -> msgspec.Meta:
    """Annotate a setting with its help text, and with limits such as `gt=0`.

    A `title`, such as "FILE", is the placeholder for the value in the help.
    """
    return msgspec.Meta(description=description, **limits)
