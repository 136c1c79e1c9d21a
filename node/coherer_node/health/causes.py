"""Name the ways in which messages were lost, and find the cause from the node's measurements.

A way is a reason for dropping frames, a cause of blind time, or shed effort. A cause is the event
or the shortage that led to those ways. This module has no clock and does no I/O.
"""

from collections.abc import Mapping
from typing import NamedTuple

from coherer_core.records.gaps import to_sentence
from coherer_core.records.reasons import EFFORT, OVERRUN, Reason
from coherer_core.uplink.condition import duration
from coherer_core.uplink.remedies import REMEDIES
from coherer_core.uplink.status import Cause
from coherer_node.link.intake import BLIND_WAYS, DRIVER, RADIO

SURGE = 1.5  # Frames at this many times the usual rate are blamed. Less would blame chance.
# A decoder that can try this many times the mean rate of frames is not short of CPU.
AMPLE_SERVICE = 2.0

WAY_TEXTS: dict[str, str] = {
    OVERRUN: "{} of samples overrun",
    DRIVER: "{} of samples lost by the radio's driver",
    RADIO: "{} with no samples",
    Reason.THROTTLE: "{} throttled in the DSP stage",
    Reason.AGE: "{} dropped at the queue's age limit",
    Reason.TOO_LARGE: "{} too large for the queue",
    Reason.LINK: "{} dropped while the decoder was away",
    Reason.MEMORY: "{} dropped in the DSP stage for lack of memory",
    Reason.SHUTDOWN: "{} dropped at the stop",
    Reason.SPILL_EXPIRED: "{} expired in the spill",
    Reason.SPILL_DAMAGED: "{} damaged in the spill",
    EFFORT: "weak messages, since effort was shed",
}
# These ways have only one cause.
CAUSE_BY_WAY: dict[str, str] = {
    DRIVER: "samples that the radio's driver lost",
    RADIO: "a break in the input's samples",
    Reason.LINK: "a broken or slow link to the DSP stage",
    Reason.MEMORY: "the limit on the memory of the DSP stage's channels",
    Reason.TOO_LARGE: "a queue too small for a single frame",
    Reason.SHUTDOWN: "a stop with frames still waiting",
    Reason.SPILL_EXPIRED: "a decoder that did not reach the spill in time",
    Reason.SPILL_DAMAGED: "a damaged file in the spill",
}
STALL_ADVICE = "Look for a program that took the CPU or the memory, or a pause of the machine."
CRASH_ADVICE = "The node's log says why the stage died."
SPILL_ADVICE = "If the overload is brief, the policy spill keeps the frames for later."


class Signs(NamedTuple):
    """The node's measurements at the time of a loss. The events are those of the last seconds."""

    decoder_stall_s: float = 0.0
    dsp_stall_s: float = 0.0
    decoder_restarted: bool = False
    dsp_restarted: bool = False
    frames_per_s: float = 0.0  # from the DSP stage
    usual_frames_per_s: float = 0.0  # while nothing was lost, or 0 if that is not known
    service_frames_per_s: float = 0.0
    rate_capped: bool = False  # whether decoder.max_frames_per_s sets the service rate
    reached_max_cpu: float | None = None  # the CPU limit, if the node is using all of it
    capacity_frames: int = 0
    lowers_effort: bool = False  # whether the effort is already shed before frames are dropped
    spills: bool = False  # whether the policy is `spill`
    spill_refusal: str = ""  # why the spill takes no more frames


def describe_ways(amounts: Mapping[str, float], spill_refusal: str = "") -> str:
    """Return a list in words of the ways of a loss, given each way's frames or seconds."""
    parts = []
    for way in sorted(amounts, key=lambda way: (way == EFFORT, way in BLIND_WAYS, -amounts[way])):
        frames = f"{amounts[way]:,.0f} frame{'s' * (amounts[way] != 1)}"
        amount = duration(max(round(amounts[way], 1), 0.1)) if way in BLIND_WAYS else frames
        if way == Reason.SNR and spill_refusal:
            parts.append(f"{amount} refused by the spill, because {spill_refusal}")
        else:
            parts.append(WAY_TEXTS.get(way, "{} dropped by the policy " + way).format(amount))
    return to_sentence("; ".join(parts))


def _event(way: str, signs: Signs) -> tuple[str, Cause] | None:
    """Return the stall or the restart that explains a loss, if there has just been one."""
    if signs.decoder_stall_s:
        stalled = "both stages" if way == OVERRUN else "the decoder"
        text = f"a stall of {stalled} for {duration(round(signs.decoder_stall_s))}"
        return f"stall of {stalled}", Cause(text, STALL_ADVICE)
    if signs.dsp_restarted and way in (OVERRUN, RADIO, EFFORT):
        return "DSP restart", Cause("a restart of the DSP stage", CRASH_ADVICE)
    if signs.decoder_restarted:
        return "decoder restart", Cause("a restart of the decoder", CRASH_ADVICE)
    # A DSP stage that rests for the CPU limit is silent too.
    if signs.dsp_stall_s and way in (OVERRUN, EFFORT) and not signs.reached_max_cpu:
        text = f"a stall of the DSP stage for {duration(round(signs.dsp_stall_s))}"
        return "DSP stall", Cause(text, STALL_ADVICE)
    return None


def _rate(per_s: float) -> str:
    return f"{per_s:,.{int(per_s < 10)}f}"


def _shortage(way: str, signs: Signs) -> tuple[str, str, str]:
    """Return the kind, the text and the advice for the limit that an overload has reached."""
    arriving, served = _rate(signs.frames_per_s), _rate(signs.service_frames_per_s)
    queued = way not in (OVERRUN, EFFORT)
    ample = signs.service_frames_per_s > AMPLE_SERVICE * signs.frames_per_s
    if signs.rate_capped and queued and not ample:
        text = f"the limit of {served} frames a second, with {arriving} arriving"
        return "cap", text, "Raise or remove --max-frames-per-s."
    if cores := signs.reached_max_cpu:
        text = f"the CPU limit of {cores:g} {'of a core' if cores < 1 else 'cores'}"
        effort = " With --effort auto, shed effort is not counted as a loss." * (way == EFFORT)
        return "limit", text, f"Raise --max-cpu.{effort}"
    if way == OVERRUN:
        advice = "Lower the sample rate, or give the node more CPU."
        return "DSP CPU", "too little CPU for the DSP stage", advice
    if way == EFFORT:
        advice = "Give the node more CPU, or use --effort auto, which does as much as fits."
        return "effort CPU", "too little CPU for the chosen effort", advice
    if ample and way != Reason.AGE:
        text = f"bursts that overfill the queue of {signs.capacity_frames:,} frames"
        return "queue", text, "Raise --max-frames or queue.max_bytes."
    text, advice = "too little CPU for the decoder", "Give the node more CPU"
    if signs.frames_per_s > signs.service_frames_per_s:
        text += f", which can try {served} of the {arriving} frames that arrive each second"
    return "decoder CPU", text, advice + ("." if signs.lowers_effort else ", or lower the effort.")


def find_cause(way: str, signs: Signs) -> tuple[str, Cause]:
    """Return the kind of cause and the cause itself, for a loss whose main way is `way`."""
    if event := _event(way, signs):
        return event
    if way in CAUSE_BY_WAY:
        return way, Cause(CAUSE_BY_WAY[way], REMEDIES[way])
    kind, text, advice = _shortage(way, signs)
    if signs.frames_per_s > SURGE * signs.usual_frames_per_s > 0:
        times = signs.frames_per_s / signs.usual_frames_per_s
        text = f"a surge to {times:.1f} times the usual frames, and {text}"
        advice += " If the traffic has not grown, look for interference in the spectrum."
    if signs.spill_refusal:
        text += f". The spill takes no more, because {signs.spill_refusal}"
        advice += " Check the spill's limits and its disk."
    elif not signs.spills and way not in (OVERRUN, EFFORT):
        advice += f" {SPILL_ADVICE}"
    return kind, Cause(text, advice)
