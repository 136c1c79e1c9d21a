"""`coherer.frames`."""

import contextlib
from collections import defaultdict
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Literal, Unpack

import numpy as np

from coherer_core.frames.header import SOFT_PER_NAT
from coherer_core.kernels import Array
from coherer_node.api.columns import as_columns
from coherer_node.api.decoding import Message, messages_of
from coherer_node.api.results import Results
from coherer_node.api.sources import Options, Source, opened, planned
from coherer_node.config.plan import Plan
from coherer_node.pipeline.direct import decode_directly

HEADER = {
    "seq": int, "captured_ns": int, "snr_db": float, "chance": float, "offset_hz": float,
    "channel": int, "target": int,
}  # fmt: skip
COLUMNS = HEADER | {"fate": object, "soft_bits": object, "samples": object}


@dataclass(frozen=True, eq=False)
class Frame:
    seq: int
    captured_ns: int
    snr_db: float
    chance: float
    """Of a message, as the DSP stage judged it."""
    offset_hz: float
    channel: int
    target: int
    """The DSP stage's guess."""
    fate: Literal["decoded", "rejected"]
    soft_bits: Array
    """ln(P(1) / P(0)), if the DSP stage slices the protocol's bits, as for Mode S."""
    samples: Array
    """Complex, at `rate_hz`. The burst starts at `lead`."""
    rate_hz: float
    lead: int
    messages: tuple[Message, ...]


class Framing(Results[Frame]):
    """An iterator of frames, in the order in which they were detected."""

    def __init__(self, plan: Plan, samples: Iterable[Array] | None) -> None:
        super().__init__(self._run(plan, samples))

    @staticmethod
    def _run(plan: Plan, samples: Iterable[Array] | None) -> Generator[Frame, None, None]:
        parser = plan.part("parser")(plan.settings.decoder.receiver)
        unsent: dict[int, Array] = {}
        with contextlib.closing(opened(plan, samples)) as stream:
            for batch, messages, _ in decode_directly(plan, stream, unsent, with_fields=True):
                given, frames = defaultdict(list), batch.frames
                for n, message in zip(
                    messages["frame"].tolist(), messages_of(messages, parser), strict=True
                ):
                    given[n].append(message)
                bodies = frames[["soft_at", "soft_count", "span_lead", "sample"]].tolist()
                for n, header in enumerate(frames[list(HEADER)].tolist()):
                    at, count, lead, sample = bodies[n]
                    samples = unsent.pop(sample) if sample in unsent else batch.samples(n).copy()
                    soft = batch.soft[at : at + count * plan.protocol.has_soft_bits]
                    yield Frame(
                        **dict(zip(HEADER, header, strict=True)),
                        fate="decoded" if given[n] else "rejected",
                        soft_bits=soft / np.float32(SOFT_PER_NAT), samples=samples,
                        rate_hz=batch.signal.rate_hz, lead=lead, messages=tuple(given[n]),
                    )  # fmt: skip

    def columns(self) -> dict[str, Array]:
        """The frames that are left, with `messages` as their count."""
        rows = ({n: getattr(f, n) for n in COLUMNS} | {"messages": len(f.messages)} for f in self)
        return as_columns(rows, COLUMNS | {"messages": int})


def frames(source: Source, **options: Unpack[Options]) -> Framing:
    """Every frame that `decode` tries with these arguments, whether it held a message or not."""
    return Framing(*planned(source, options))
