"""How a table of settings is declared."""

from typing import Annotated, Any

import msgspec

Text = Annotated[str, msgspec.Meta(min_length=1, pattern=r"^[^\x00]*$")]  # a path or an address


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the settings file."""


def about(description: str, **limits: Any) -> msgspec.Meta:
    return msgspec.Meta(description=description, **limits)
