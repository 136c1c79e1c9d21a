"""The table of protocols. Each part is named, and loads on use."""

import logging
import pkgutil
import re
from dataclasses import dataclass
from typing import Any

from coherer_queues.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Protocol:
    title: str
    usual_rate_hz: float
    rates_hz: tuple[float, float]
    target_pattern: str
    target_base: int
    target_form: str  # how one is written
    target_example: str
    parts: dict[str, str]  # demodulator, decoder, describer, and each raw output

    def load(self, part: str) -> Any:
        return pkgutil.resolve_name(self.parts[part])

    def rate(self, rate_hz: float | None) -> float:
        if rate_hz is None:
            log.info("assuming %g Msps; give --rate if that is wrong", self.usual_rate_hz / 1e6)
            return self.usual_rate_hz
        low, high = self.rates_hz
        if not low <= rate_hz <= high:
            raise InputError(
                f"{self.title} needs a sample rate from {low / 1e6:g} to {high / 1e6:g} Msps, not "
                f"{rate_hz:g} Hz; give --rate in Hz, such as {self.usual_rate_hz:.0f}"
            )
        return float(rate_hz)

    def target(self, text: str) -> int:
        if not re.fullmatch(self.target_pattern, text.strip()):
            raise InputError(
                f"cannot watch {text!r}: a {self.title} target looks like {self.target_example}"
            )
        return int(text, self.target_base)


PROTOCOLS = {
    "modes": Protocol(
        "Mode S",
        usual_rate_hz=2.4e6,
        rates_hz=(2e6, 20e6),
        target_pattern="(0[xX])?[0-9a-fA-F]{6}",
        target_base=16,
        target_form="06x",
        target_example="4840d6",
        parts={
            "demodulator": "coherer_dsp.modes.demodulator:Demodulator",
            "decoder": "coherer_decoder.modes.decoder:Decoder",
            "describer": "coherer_decoder.modes.fields:Describer",
            "avr": "coherer_decoder.modes.lines:avr",
        },
    ),
}
