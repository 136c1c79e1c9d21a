"""The function `coherer.decode`, and the types that it returns."""

import contextlib
import itertools
import operator
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from coherer_core.efforts import DEFAULT_EFFORT, EffortChoice
from coherer_core.errors import InputError
from coherer_core.kernels import Array
from coherer_core.records.totals import Totals
from coherer_decoder.messages import FieldParser, joined, payloads, target_names
from coherer_node.api.columns import as_columns, as_declared
from coherer_node.api.results import Progress, Results, checked_rows, progress_reporter
from coherer_node.api.sources import Source, as_time, open_source, plan_source
from coherer_node.config.settings import FormatName, ProtocolName
from coherer_node.outputs.tables import Table, Tabulator
from coherer_node.pipeline.excerpt import Excerpt, Trimmer, check_order, choose_excerpt
from coherer_node.pipeline.offline import Pipeline
from coherer_node.protocols.registry import DEFAULT

COLUMNS = {"captured_ns": int, "target": int, "snr_db": float, "hex": object}
BATCH_ROWS = 1 << 14  # More rows cost fewer calls, and take more memory.


@dataclass(frozen=True, init=False)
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

    def __init__(
        self, data: bytes, target: int, captured_ns: int, snr_db: float,
        fields: Mapping[str, Any], target_name: str = "",
    ) -> None:  # fmt: skip
        own = self.__dict__  # A frozen dataclass's usual `__init__` takes twice as long.
        own["data"], own["target"], own["captured_ns"] = data, target, captured_ns
        own["snr_db"], own["fields"], own["target_name"] = snr_db, fields, target_name


def to_messages(messages: Array, parser: FieldParser) -> Iterator[Message]:
    """Parse the decoder's array of messages into `Message` objects."""
    fields, names = parser.parse(messages), target_names(messages) or itertools.repeat("")
    times, snrs = (map(operator.itemgetter(key), fields) for key in ("captured_ns", "snr_db"))
    return map(Message, payloads(messages), messages["target"].tolist(), times, snrs, fields, names)


class Decoding(Results[Message]):
    """The iterator that `decode` returns. It gives each `Message` in the order of capture.

    The source is decoded as the iterator is read, and can be read once. To stop before the end,
    call `close`, or use the iterator in a `with` statement.
    """

    def __init__(
        self, excerpt: Excerpt, samples: Iterable[Array] | None, on_progress: Callable[[int], None]
    ) -> None:
        self._pipeline: Pipeline | None = None
        self._tabulator = Tabulator(excerpt.plan)
        self._arrays = self._run(excerpt, samples, on_progress)
        self._parsed: Iterator[Message] = iter(())  # These come next.
        self._unparsed: deque[Array] = deque()  # These come after them, and before `_arrays`.

    def _run(
        self, excerpt: Excerpt, samples: Iterable[Array] | None, on_progress: Callable[[int], None]
    ) -> Generator[Array, None, None]:
        plan, window, missed = excerpt
        if missed:
            return
        trimmer, segments = Trimmer(excerpt, with_fields=True), plan.recording.segments
        with (
            contextlib.closing(open_source(plan, samples)) as stream,
            Pipeline(plan, stream, segments, True, on_progress, window) as self._pipeline,
        ):
            yield from filter(len, map(trimmer.trim, self._pipeline))

    def _next_array(self) -> Array | None:
        return self._unparsed.popleft() if self._unparsed else next(self._arrays, None)

    def __next__(self) -> Message:
        while (message := next(self._parsed, None)) is None:
            if (messages := self._next_array()) is None:
                raise StopIteration
            self._parsed = to_messages(messages, self._tabulator.parser)
        return message

    def close(self) -> None:
        """Stop decoding, and close the recording. The iterator then gives nothing more."""
        self._arrays.close()
        self._parsed = iter(())
        self._unparsed.clear()

    def _tables(self, rows: int, as_parsed: bool) -> Iterator[Table]:
        """Yield the messages that have not been read, in tables of up to `rows` rows."""
        while True:
            if taken := list(itertools.islice(self._parsed, rows)):
                fields, targets = [m.fields for m in taken], np.array([m.target for m in taken])
                yield self._tabulator.table_of_fields(fields, targets, as_parsed)
                continue
            arrays, room = [], rows
            while room > 0 and (messages := self._next_array()) is not None:
                if len(messages) > room:
                    self._unparsed.appendleft(messages[room:])
                arrays.append(messages[:room])
                room -= len(messages)
            if not arrays:
                return
            yield self._tabulator.table(joined(arrays), as_parsed)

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
        return as_columns(self._tables(BATCH_ROWS, as_parsed=True), COLUMNS)

    def batches(self, rows: int = BATCH_ROWS) -> Iterator[dict[str, Array]]:
        """Yield the columns of up to `rows` messages at a time, in constant memory.

        Every batch of a protocol has the columns of `coherer decode --output csv`, with the same
        types. A whole number that some messages lack is a float. A missing number is NaN, and any
        other missing value is None. Messages that have already been read are left out.
        """
        tables = self._tables(checked_rows(rows), as_parsed=False)
        return (as_declared(table, self._tabulator.kinds) for table in tables)


def decode(
    source: Source,
    *,
    protocol: ProtocolName = DEFAULT,
    rate_hz: float | None = None,
    format: FormatName | None = None,
    effort: EffortChoice = DEFAULT_EFFORT,
    receiver: tuple[float, float] | None = None,
    centre_hz: float | None = None,
    swap_iq: bool = False,
    settings: Mapping[str, Any] | None = None,
    start: float | str | timedelta | datetime | None = None,
    end: float | str | timedelta | datetime | None = None,
    progress: Progress | None = None,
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
        start: The time from which a recording's messages are given. A number of seconds or a
            timedelta counts from the recording's start. A datetime with no zone is in UTC. A text
            is read as `--start` is.
        end: The time before which a recording's messages are given, in the same forms.
        progress: A function that is called after each block of samples, on the thread that reads
            the result. It gets the number of samples decoded, and their total or None.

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
    times = as_time("start", start), as_time("end", end)
    check_order(*times)
    plan, samples = plan_source(source, options)
    if samples is not None and times != (None, None):
        raise InputError("`start` and `end` need a path; slice the arrays instead")
    excerpt = choose_excerpt(plan, *times)
    return Decoding(excerpt, samples, progress_reporter(progress, excerpt.plan, source))
