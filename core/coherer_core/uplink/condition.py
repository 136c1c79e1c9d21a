"""Diagnose a node's condition, in the words that central and the node's own page show."""

from enum import StrEnum

from coherer_core.uplink.status import Health, Status

UPLOAD_EVERY_S = 5  # unless central asks for longer
UNREACHABLE_S = 30  # six uploads missed
# A lower value of each threshold below shows trouble sooner, and mistakes more hiccups for trouble.
NO_SAMPLES_S = 5
SPILL_GROWING_S = 5
QUIET_S = 15  # with no message
CLIPPED_SHARE = 0.2  # of samples, above which clipping is blamed when there are no messages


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
    STARTING = "starting"
    QUIET = "quiet sky"
    HEALTHY = "healthy"


def deafness(status: Status) -> str:
    """Return a sentence that says why the node cannot receive, or "" if it can."""
    health, radio = status.health, status.health.radio
    if status.stopped:
        return status.ended_by and f"The node stopped by itself, because {status.ended_by}."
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


def describe_loss(health: Health) -> str:
    """Return a sentence that says how much the node is losing, and for how long it has been."""
    amount = f"about {health.loss_share:.0%} of its messages" if health.loss_share else "samples"
    return f"The node has been losing {amount} for {duration(round(health.losing_s))}."


def unreachable_after_s(upload_every_s: float) -> float:
    """Return the time with no upload after which a node is unreachable. It may miss two."""
    return max(UNREACHABLE_S, 3 * upload_every_s)


def diagnose(
    status: Status | None, unseen_s: float, upload_every_s: float = UPLOAD_EVERY_S
) -> tuple[Condition, str]:
    """Return a node's condition and its cause, from a status that is `unseen_s` seconds old."""
    if status is None:
        return Condition.UNREACHABLE, "The node has never reported."
    health = status.health
    if status.stopped and not status.ended_by:
        ending = "The replay ended" if status.setup.replay else "The node was stopped"
        return Condition.UNREACHABLE, f"{ending} {duration(round(unseen_s))} ago."
    if unseen_s > unreachable_after_s(upload_every_s) and not status.stopped:
        unseen = duration(unseen_s)
        return Condition.UNREACHABLE, f"No report for {unseen}. The node may still be recording."
    if why := deafness(status):
        return Condition.DEAF, why
    if health.losing_s:
        return Condition.LOSING, describe_loss(health)
    if health.spill_growing_s > SPILL_GROWING_S:
        lasted, frames = duration(round(health.spill_growing_s)), status.gauges.spill_frames
        return Condition.SPILLING, f"The spill has grown for {lasted}, to {frames:,} frames."
    if health.starting:
        return Condition.STARTING, "The DSP stage is loading or compiling its kernels."
    if health.no_messages_s > QUIET_S:
        lasted = duration(health.no_messages_s)
        return Condition.QUIET, f"The radio gives noise, but no message for {lasted}."
    warn_share = status.setup.warn_share
    losses = f"At most {100 * warn_share:g}%" if warn_share else "None"
    return Condition.HEALTHY, f"Receiving messages. {losses} are lost."
