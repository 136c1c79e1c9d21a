"""`coherer.decode`."""

import contextlib
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from coherer_core.efforts import EffortChoice
from coherer_core.kernels import Array
from coherer_core.records.totals import Totals
from coherer_decoder.messages import FieldParser, payloads, target_names
from coherer_node.api.columns import as_columns
from coherer_node.api.results import Results
from coherer_node.api.sources import Source, opened, planned
from coherer_node.config.plan import Plan
from coherer_node.config.settings import FormatName, ProtocolName
from coherer_node.pipeline.offline import Pipeline
from coherer_node.protocols.registry import DEFAULT

COLUMNS = {"captured_ns": int, "target": int, "snr_db": float, "hex": object}


@dataclass(frozen=True)
class Message:
    data: bytes
    """The message as it was sent, after error correction."""
    target: int
    """The aircraft's address, the ship's MMSI, or the CRC-32 of a target's name.

    An address that is not an ICAO one has 2**24 added.
    """
    captured_ns: int
    """Unix nanoseconds, or nanoseconds into the recording if its start is not known."""
    snr_db: float
    fields: Mapping[str, Any]
    """All that a line of `coherer decode` holds."""
    target_name: str = ""
    """If its protocol's targets are names."""


def messages_of(messages: Array, parser: FieldParser) -> Iterator[Message]:
    names = target_names(messages) or [""] * len(messages)
    rows = payloads(messages), messages["target"].tolist(), parser.parse(messages), names
    for data, target, fields, name in zip(*rows, strict=True):
        yield Message(data, target, fields["captured_ns"], fields["snr_db"], fields, name)


class Decoding(Results[Message]):
    """An iterator of messages, in capture order. Close it, or use `with`, to stop early."""

    def __init__(self, plan: Plan, samples: Array | Iterable[Array] | None) -> None:
        self._pipeline: Pipeline | None = None
        super().__init__(self._run(plan, samples))

    def _run(
        self, plan: Plan, samples: Array | Iterable[Array] | None
    ) -> Generator[Message, None, None]:
        parser = plan.part("parser")(plan.settings.decoder.receiver)
        stream = opened(plan, samples)
        segments = plan.recording.segments
        with (
            contextlib.closing(stream),
            Pipeline(plan, stream, segments, with_fields=True) as self._pipeline,
        ):
            for messages in self._pipeline:
                yield from messages_of(messages, parser)

    def summary(self) -> dict[str, Any]:
        """The ledger so far, as `--summary` writes it."""
        return self._pipeline.summary() if self._pipeline else Totals().summary()

    def columns(self) -> dict[str, Array]:
        """The messages that are left, with a column for each field. pandas takes it as it is."""
        return as_columns(({**m.fields, "target": m.target} for m in self), COLUMNS)


def decode(
    source: Source,
    *,
    protocol: ProtocolName = DEFAULT,
    rate_hz: float | None = None,
    format: FormatName | None = None,
    effort: EffortChoice = "balanced",
    receiver: tuple[float, float] | None = None,
    centre_hz: float | None = None,
    swap_iq: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Decoding:
    """Decode a recording, an array or an iterable of arrays, as `coherer decode` does.

    An array is complex, or holds I and Q interleaved or in two columns. `receiver` is a latitude
    and a longitude, and `settings` are the protocol's own. Raises InputError at once if the source
    or an argument cannot be used. Arrays that follow each other are one run of samples.
    """
    options = {
        "protocol": protocol, "rate_hz": rate_hz, "format": format, "effort": effort,
        "receiver": receiver, "centre_hz": centre_hz, "swap_iq": swap_iq, "settings": settings,
    }  # fmt: skip
    return Decoding(*planned(source, options))
