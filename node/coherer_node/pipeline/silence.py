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

HEAD_BYTES = 16 << 20  # more would find sparser traffic, and take longer


class Head:
    """Passes a stream on, and keeps its start, since a pipe cannot be read again."""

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
def _quietly() -> Iterator[None]:
    """A trial's warnings are about settings that the user did not give."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _trials(plan: Plan, other: Protocol) -> Iterator[Plan]:
    given, recording = plan.settings.input, replace(plan.recording, captures=())
    stated_hz = given.rate_hz or recording.rate_hz
    guesses_hz = other.usual_rate_hz, plan.signal.rate_hz, other.rates_hz[0]
    for rate_hz in [stated_hz] if stated_hz else dict.fromkeys(guesses_hz):
        tried = msgspec.structs.replace(given, protocol=other.name, rate_hz=rate_hz)
        with contextlib.suppress(InputError):  # its rate or its frequency rules it out
            yield make_plan(Settings(input=tried, decoder=Decoding(effort="fast")), recording)


def _count(trial: Plan, head: bytes) -> int:
    try:
        with Pipeline(trial, io.BytesIO(head)) as pipeline:
            return sum(map(len, pipeline))
    except Exception:  # a broken plug-in costs only its own hint
        return 0


def _fix(plan: Plan, head: bytes) -> str:
    if plan.signal.audio:
        return ""
    form = plan.signal.sample_format
    pairs = np.frombuffer(head, form.dtype, len(head) // form.sample_bytes * 2).reshape(-1, 2)
    if plan.recording.channels and np.array_equal(*pairs.T):
        return "; both channels are the same, so give --audio"
    return "; check --rate, --format and --centre"


def explain_silence(plan: Plan, head: bytes) -> None:
    if head[8:] == head[:-8]:  # constant, or too short to hold anything
        return
    if not plan.protocol.frequency_hz:
        log.info("no %s message was heard%s", plan.protocol.title, _fix(plan, head))
        return
    # One that has no frequency of its own would have to search every signal in the samples.
    others = [p for p in PROTOCOLS.values() if p is not plan.protocol and p.frequency_hz]
    log.info("no %s message was heard; trying the other protocols", plan.protocol.title)
    with _quietly():
        heard = [(_count(trial, head), trial) for other in others for trial in _trials(plan, other)]
    count, best = max(heard, key=lambda pair: pair[0], default=(0, plan))
    if not count:
        log.info("none hears anything at the start; check --rate, --format and --centre")
        return
    stated_hz = plan.settings.input.rate_hz or plan.recording.rate_hz
    usual = stated_hz or best.signal.rate_hz == best.protocol.usual_rate_hz
    log.warning(
        "these samples hold %s (%d messages at the start); give --protocol %s%s",
        best.protocol.title, count, best.protocol.name,
        "" if usual else f" --rate {best.signal.rate_hz:.0f}",
    )  # fmt: skip
