"""Turn a load test's results into recommended settings, and into sentences that explain them."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
import tomlkit

from coherer_bench.loadtest.results import Capacity, PolicyRun, Report
from coherer_node.config.plan import Plan
from coherer_queues.queue.rules import QueueRules, SpillRules

# The queue should hold this many times the greatest depth read, as it peaks between readings.
QUEUE_MARGIN = 3
MIN_QUEUE_S = 0.25  # The queue should also hold this long's frames, to bridge a short stall.
MIN_HEADROOM = 2.0  # A node should be able to take this many times its usual traffic.
# Another policy must keep this much more of the messages to be recommended over the default.
DEFAULT_POLICY_BONUS = 0.02
SPILL_S = 60  # The spill is sized for this long at the peak load.
MIN_SPILL_BYTES = 10**8
SPILL_RATE_READINGS = 5  # The spill's growth is measured over this many readings, about a second.


def _round_up(value: float) -> int:
    """Round up to two significant digits."""
    unit = 10 ** max(int(math.log10(max(value, 1))) - 1, 0)
    return math.ceil(value / unit) * unit


def recommended_queue_frames(capacity: Capacity, frames_per_s: float) -> int:
    """Return a queue size for the highest lossless load. `frames_per_s` is at a load of 1."""
    needed = max(
        QUEUE_MARGIN * capacity.queue_peak_frames, MIN_QUEUE_S * capacity.load * frames_per_s
    )
    return max(_round_up(needed), QueueRules().max_frames)


def _spill_bytes_per_s(run: PolicyRun) -> float:
    """Return the fastest rate at which the node's state folder grew."""
    spans = zip(run.moments, run.moments[SPILL_RATE_READINGS:], strict=False)
    return max([0.0, *((b.disk_bytes - a.disk_bytes) / (b.at_s - a.at_s) for a, b in spans)])


def best_live_policy(report: Report) -> PolicyRun | None:
    """Return the run that kept the most messages on time at the peak.

    `spill` is left out, since its messages on time are the same as those of `snr`.
    """
    return max(
        (run for run in report.runs if run.policy != "spill"),
        key=lambda run: run.kept[-1].live_share + DEFAULT_POLICY_BONUS * (run.policy == "snr"),
        default=None,
    )


def _real_time_advice(report: Report) -> Iterator[str]:
    last = report.checks[-1]
    if not last.held:
        tried = " or ".join(check.effort for check in report.checks)
        yield (
            f"The node fell behind at real time with the effort {tried}. It will always lose "
            "messages, and a policy only chooses which. "
            "Try a faster machine or a lower sample rate."
        )
    elif last.effort != report.effort:
        yield f"Choose the effort {last.effort}, which lost nothing at real time."
    else:
        yield "The settings below lost nothing at real time."
        if report.capacity.load < MIN_HEADROOM:
            lighter = "a lower effort" if report.effort != "fast" else "a lower sample rate"
            yield f"That leaves little room for a busier hour. Try {lighter}, or a faster machine."


def _spill_advice(report: Report, run: PolicyRun) -> tuple[str, int | None]:
    """Return advice on the policy `spill`, and a size in bytes if the spill would ever drain."""
    lossless, peak = report.capacity.load, run.kept[-1]
    if lossless <= 1 or report.shape == "steady":
        return (
            f"Do not choose spill for a load that stays over {lossless:g} times real time: the "
            "spill would never drain, and would fill the disk."
        ), None
    bytes_per_s = _spill_bytes_per_s(run)
    drain_s = SPILL_S * max(peak.load - lossless, 0) / (lossless - 1)
    return (
        f"If overloads are temporary and late messages are useful, choose spill: it kept "
        f"{peak.share:.0%} of the messages, and wrote up to {bytes_per_s / 1e6:.2g} MB a second. "
        f"The backlog from {SPILL_S} s at the peak would take about {drain_s:,.0f} s of ordinary "
        "traffic to drain."
    ), max(_round_up(bytes_per_s * SPILL_S), MIN_SPILL_BYTES)


def _input_tables(plan: Plan) -> dict[str, Any]:
    """Return the TOML tables for the input, and for the protocol's settings that were changed."""
    name, tables = plan.protocol.name, dict[str, Any]()
    tables["input"] = {"protocol": name, "rate_hz": plan.signal.rate_hz}
    if plan.protocol.settings:
        tested = msgspec.to_builtins(getattr(plan.settings, name))
        defaults = msgspec.to_builtins(plan.protocol.settings())
        if changed := {key: value for key, value in tested.items() if value != defaults[key]}:
            tables[name] = changed
    return tables


def advise(report: Report, plan: Plan) -> tuple[list[str], str]:
    """Return the advice as sentences, and the recommended settings as the text of a TOML file."""
    sentences = list(_real_time_advice(report))
    best, tables = best_live_policy(report), _input_tables(plan)
    if best:
        sentences.append(
            f"For live feeds, choose {best.policy}: at {best.kept[-1].load:g} times real time "
            f"it kept {best.kept[-1].live_share:.0%} of the messages on time."
        )
    watch = plan.settings.decoder.watch
    tables["decoder"] = {"effort": report.checks[-1].effort} | ({"watch": watch} if watch else {})
    tables["queue"] = {"policy": best.policy if best else "snr", "max_frames": report.max_frames}
    text = tomlkit.dumps(tables)
    for run in report.runs:
        if run.policy == "spill" and run.kept[-1].late:
            sentence, spill_bytes = _spill_advice(report, run)
            sentences.append(sentence)
            if spill_bytes:
                per_day = max(spill_bytes, SpillRules().max_bytes_per_day)
                text += f'\n# With policy = "spill": room for {SPILL_S} s at the peak load.\n'
                text += tomlkit.dumps(
                    {"spill": {"max_bytes": spill_bytes, "max_bytes_per_day": per_day}}
                )
    if any(run.moments and run.moments[-1].blind_s for run in report.runs):
        sentences.append(
            "At the highest loads the DSP stage missed samples. No policy can help that."
        )
    return sentences, text


def headline(report: Report) -> str:
    """State the machine's capacity, and the part of the node that limits it."""
    capacity = report.capacity
    if not capacity.load:
        return (
            f"The {capacity.set_by} fell behind even at {capacity.failing_load:g} times real time."
        )
    if capacity.load < 1 and capacity.failing_load:
        return (
            f"This machine cannot keep up at the effort {report.effort}: the {capacity.set_by} "
            f"falls behind above {capacity.load:g} times real time."
        )
    limit = f"At {capacity.failing_load:g} times, the {capacity.set_by} falls behind."
    return (
        f"This machine takes {capacity.load:g} times the recording's traffic with no loss: "
        f"{capacity.load * report.messages_per_s:,.0f} messages a second. "
        + (limit if capacity.failing_load else "No higher load was tried.")
    )
