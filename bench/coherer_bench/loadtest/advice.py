"""The settings that a load test recommends, with its reasons."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
import tomlkit

from coherer_bench.loadtest.results import Capacity, PolicyRun, Report
from coherer_node.config.plan import Plan
from coherer_queues.queue.rules import QueueRules, SpillRules

QUEUE_MARGIN = 3  # times the deepest that the queue was seen, since it peaks between looks
HEADROOM = 2.0  # a node should take this many times its usual traffic
TIE = 0.02  # of messages, within which the default policy is as good as any
QUEUE_S = 0.25  # of frames, which carries a node over a hiccup
SPILL_S = 60  # of the peak load, that a spill is sized for


def _round_up(value: float) -> int:
    unit = 10 ** max(int(math.log10(max(value, 1))) - 1, 0)
    return math.ceil(value / unit) * unit


def queue_frames(capacity: Capacity, frames_per_s: float) -> int:
    needed = max(QUEUE_MARGIN * capacity.queue_peak_frames, QUEUE_S * capacity.load * frames_per_s)
    return max(_round_up(needed), QueueRules().max_frames)


def _spill_bytes_per_s(run: PolicyRun) -> float:
    """At its steepest, over a second or so."""
    spans = zip(run.moments, run.moments[5:], strict=False)
    return max([0.0, *((b.disk_bytes - a.disk_bytes) / (b.at_s - a.at_s) for a, b in spans)])


def live_policy(report: Report) -> PolicyRun | None:
    """The spill is no choice for live feeds: on time, it keeps what snr does."""
    runs = (run for run in report.runs if run.policy != "spill")
    return max(runs, key=lambda r: r.kept[-1].live_share + TIE * (r.policy == "snr"), default=None)


def _on_real_time(report: Report) -> Iterator[str]:
    last = report.checks[-1]
    if not last.held:
        tried = " or ".join(check.effort for check in report.checks)
        yield (
            f"Run at real time with effort {tried}, the node fell behind. It will always "
            "lose messages, and a policy only chooses which. Try a faster machine or a lower rate."
        )
    elif last.effort != report.effort:
        yield f"Choose the effort {last.effort}: run at real time, it lost nothing."
    else:
        yield "Run at real time, the settings below lost nothing."
        if report.capacity.load < HEADROOM:
            lighter = "a lower effort" if report.effort != "fast" else "a lower sample rate"
            yield f"That leaves little room for a busier hour. Try {lighter}, or a faster machine."


def _on_spill(report: Report, run: PolicyRun) -> tuple[str, int | None]:
    """A sentence, and the size of a spill if one would drain."""
    lossless, peak = report.capacity.load, run.kept[-1]
    if lossless <= 1 or report.shape == "steady":
        return (
            f"Do not choose spill for a load that stays over {lossless:g} times real time: it "
            "would never drain, and would fill its disk."
        ), None
    rate = _spill_bytes_per_s(run)
    drain_s = SPILL_S * max(peak.load - lossless, 0) / (lossless - 1)
    return (
        f"If overloads pass and late messages are of use, choose spill: it kept {peak.share:.0%}, "
        f"and wrote up to {rate / 1e6:.2g} MB a second. {SPILL_S} s at the peak would take about "
        f"{drain_s:,.0f} s of ordinary traffic to drain."
    ), max(_round_up(rate * SPILL_S), 10**8)


def _as_tested(plan: Plan) -> dict[str, Any]:
    """The tables that say what was received."""
    name, tables = plan.protocol.name, dict[str, Any]()
    tables["input"] = {"protocol": name, "rate_hz": plan.signal.rate_hz}
    if plan.protocol.settings:
        own, usual = map(
            msgspec.to_builtins, (getattr(plan.settings, name), plan.protocol.settings())
        )
        if changed := {key: value for key, value in own.items() if value != usual[key]}:
            tables[name] = changed
    return tables


def advise(report: Report, plan: Plan) -> tuple[list[str], str]:
    """Sentences, and the text of a settings file."""
    said, best, tables = list(_on_real_time(report)), live_policy(report), _as_tested(plan)
    if best:
        said.append(
            f"For live feeds, choose {best.policy}: at {best.kept[-1].load:g} times real time "
            f"it kept {best.kept[-1].live_share:.0%} of the messages on time."
        )
    watch = plan.settings.decoder.watch
    tables["decoder"] = {"effort": report.checks[-1].effort} | ({"watch": watch} if watch else {})
    tables["queue"] = {"policy": best.policy if best else "snr", "max_frames": report.max_frames}
    text = tomlkit.dumps(tables)
    for run in report.runs:
        if run.policy == "spill" and run.kept[-1].late:
            sentence, size = _on_spill(report, run)
            said.append(sentence)
            if size:
                per_day = max(size, SpillRules().max_bytes_per_day)
                text += f'\n# With policy = "spill": room for {SPILL_S} s at that load.\n'
                text += tomlkit.dumps({"spill": {"max_bytes": size, "max_bytes_per_day": per_day}})
    if any(run.moments and run.moments[-1].blind_s for run in report.runs):
        said.append("At the highest loads the DSP stage missed samples, which no policy can save.")
    return said, text


def headline(report: Report) -> str:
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
    limit = f"At {capacity.failing_load:g}, the {capacity.set_by} falls behind."
    return (
        f"This machine takes {capacity.load:g} times the recording's traffic with no loss: "
        f"{capacity.load * report.messages_per_s:,.0f} messages a second. "
        + (limit if capacity.failing_load else "No higher load was tried.")
    )
