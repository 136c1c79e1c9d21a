"""The Mode S field parser, which turns messages into the fields of JSON and into observations."""

from collections.abc import Sequence

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.columns import Column, FieldLists
from coherer_decoder.messages import Observation, common_columns, common_dicts
from coherer_decoder.modes import annotation, comm_b, tracker
from coherer_decoder.modes.codes import EMERGENCY_SQUAWKS, Fields
from coherer_decoder.modes.cpr import point_of
from coherer_decoder.modes.decoder import MESSAGE
from coherer_decoder.modes.field_numbers import SCHEMA
from coherer_decoder.modes.notable import LAST_SQUAWK, SQUAWK_SLOTS
from coherer_dsp.modes.formats import LONG_BYTES

KINDS = SCHEMA.kinds
AIRCRAFT = {"kind": "aircraft"}
CATEGORIES = {
    "A1": "light", "A2": "small", "A3": "large", "A4": "large, with a strong wake", "A5": "heavy",
    "A6": "high performance", "A7": "helicopter", "B1": "glider", "B2": "balloon or airship",
    "B3": "parachutist", "B4": "ultralight", "B6": "unmanned", "B7": "spacecraft",
    "C1": "emergency vehicle", "C2": "service vehicle", "C3": "obstacle", "C4": "obstacle",
    "C5": "obstacle",
}  # fmt: skip


def messages_of(received: Sequence[tuple[bytes, int]], now_s: float) -> Array:
    """Build an array of messages from the bytes and the target of each."""
    messages = np.zeros(len(received), MESSAGE)
    messages["captured_ns"] = round(now_s * 1e9)
    padded = b"".join(data.ljust(LONG_BYTES, b"\0") for data, _ in received)
    messages["payload"] = np.frombuffer(padded, np.uint8).reshape(-1, LONG_BYTES)
    messages["length"] = [len(data) for data, _ in received]
    messages["target"] = [target for _, target in received]
    return messages


def _target_name(fields: Fields) -> str:
    return f"~{fields['address']}" if "anonymous" in fields else fields["address"]


def _event(fields: Fields) -> str:
    """Describe the emergency or collision advisory in a message, or return an empty string."""
    if fields.get("emergency", "none") != "none":
        return f"emergency: {fields['emergency'].replace('_', ' ')}"
    if fields.get("squawk") in EMERGENCY_SQUAWKS:
        return f"squawk {fields['squawk']}"
    ended = fields.get("acas_terminated") and fields["acas_advisory"]
    return "collision advisory" if fields.get("acas_active") or ended else ""


def _details(fields: Fields) -> dict[str, str]:
    if "squawk" in fields:
        return AIRCRAFT | {"squawk": fields["squawk"]}
    if "category" in fields:
        return AIRCRAFT | {"category": CATEGORIES.get(fields["category"], "")}
    return AIRCRAFT


class FieldParser:
    """A parser for one stream of messages. It keeps the tracks that positions are decoded by."""

    def __init__(
        self, receiver: tuple[float, float] | None = None, settings: object = None
    ) -> None:
        self._tracks, self._receiver = tracker.new_tracks(), point_of(receiver)
        self._last_squawks = np.zeros(SQUAWK_SLOTS, LAST_SQUAWK)

    def annotate(self, messages: Array) -> Array:
        """Return the messages, each with its list of fields. Only this step changes the tracks."""
        if "field_count" in (messages.dtype.names or ()):
            return messages
        annotated, tracks = annotation.with_blank_annotations(messages), self._tracks
        registers = comm_b.infer_registers(annotated)
        annotation.annotate(
            annotated, registers, tracks.index, tracks.rows, self._receiver, self._last_squawks
        )
        return annotated

    def parse(self, messages: Array) -> list[Fields]:
        return SCHEMA.dicts(self.annotate(messages), common_dicts(messages))

    def columns(self, messages: Array) -> dict[str, Column]:
        return common_columns(messages) | SCHEMA.columns(self.annotate(messages))

    def field_lists(self, messages: Array) -> FieldLists:
        return SCHEMA.lists(self.annotate(messages))

    def observations(self, messages: Array) -> list[Observation]:
        """Return the positions, callsigns, events and new squawks in the messages."""
        messages = self.annotate(messages)
        messages, found = messages.compress(messages["notable"]), []
        rows = zip(SCHEMA.dicts(messages), messages["captured_ns"].tolist(), strict=True)
        for fields, captured_ns in rows:
            position = None
            if "lat" in fields:
                position = fields["lat"], fields["lon"], fields.get("altitude_ft")
            values = position, fields.get("callsign", ""), _event(fields)
            if (details := _details(fields)) is not AIRCRAFT or any(values):
                found.append(Observation(_target_name(fields), captured_ns, *values, details))
        return found

    def fields(self, data: bytes, target: int, now_s: float) -> Fields:
        """Return one message's fields, without the fields that all protocols have."""
        message = messages_of([(data, target)], now_s)
        return SCHEMA.dicts(self.annotate(message))[0]
