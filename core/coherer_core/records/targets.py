"""The queue knows a target by a 32-bit number. One that is a name goes by that name's CRC-32."""

import zlib
from collections.abc import Callable, Iterable

from coherer_core.records.gaps import word

MAX_NAMES = 1 << 16


def target_key(name: str) -> int:
    return zlib.crc32(word(name).encode())


class TargetNames:
    """How a protocol's targets are written: by `form`, or else by the names that it has learnt."""

    def __init__(self, protocol: str, form: Callable[[int], str] | None) -> None:
        self.protocol, self._form = protocol, form
        self._names: dict[int, str] = {}  # the latest last

    def learn(self, names: Iterable[str]) -> list[int]:
        """Returns their keys."""
        learnt = {target_key(name): word(name) for name in set(names) if name and not self._form}
        for key, name in learnt.items():
            self._names.pop(key, None)
            self._names[key] = name
            if len(self._names) > MAX_NAMES:
                del self._names[next(iter(self._names))]
        return list(learnt)

    def __getitem__(self, key: int) -> str:
        """Empty for a name that is not known."""
        return self._form(key) if self._form else self._names.get(key, "")
