"""The queue knows each target by a 32-bit key: its address, or the CRC-32 of its name."""

import zlib
from collections.abc import Callable, Iterable

from coherer_core.records.gaps import to_word

MAX_NAMES = 1 << 16  # Beyond this many, the name that was seen longest ago is forgotten.


def target_key(name: str) -> int:
    """Return the key of a target that is known by a name and not by a number."""
    return zlib.crc32(to_word(name).encode())


class TargetNames:
    """Turns a protocol's keys into text, with `form` if given, or else from the names learnt."""

    def __init__(self, protocol: str, form: Callable[[int], str] | None) -> None:
        self.protocol, self._form = protocol, form
        self._names: dict[int, str] = {}  # in the order in which they were last seen

    def learn(self, names: Iterable[str]) -> list[int]:
        """Remember names and return their keys. With a `form`, there are none to remember."""
        learnt = {target_key(name): to_word(name) for name in set(names) if name and not self._form}
        for key, name in learnt.items():
            self._names.pop(key, None)
            self._names[key] = name
            if len(self._names) > MAX_NAMES:
                del self._names[next(iter(self._names))]
        return list(learnt)

    def __getitem__(self, key: int) -> str:
        """Return a target's text, or an empty string if its name is not known."""
        return self._form(key) if self._form else self._names.get(key, "")
