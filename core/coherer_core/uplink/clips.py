"""The list of a node's clips, and the messages by which central fetches a clip."""

from enum import StrEnum
from typing import Annotated

import msgspec

from coherer_core.records.gaps import Count, Nanoseconds, Sentence, Word

PIECES_PATH = "/api/v1/uplink/clips"  # A node puts each piece of a clip here.
MAX_PIECE_BYTES = 256 << 10  # Central stores a piece in one transaction, which uploads wait for.
MAX_LISTED = 500  # the clips of one stream
MAX_TARGETS = 16  # named by one clip

ClipName = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,79}\Z")]


class ClipReason(StrEnum):
    OVERLOAD = "overload"
    EMERGENCY = "emergency"
    REQUEST = "request"


class Clip(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A clip that a node holds, or could not save."""

    name: ClipName  # of its file, less the ending; a part of the name is random
    reason: Word  # a `ClipReason`, or a newer node's word
    at_ns: Nanoseconds  # the capture time of the reason
    from_ns: Nanoseconds
    to_ns: Nanoseconds
    nbytes: Count = 0
    text: Sentence = ""  # says more of the reason
    targets: Annotated[tuple[Word, ...], msgspec.Meta(max_length=MAX_TARGETS)] = ()
    mission: Word = ""
    request: Word = ""  # the id of central's request, if the clip answers one
    trouble: Sentence = ""  # why the clip was not saved


class WantedClip(msgspec.Struct, frozen=True):
    """The clip that central wants next, and how many of its bytes central already has."""

    name: ClipName
    offset: Count
