"""Explain a recording that gave no message, by trying the other protocols on its start."""

import contextlib
import io
import logging
from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np

from coherer_core.errors import InputError
from coherer_dsp.blocks import Readable
from coherer_node.config.plan import Plan, make_plan
from coherer_node.config.settings import Decoding, Settings
from coherer_node.pipeline.offline import Pipeline
from coherer_node.protocols.declaration import Protocol
from coherer_node.protocols.registry import PROTOCOLS

log = logging.getLogger(__name__)

HEAD_BYTES = 16 << 20  # A longer trial would find sparser traffic, but take more time.


class HeadKeepingStream:
    """A stream that keeps a copy of its first bytes, since a pipe cannot be read again."""

    def __init__(self, stream: Readable) -> None:
        self._stream, self.data = stream, bytearray()

    def readinto(self, buffer: memoryview, /) -> int:
        got = self._stream.readinto(buffer)
        self.data += buffer[: min(got, HEAD_BYTES - len(self.data))]
        return got


def read_head(plan: Plan) -> bytes:
    with plan.recording.open() as file:
        return io.BufferedReader(file).read(HEAD_BYTES)


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """Suppress the trials' warnings, which are about settings that the user did not give."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _trials(plan: Plan, other: Protocol) -> Iterator[Plan]:
    """Yield a plan for reading the recording as another protocol, at each likely sample rate."""
    given, recording = plan.settings.input, replace(plan.recording, captures=())
    stated_hz = given.rate_hz or recording.rate_hz
    guesses_hz = other.usual_rate_hz, plan.signal.rate_hz, other.rates_hz[0]
    for rate_hz in [stated_hz] if stated_hz else dict.fromkeys(guesses_hz):
        tried = msgspec.structs.replace(given, protocol=other.name, rate_hz=rate_hz)
        with contextlib.suppress(InputError):  # its rate or its frequency rules it out
            yield make_plan(Settings(input=tried, decoder=Decoding(effort="fast")), recording)


def _count_messages(trial: Plan, head: bytes) -> int:
    """Return the number of messages that a trial decodes."""
    try:
        with Pipeline(trial, io.BytesIO(head)) as pipeline:
            return sum(map(len, pipeline))
    except Exception:  # A broken plug-in must not prevent the other protocols' trials.
        return 0


def _advice(plan: Plan, head: bytes) -> str:
    """Return advice on the input's settings, to end a log line."""
    if plan.signal.audio:
        return ""
    form = plan.signal.sample_format
    pairs = np.frombuffer(head, form.dtype, len(head) // form.sample_bytes * 2).reshape(-1, 2)
    if plan.recording.channels and np.array_equal(*pairs.T):
        return "; both channels are the same, so give --audio"
    return "; check --rate, --format and --centre"


def explain_silence(plan: Plan, head: bytes) -> None:
    """Log the likely reason that a recording gave no message. `head` is its first bytes."""
    if head[8:] == head[:-8]:  # The samples are constant, or too few to hold a message.
        return
    if not plan.protocol.frequency_hz:
        log.info("no %s message was decoded%s", plan.protocol.title, _advice(plan, head))
        return
    # A protocol with no fixed frequency is not tried, since it would have to search the whole band.
    others = [p for p in PROTOCOLS.values() if p is not plan.protocol and p.frequency_hz]
    log.info("no %s message was decoded; trying the other protocols", plan.protocol.title)
    with _without_warnings():
        results = [
            (_count_messages(trial, head), trial)
            for other in others
            for trial in _trials(plan, other)
        ]
    count, best = max(results, key=lambda pair: pair[0], default=(0, plan))
    if not count:
        log.info("no protocol decodes the recording's start; check --rate, --format and --centre")
        return
    stated_hz = plan.settings.input.rate_hz or plan.recording.rate_hz
    usual = stated_hz or best.signal.rate_hz == best.protocol.usual_rate_hz
    log.warning(
        "these samples hold %s (%d messages at the start); give --protocol %s%s",
        best.protocol.title, count, best.protocol.name,
        "" if usual else f" --rate {best.signal.rate_hz:.0f}",
    )  # fmt: skip
