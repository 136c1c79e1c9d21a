"""A node's condition and its cause, in the words of central and of the node's own page."""

from enum import StrEnum

from coherer_core.uplink.status import Status

UNREACHABLE_S = 30  # six reports missed
NO_SAMPLES_S = 5
SPILL_GROWING_S = 5
QUIET_S = 15
CLIPPED_SHARE = 0.2


def duration(seconds: float) -> str:
    for unit, size in (("years", 31_557_600), ("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            places = int(seconds < 100 * size)
            return f"{f'{seconds / size:,.{places}f}'.removesuffix('.0')} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 or seconds == int(seconds) else f"{seconds:.1f} s"


class Condition(StrEnum):
    """Worst first."""

    UNREACHABLE = "unreachable"
    DEAF = "deaf"
    LOSING = "losing messages"
    SPILLING = "falling behind"
    ALERTED = "alerting"
    STARTING = "starting"
    QUIET = "quiet sky"
    HEALTHY = "healthy"


def deafness(status: Status) -> str:
    """Why the node can hear nothing, if it cannot."""
    health, radio = status.health, status.health.radio
    if status.stopped:
        return status.ended_by and f"It stopped by itself, because {status.ended_by}."
    if radio and radio.trouble:
        return f"Its radio gives no samples: {radio.trouble}."
    if health.no_samples_s > NO_SAMPLES_S:
        return f"Its radio has given no samples for {duration(health.no_samples_s)}."
    if radio and health.no_messages_s > NO_SAMPLES_S:
        if radio.dead:
            return f"Its samples hold almost no noise ({radio.noise_dbfs:.0f} dBFS)."
        if radio.clipped_share > CLIPPED_SHARE:
            return f"{radio.clipped_share:.0%} of its samples are clipped."
    return ""


def diagnose(status: Status | None, unseen_s: float) -> tuple[Condition, str]:
    if status is None:
        return Condition.UNREACHABLE, "It has never reported."
    health = status.health
    if status.stopped and not status.ended_by:
        ending = "Its replay ended" if status.setup.replay else "It was stopped"
        return Condition.UNREACHABLE, f"{ending} {duration(round(unseen_s))} ago."
    if unseen_s > UNREACHABLE_S and not status.stopped:
        unseen = duration(unseen_s)
        return Condition.UNREACHABLE, f"Nothing from it for {unseen}; it may still be recording."
    if why := deafness(status):
        return Condition.DEAF, why
    if health.losing_s:
        share = f"about {health.loss_share:.0%} of its messages" if health.loss_share else "samples"
        lasted = duration(round(health.losing_s))
        return Condition.LOSING, f"It has been losing {share} for {lasted}."
    if health.spill_growing_s > SPILL_GROWING_S:
        lasted, frames = duration(round(health.spill_growing_s)), status.gauges.spill_frames
        return Condition.SPILLING, f"Its spill has grown for {lasted}, to {frames:,} frames."
    if health.starting:
        return Condition.STARTING, "Its DSP stage is loading or compiling its kernels."
    if health.no_messages_s > QUIET_S:
        lasted = duration(health.no_messages_s)
        return Condition.QUIET, f"Its radio gives noise, but no message for {lasted}."
    return Condition.HEALTHY, "It hears messages, and loses none to speak of."
