"""The function `coherer.frames`, and the types that it returns."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, Unpack

import numpy as np

from coherer_core.frames.header import SOFT_PER_NAT, oversampling
from coherer_core.kernels import Array
from coherer_decoder.columns import columns_of
from coherer_node.api.columns import as_columns
from coherer_node.api.decoding import BATCH_ROWS, Message, to_messages
from coherer_node.api.results import Progress, Results, checked_rows, progress_reporter
from coherer_node.api.sources import Options, Source, open_source, plan_source
from coherer_node.config.plan import Plan
from coherer_node.outputs.tables import Table
from coherer_node.pipeline.direct import decode_directly

HEADER = {
    "seq": int, "captured_ns": int, "snr_db": float, "chance": float, "offset_hz": float,
    "channel": int, "target": int,
}  # fmt: skip
COLUMNS = HEADER | {"fate": object, "soft_bits": object, "samples": object}


@dataclass(frozen=True, eq=False)
class Frame:
    """One burst that the DSP stage detected, and the decoder's result. The burst may be noise.

    Attributes:
        seq: The frame's sequence number, which rises in the order of detection.
        captured_ns: The start of the burst in Unix nanoseconds, or in nanoseconds from the first
            sample if the recording's start time is unknown.
        snr_db: The ratio of the signal to the noise and interference inside the burst, in dB.
        chance: The DSP stage's estimate of the probability that the frame holds a message.
        offset_hz: The burst's frequency less the protocol's, or 0 if it was not measured.
        channel: The number of the channel, or 0 if the protocol has only one.
        target: The DSP stage's guess at the sender, numbered as `Message.target` is.
        fate: "decoded" if the frame gave a message, and otherwise "rejected".
        soft_bits: The log-likelihood ratio ln(P(1) / P(0)) of each bit. The array is empty if the
            protocol's bits are demodulated by the decoder and not by the DSP stage.
        samples: The complex samples around the burst, with DC and carriers removed.
        rate_hz: The sample rate of `samples`, which may differ from the recording's.
        lead: The index in `samples` at which the burst starts.
        messages: The messages that were decoded from the frame.
    """

    seq: int
    captured_ns: int
    snr_db: float
    chance: float
    offset_hz: float
    channel: int
    target: int
    fate: Literal["decoded", "rejected"]
    soft_bits: Array
    samples: Array
    rate_hz: float
    lead: int
    messages: tuple[Message, ...]


class Framing(Results[Frame]):
    """The iterator that `frames` returns. It gives each `Frame` in the order of detection.

    The source is decoded as the iterator is read, and can be read once. To stop before the end,
    call `close`, or use the iterator in a `with` statement.
    """

    def __init__(
        self, plan: Plan, samples: Iterable[Array] | None, on_progress: Callable[[int], None]
    ) -> None:
        self._frames = self._run(plan, samples, on_progress)

    def __next__(self) -> Frame:
        return next(self._frames)

    def close(self) -> None:
        """Stop decoding, and close the recording. The iterator then gives nothing more."""
        self._frames.close()

    @staticmethod
    def _run(
        plan: Plan, samples: Iterable[Array] | None, on_progress: Callable[[int], None]
    ) -> Generator[Frame, None, None]:
        parser = plan.part("parser")(plan.settings.decoder.receiver)
        # A demodulator sends no samples with a frame whose soft bits are all that the decoder
        # needs. It leaves them here instead, under the number of the burst's first sample.
        unsent: dict[int, Array] = {}
        with contextlib.closing(open_source(plan, samples)) as stream:
            for batch, messages, _ in decode_directly(plan, stream, unsent, True, on_progress):
                by_frame, frames = defaultdict(list), batch.frames
                for n, message in zip(
                    messages["frame"].tolist(), to_messages(messages, parser), strict=True
                ):
                    by_frame[n].append(message)
                bodies = frames[["soft_at", "soft_count", "span_lead", "sample"]].tolist()
                rates_hz = (batch.signal.rate_hz * oversampling(frames)).tolist()
                for n, header in enumerate(frames[list(HEADER)].tolist()):
                    at, count, lead, sample = bodies[n]
                    span = unsent.pop(sample) if sample in unsent else batch.samples(n).copy()
                    soft = batch.soft[at : at + count * plan.protocol.has_soft_bits]
                    yield Frame(
                        **dict(zip(HEADER, header, strict=True)),
                        fate="decoded" if by_frame[n] else "rejected",
                        soft_bits=soft / np.float32(SOFT_PER_NAT), samples=span,
                        rate_hz=rates_hz[n], lead=lead, messages=tuple(by_frame[n]),
                    )  # fmt: skip

    def columns(self) -> dict[str, Array]:
        """Decode the rest of the source, and return a NumPy array for each attribute of its frames.

        Frames that have already been read are left out. The column "messages" holds each frame's
        number of messages, and there is no column for `rate_hz` or `lead`. `pandas.DataFrame`
        accepts the result.
        """
        return _columns(self)

    def batches(self, rows: int = BATCH_ROWS) -> Iterator[dict[str, Array]]:
        """Yield the `columns` of up to `rows` frames at a time, in constant memory."""
        rows = checked_rows(rows)
        return map(_columns, iter(lambda: list(itertools.islice(self, rows)), []))


def _columns(frames: Iterable[Frame]) -> dict[str, Array]:
    rows = [{n: getattr(f, n) for n in COLUMNS} | {"messages": len(f.messages)} for f in frames]
    return as_columns([Table(len(rows), columns_of(rows))], COLUMNS | {"messages": int})


def frames(
    source: Source, *, progress: Progress | None = None, **options: Unpack[Options]
) -> Framing:
    """Decode a source as `decode` does, and give every frame, whether or not it held a message.

    Use this function to study the detector, or to try a decoder of your own on the same bursts.

    Args:
        source: The path of a recording, a NumPy array, or an iterable of arrays, as for `decode`.
        progress: A function of the samples decoded and their total, as for `decode`.
        **options: Any keyword arguments of `decode`, except `start` and `end`.

    Returns:
        An iterator of `Frame`, which decodes the source as it is read.

    Raises:
        InputError: The source or an argument cannot be used.
    """
    plan, samples = plan_source(source, options)
    return Framing(plan, samples, progress_reporter(progress, plan, source))
