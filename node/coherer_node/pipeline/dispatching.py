"""Set how much work the stages do, and account for a finished job. The time is passed in."""

from typing import NamedTuple

from coherer_core.efforts import EFFORTS, EffortChoice
from coherer_core.kernels import Array
from coherer_decoder.messages import Observation, dependent_message_counts, target_names
from coherer_node.pipeline.worker import JobResult
from coherer_node.system.cpu_limit import CpuLimit
from coherer_queues.link.credit import Receiver
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.jobs import JobKind

# The share of a CPU limit that decoding is assumed to get, when the service rate is measured. More
# lets the queue hold frames that it cannot serve before their age limit.
DECODING_SHARE_OF_LIMIT = 0.5


class JobOutput(NamedTuple):
    """The results of one job, after the ledger has counted them."""

    messages: Array
    late: bool  # the frames came from the spill
    observations: list[Observation]
    missions: Array  # for each message, its frame's mission number
    frames: Array  # the headers of all the frames that were tried


def set_work_limits(
    dispatcher: Dispatcher, receiver: Receiver, effort: EffortChoice, max_cpu: float | None
) -> None:
    """Set the effort and the CPU limit. Grants carry them, and the capacity, to the DSP stage."""
    dispatcher.set_effort(effort)
    receiver.effort = EFFORTS[dispatcher.governor.ceiling]
    receiver.capacity, receiver.max_cpu = dispatcher.rules.max_frames, max_cpu


def finish_job(
    dispatcher: Dispatcher, result: JobResult, now_ns: int, limit: CpuLimit | None = None
) -> JobOutput:
    """Count the result of the dispatcher's job, and set the decoder's rest before the next job."""
    job, messages = dispatcher.job, result.messages
    assert job
    frames, frame_indices = job.batch.frames, messages["frame"]
    busy_ns = now_ns - job.started_ns
    yield_ns = dispatcher.governor.rest_ns(result.cpu_s, busy_ns * 1e-9)
    limit_rest_ns, cost_ns = limit.charge(now_ns) if limit else (0, 0)
    dispatcher.service_rate.resting_until_ns = now_ns + max(yield_ns, limit_rest_ns)
    # A rest for the CPU limit also pays for the DSP stage's work, so the job's own cost is used.
    busy_ns = max(busy_ns + yield_ns, round(cost_ns / DECODING_SHARE_OF_LIMIT))
    dispatcher.learn_names(target_names(messages))
    hidden = dependent_message_counts(messages)
    dispatcher.finish_job(
        frame_indices, messages["target"], now_ns, result.comparison, hidden, busy_ns
    )
    late = job.kind is JobKind.LATE
    return JobOutput(messages, late, result.observations, frames["mission"][frame_indices], frames)
