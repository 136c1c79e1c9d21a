"""Find which of the stations' names stand for one satellite. This module does no I/O.

Each station names satellites from its own list, by a name or a NORAD number. Names that differ only
in case are one satellite, and so are names under which stations heard the same packet.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

# A station gives a vague name if it has no list, or cannot tell some listed satellites apart.
ALTERNATIVES = " or "
_UNLISTED = re.compile(r"|unknown|[0-9.]+ MHz|centre [-+][0-9]+ kHz")

Key = TypeVar("Key", bound=Hashable)


def folded(name: str) -> str:
    return " ".join(name.casefold().split())


def is_vague(name: str) -> bool:
    """Return whether a name may stand for several satellites."""
    return ALTERNATIVES in name or bool(_UNLISTED.fullmatch(name))


def preference(name: str) -> tuple[bool, bool, bool, bool, str]:
    """Return a key that sorts the most informative name first."""
    is_unlisted = bool(_UNLISTED.fullmatch(name))
    return name in ("", "unknown"), is_unlisted, is_vague(name), name.isdigit(), name


def identities(
    stations: Mapping[Key, set[str]], links: Iterable[Iterable[Key]], name_of: Callable[[Key], str]
) -> dict[Key, Key]:
    """Map each key to the key with the best name for the same satellite, the best names first.

    `stations` holds the stations that heard packets under each key, and each link the keys under
    which one packet was heard. Two names that one station tells apart stay apart. A vague name
    joins a better name only if it is linked to no other satellite.
    """
    linked: dict[Key, set[Key]] = defaultdict(set)
    for keys in map(set, links):
        for key in keys:
            linked[key] |= keys
    order = {key: n for n, key in enumerate(sorted(stations, key=lambda k: preference(name_of(k))))}
    best, members = {key: key for key in order}, {key: [key] for key in order}

    def are_told_apart(one: Key, other: Key) -> bool:
        return any(
            stations[a] & stations[b] and folded(name_of(a)) != folded(name_of(b))
            for a in members[one]
            for b in members[other]
        )

    for key, place in order.items():
        better = {best[other] for other in linked[key] if order[other] < place}
        if is_vague(name_of(key)):
            best[key] = better.pop() if len(better) == 1 else key
            continue
        for other in sorted(better, key=order.__getitem__):
            kept, joining = sorted((best[key], other), key=order.__getitem__)
            if not are_told_apart(kept, joining):
                best |= dict.fromkeys(members[joining], kept)
                members[kept] += members.pop(joining)
    return best
