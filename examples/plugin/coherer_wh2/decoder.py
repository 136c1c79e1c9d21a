"""The decoder stage's parts: from frames to messages, their fields, and a format."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coherer.parts import Batch, Decoded, Observation, Signal, common_fields, new_messages
from coherer_wh2 import Settings
from coherer_wh2.demodulator import CELL_S


def crc8(data: bytes) -> int:
    """By x^8 + x^5 + x^4 + 1."""
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc << 1 ^ (0x131 if crc & 0x80 else 0)
    return crc


def sensor(data: bytes) -> str:
    return f"WH2-{int.from_bytes(data[:2]) >> 4 & 255}"


class Decoder:
    def __init__(self, signal: Signal, effort: str, *threads: Any, settings: Settings) -> None:
        self.effort, self._cell = effort, round(CELL_S * signal.rate_hz)

    def _read(self, samples: NDArray[np.complex64]) -> bytes | None:
        cells = abs(samples[: len(samples) // self._cell * self._cell]).reshape(-1, self._cell)
        if len(cells) < 100:
            return None
        envelope = np.convolve(cells.mean(axis=1), [1, 1], "same")
        on = envelope > np.percentile(envelope, [25, 90]).mean()
        edges = np.flatnonzero(np.diff(on, prepend=False, append=False))
        data = np.packbits((edges[1::2] - edges[::2])[:48] < 10).tobytes()
        whole = len(edges) >= 96 and data[0] == 0xFF and data[1] >> 4 == 4
        return data[1:] if whole and crc8(data[1:]) == 0 else None

    def decode(self, batch: Batch) -> Decoded:
        read = ((n, self._read(batch.samples(n))) for n in range(len(batch)))
        messages = new_messages(batch, [(n, data, sensor(data)) for n, data in read if data])
        return Decoded(messages)


class FieldParser:
    def __init__(self, receiver: tuple[float, float] | None, settings: Settings) -> None:
        self._fahrenheit = settings.fahrenheit

    def _fields(self, data: bytes) -> dict[str, Any]:
        celsius = (int.from_bytes(data[1:3]) & 0x7FF) / (-10 if data[1] & 8 else 10)
        unit, degrees = ("F", 32 + 1.8 * celsius) if self._fahrenheit else ("C", celsius)
        fields = {"sensor": sensor(data), "temperature": round(degrees, 1), "unit": unit}
        return fields | ({"humidity": data[3]} if data[3] != 255 else {})

    def parse(self, messages: NDArray[Any]) -> list[dict[str, Any]]:
        return [common | self._fields(data) for data, common in common_fields(messages)]

    def observations(self, messages: NDArray[Any]) -> list[Observation]:
        """A thermometer has no position, callsign or emergency to tell central of."""
        return []


def csv(messages: list[dict[str, Any]]) -> bytes:
    columns = "captured_ns", "sensor", "temperature", "humidity"
    lines = (",".join(str(fields.get(name, "")) for name in columns) for fields in messages)
    return "".join(f"{line}\n" for line in lines).encode()
