"""Diagnose a node's condition, in the words that central and the node's own page show."""

from enum import StrEnum

from coherer_core.uplink.status import Cause, Health, Loss, Source, Status

UPLOAD_EVERY_S = 5  # unless central asks for longer
UNREACHABLE_S = 30  # six uploads missed
# A lower value of each threshold below shows trouble sooner, and mistakes more hiccups for trouble.
NO_SAMPLES_S = 5
SPILL_GROWING_S = 5
QUIET_S = 15  # with no message
CLIPPED_SHARE = 0.2  # of samples, above which clipping is blamed when there are no messages
RECENT_LOSS_S = 300  # A loss that has ended is mentioned with the condition for this long.

# Why no frames arrive. "{silent}" stands for the time since the last batch.
SOURCE_FAULTS: dict[str, str] = {
    Source.ENDED: "The input has ended.",
    Source.DIED: "The DSP stage has died or hung, and is being restarted. The log says why.",
    Source.FAILED: "The DSP stage kept failing, and is not being restarted. The log says why.",
    Source.STALLED: "The DSP stage has stalled, and has sent nothing for {silent}.",
    Source.AWAITED: "No DSP stage has connected from another machine in {silent}.",
    Source.LEFT: (
        "The DSP stage on the other machine left {silent} ago, "
        "because its input ended or it was stopped."
    ),
    Source.CUT_OFF: (
        "The DSP stage on the other machine has sent nothing for {silent}. "
        "Check that machine and the network."
    ),
}


def duration(seconds: float) -> str:
    """Format a duration in the largest unit of which it has at least two, such as "2.5 h"."""
    for unit, size in (("years", 31_557_600), ("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            places = int(seconds < 100 * size)
            return f"{f'{seconds / size:,.{places}f}'.removesuffix('.0')} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 or seconds == int(seconds) else f"{seconds:.1f} s"


class Condition(StrEnum):
    """The conditions that a node can be in, from the worst to the best."""

    UNREACHABLE = "unreachable"
    DEAF = "deaf"
    LOSING = "losing messages"
    SPILLING = "falling behind"
    ALERTED = "alerting"
    FINISHING = "finishing"
    STARTING = "starting"
    QUIET = "quiet sky"
    HEALTHY = "healthy"


def describe_ending(status: Status, subject: str = "The node") -> str:
    """Return a clause that says how a node that has stopped came to stop."""
    if status.ended_by:
        return f"{subject} stopped by itself, because {status.ended_by}"
    played_out = status.setup.replay and status.health.source != Source.STOPPING
    return "The replay ended" if played_out else f"{subject} was stopped"


def _is_finishing(status: Status) -> bool:
    """Return whether the frames have ended as planned, by a stop or with the end of a replay."""
    source = status.health.source
    return source == Source.STOPPING or (source == Source.ENDED and status.setup.replay)


def deafness(status: Status) -> str:
    """Return a sentence that says why the node cannot receive, or "" if it can."""
    health, radio = status.health, status.health.radio
    if status.stopped:
        return status.ended_by and f"{describe_ending(status)}."
    if _is_finishing(status):
        return ""
    if fault := SOURCE_FAULTS.get(health.source):
        return fault.format(silent=duration(round(health.no_samples_s)))
    if radio and radio.trouble:
        return f"The radio gives no samples: {radio.trouble}."
    if health.no_samples_s > NO_SAMPLES_S:
        return f"The radio has given no samples for {duration(health.no_samples_s)}."
    if radio and health.no_messages_s > NO_SAMPLES_S:
        if radio.dead:
            return f"The radio's samples hold almost no noise ({radio.noise_dbfs:.0f} dBFS)."
        if radio.clipped_share > CLIPPED_SHARE:
            return f"{radio.clipped_share:.0%} of the radio's samples are clipped."
    return ""


def _cause_sentence(cause: Cause | None, verb: str = "is") -> str:
    return f" The cause {verb} {cause.text}." if cause else ""


def describe_loss(health: Health) -> str:
    """Return sentences that say how much the node is losing, for how long it has been, and why."""
    amount = f"about {health.loss_share:.0%} of its messages" if health.loss_share else "samples"
    loss, lasted = health.loss or Loss(), duration(max(round(health.losing_s), 1))
    bursts = f", in bursts, the latest {duration(round(loss.ago_s))} ago" * loss.in_bursts
    return f"The node has been losing {amount} for {lasted}{bursts}.{_cause_sentence(loss.cause)}"


def describe_past_loss(loss: Loss, unseen_s: float = 0.0) -> str:
    """Return sentences that say what a loss that is over cost, when it ended, and why it began."""
    count = round(loss.messages)
    amount = f"about {count:,} message{'s' * (count > 1)} in" if count else "samples for"
    lasted, ago = duration(max(round(loss.lasted_s), 1)), duration(round(loss.ago_s + unseen_s))
    cause = _cause_sentence(loss.cause, "was")
    return f"The node lost {amount} {lasted}, until {ago} ago.{cause}"


def loss_advice(health: Health) -> str:
    """Return what the operator can do about the present loss or backlog, or else the last loss."""
    of_loss = health.loss and health.loss.cause
    cause = of_loss if health.losing_s else health.spill_cause or of_loss
    return cause.advice if cause else ""


def unreachable_after_s(upload_every_s: float) -> float:
    """Return the time with no upload after which a node is unreachable. It may miss two."""
    return max(UNREACHABLE_S, 3 * upload_every_s)


def diagnose(
    status: Status | None, unseen_s: float, upload_every_s: float = UPLOAD_EVERY_S
) -> tuple[Condition, str]:
    """Return a node's condition and its cause, from a status that is `unseen_s` seconds old."""
    if status is None:
        return Condition.UNREACHABLE, "The node has never reported."
    if status.stopped and not status.ended_by:
        return Condition.UNREACHABLE, f"{describe_ending(status)} {duration(round(unseen_s))} ago."
    if unseen_s > unreachable_after_s(upload_every_s) and not status.stopped:
        unseen = duration(unseen_s)
        return Condition.UNREACHABLE, f"No report for {unseen}. The node may still be recording."
    if why := deafness(status):
        return Condition.DEAF, why
    if status.health.losing_s:
        return Condition.LOSING, describe_loss(status.health)
    (condition, cause), loss = _diagnose_without_loss(status), status.health.loss
    if loss and loss.ago_s + unseen_s < RECENT_LOSS_S:
        cause += f" {describe_past_loss(loss, unseen_s)}"
    return condition, cause


def _diagnose_without_loss(status: Status) -> tuple[Condition, str]:
    """Return the condition of a node that can receive and is losing nothing, with its cause."""
    health = status.health
    if _is_finishing(status):
        ending = "The replay has ended" if health.source == Source.ENDED else "The node is stopping"
        return Condition.FINISHING, f"{ending}, with {status.totals.pending:,} frames left to try."
    if health.spill_growing_s > SPILL_GROWING_S:
        lasted, frames = duration(round(health.spill_growing_s)), status.gauges.spill_frames
        grown = f"The spill has grown for {lasted}, to {frames:,} frames."
        return Condition.SPILLING, grown + _cause_sentence(health.spill_cause)
    if health.starting:
        return Condition.STARTING, "The DSP stage is loading or compiling its kernels."
    if health.no_messages_s > QUIET_S:
        lasted = duration(health.no_messages_s)
        return Condition.QUIET, f"The radio gives noise, but no message for {lasted}."
    if health.unheard:
        return Condition.STARTING, "No message has been received yet."
    warn_share = status.setup.warn_share
    losses = f"At most {100 * warn_share:g}%" if warn_share else "None"
    return Condition.HEALTHY, f"Receiving messages. {losses} are lost."
