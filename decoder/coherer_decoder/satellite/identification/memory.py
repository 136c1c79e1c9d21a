"""Remember the modes found on each channel, and log each of them once."""

import logging
from collections.abc import Iterable

from coherer_dsp.satellite.downlink import Mode
from coherer_dsp.satellite.mode_names import mode_name

log = logging.getLogger(__name__)

# Each mode is tried on every frame, which costs CPU. A new mode replaces the oldest.
MODES_PER_CHANNEL = 4
MAX_LOGGED = 1024


class ModeMemory:
    def __init__(self) -> None:
        self._modes: dict[int, tuple[Mode, ...]] = {}
        self._logged: set[tuple[int, Mode]] = set()

    def known(self, channel: int) -> tuple[Mode, ...]:
        return self._modes.get(channel, ())

    def add(self, channel: int, satellite: str | None, modes: Iterable[Mode]) -> None:
        for mode in modes:
            if mode not in self.known(channel):
                self._modes[channel] = (*self.known(channel), mode)[-MODES_PER_CHANNEL:]
            if (channel, mode) not in self._logged and len(self._logged) < MAX_LOGGED:
                self._logged.add((channel, mode))
                log.info(
                    "found %s at %s baud with %s framing%s: next time you can give --mode %s",
                    mode.modulation.upper(), f"{mode.baud:,.0f}", mode.declaration.title,
                    f" from {satellite}" if satellite else "", mode_name(mode),
                )  # fmt: skip
