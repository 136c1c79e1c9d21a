"""The function `coherer.decode`, and the types that it returns."""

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
from coherer_node.api.sources import Source, open_source, plan_source
from coherer_node.config.plan import Plan
from coherer_node.config.settings import FormatName, ProtocolName
from coherer_node.pipeline.offline import Pipeline
from coherer_node.protocols.registry import DEFAULT

COLUMNS = {"captured_ns": int, "target": int, "snr_db": float, "hex": object}


@dataclass(frozen=True)
class Message:
    """One decoded message.

    Attributes:
        data: The bytes that were sent, after error correction.
        target: The sender's number, such as an aircraft's address or a ship's MMSI. An aircraft's
            address that is not an ICAO address has 2**24 added. If the protocol's targets have
            names, this is the CRC-32 of `target_name`.
        captured_ns: The start of the burst in Unix nanoseconds, or in nanoseconds from the first
            sample if the recording's start time is unknown.
        snr_db: The burst's signal-to-noise ratio, in dB.
        fields: The message's fields, with the keys of a JSON line from `coherer decode`.
        target_name: The sender's name, or "" if the protocol's targets are numbers.
    """

    data: bytes
    target: int
    captured_ns: int
    snr_db: float
    fields: Mapping[str, Any]
    target_name: str = ""


def to_messages(messages: Array, parser: FieldParser) -> Iterator[Message]:
    """Parse the decoder's array of messages into `Message` objects."""
    names = target_names(messages) or [""] * len(messages)
    rows = payloads(messages), messages["target"].tolist(), parser.parse(messages), names
    for data, target, fields, name in zip(*rows, strict=True):
        yield Message(data, target, fields["captured_ns"], fields["snr_db"], fields, name)


class Decoding(Results[Message]):
    """The iterator that `decode` returns. It gives each `Message` in the order of capture.

    The source is decoded as the iterator is read, and can be read once. To stop before the end,
    call `close`, or use the iterator in a `with` statement.
    """

    def __init__(self, plan: Plan, samples: Array | Iterable[Array] | None) -> None:
        self._pipeline: Pipeline | None = None
        super().__init__(self._run(plan, samples))

    def _run(
        self, plan: Plan, samples: Array | Iterable[Array] | None
    ) -> Generator[Message, None, None]:
        parser = plan.part("parser")(plan.settings.decoder.receiver)
        stream = open_source(plan, samples)
        segments = plan.recording.segments
        with (
            contextlib.closing(stream),
            Pipeline(plan, stream, segments, with_fields=True) as self._pipeline,
        ):
            for messages in self._pipeline:
                yield from to_messages(messages, parser)

    def summary(self) -> dict[str, Any]:
        """Return the counts of frames and messages so far, as `--summary` writes them.

        The key "frames" counts the frames by their fate. This method also works after `close`.
        """
        return self._pipeline.summary() if self._pipeline else Totals().summary()

    def columns(self) -> dict[str, Array]:
        """Decode the rest of the source, and return a NumPy array for each field of its messages.

        Messages that have already been read are left out. A missing number is NaN, and any other
        missing value is None. `pandas.DataFrame` accepts the result.
        """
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
    """Decode the messages in a recording or in arrays of samples, as `coherer decode` does.

    No frame is dropped, however slowly the result is read.

    Args:
        source: The path of a recording, a NumPy array, or an iterable of arrays. An array is
            complex, or holds I and Q interleaved or in two columns, as uint8, int8, int16 or
            floats. An iterable's arrays must have one type. They are one unbroken run of samples,
            and give the same messages wherever they are cut.
        protocol: The name of the protocol. `coherer protocols` lists the names.
        rate_hz: The sample rate. The default comes from the recording's metadata or name, or else
            is the protocol's usual rate.
        format: The sample format of a file: "cu8", "cs8", "cs16" or "cf32". The default comes from
            the file's metadata or ending. An array's format is its dtype.
        effort: "fast", "balanced" or "max". A higher effort decodes more messages, and takes more
            CPU. Here "auto" means "max".
        receiver: The receiver's latitude and longitude in degrees, for protocols that need them to
            decode positions or to predict Doppler shifts.
        centre_hz: The frequency to which the radio was tuned. The default comes from the
            recording's metadata or name, or else the samples are taken to be centred on the signal.
        swap_iq: Whether Q comes before I in the samples.
        settings: The protocol's own settings, with the keys of its table in a settings file.

    Returns:
        An iterator of `Message`, which decodes the source as it is read.

    Raises:
        InputError: The source or an argument cannot be used. This call raises the error, except
            that a wrong array later in an iterable raises it when that array is reached.
    """
    options = {
        "protocol": protocol, "rate_hz": rate_hz, "format": format, "effort": effort,
        "receiver": receiver, "centre_hz": centre_hz, "swap_iq": swap_iq, "settings": settings,
    }  # fmt: skip
    return Decoding(*plan_source(source, options))
