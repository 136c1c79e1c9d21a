"""Both stages on the caller's thread, with no queue between them."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from coherer_core.frames.batch import Batch
from coherer_core.kernels import Array
from coherer_dsp.blocks import Readable
from coherer_node.config.plan import Plan
from coherer_node.pipeline.offline import frames_of
from coherer_node.pipeline.warm_up import warm_both_stages


class Tried(NamedTuple):
    batch: Batch  # whose arrays the next may reuse
    messages: Array
    cpu_s: float  # that the decoder took


def decode_directly(
    plan: Plan, stream: Readable, unsent: dict[int, Array] | None = None, with_fields: bool = False
) -> Iterator[Tried]:
    """It gives the messages that `Pipeline` gives."""
    warm_both_stages(plan, with_fields)
    decoder = plan.part("decoder")(plan.frame_signal, plan.settings.decoder.effort, None, 1)
    for framed in frames_of(plan, stream, plan.recording.segments, unsent):
        if len(framed.batch):
            began_s = time.thread_time()
            messages = decoder.decode(framed.batch).messages
            yield Tried(framed.batch, messages, time.thread_time() - began_s)
