"""Put a load test's results into words. Every figure is that of a trial which ran."""

from collections.abc import Iterator

from coherer_bench.loadtest.campaign import MARGIN
from coherer_bench.loadtest.results import Outcome, PolicyRun, Report

MIN_HEADROOM = 2.0  # A node should be able to take this many times its usual traffic.
SPILL_S = 60  # The spill is sized for this long at the peak load.
SPILL_RATE_READINGS = 5  # The spill's growth is measured over this many readings, about a second.


def percent(share: float) -> str:
    """Write a share, and never round a loss up to 100%."""
    return "100%" if share >= 1 else f"{min(share, 0.999):.1%}"


def _figures(outcome: Outcome) -> str:
    of_max = " that the effort max could give" * (outcome.effort == "auto")
    return (
        f"kept {percent(outcome.messages_on_time)} of the messages{of_max} and "
        f"{percent(outcome.tracks_kept)} of the tracks, and lost {outcome.targets_lost:,} of "
        f"{outcome.targets:,} target{'s' * (outcome.targets != 1)}"
    )


def _verdict(outcome: Outcome) -> str:
    if outcome.held:
        return f"kept up: it {_figures(outcome)}"
    if outcome.backlog:
        return (
            "fell behind, and its backlog did not clear. A longer run will lose more than this "
            f"one, in which it {_figures(outcome)}"
        )
    return f"fell behind: it {_figures(outcome)}"


def machine(report: Report) -> str:
    """Say which machine and traffic the results are for."""
    cores = f"{report.cores} core{'s' * (report.cores > 1)}"
    if report.slower == 1:
        text = f"The forecast is for this machine, with {cores}"
    else:
        each = "each " * (report.cores > 1)
        text = f"The forecast is for a machine with {cores}, {each}{report.slower:g} times slower "
        text += "than this machine's"
    if report.denser != 1:
        text += f", and for {report.denser:g} times the recording's traffic"
    return text + (". The node ran on a simulated clock." if report.simulated_clock else ".")


def _other_cores(report: Report) -> float:
    """Return the most cores that other programs took during a trial in which the node lost."""
    losing = [each.other_cores for each in report.sweep if each.load == 1 and not each.held]
    return max([report.capacity.other_cores, *losing])


def headline(report: Report) -> str:
    """State what the given effort did at real time, and the highest load with no loss."""
    capacity, given = report.capacity, report.checks[0]
    text = f"At real time and the effort {given.effort}, the node {_verdict(given)}. "
    if not capacity.load:
        return (
            f"{text}The {capacity.set_by} fell behind even at a load of {capacity.failing_load:g}."
        )
    text += f"The highest load with no loss is {capacity.load:g} times real time. "
    if not capacity.failing_load:
        return f"{text}No higher load was tried."
    return f"{text}At {capacity.failing_load:g} times, the {capacity.set_by} falls behind."


def _effort_advice(report: Report) -> Iterator[str]:
    advised, given, other_cores = report.forecast, report.checks[0], _other_cores(report)
    if other_cores:
        yield (
            f"Other programs used {other_cores:.1f} of this machine's cores during the test, so "
            "the node may do better than these figures. Stop those programs, "
            + "remove costs.json, " * report.simulated_clock
            + "and test again."
        )
    if not advised.held:
        yield (
            "No effort that was tried kept up at real time. With the settings below, which did "
            f"best, the node {_verdict(advised)}."
        )
    elif advised != given:
        yield (
            f"Choose the effort {advised.effort}, the policy {advised.policy} and a queue of "
            f"{advised.max_frames:,}. With the settings below, the node {_verdict(advised)}."
        )
    else:
        yield f"The settings below are those of the run at the effort {advised.effort}."
    if other_cores:
        return
    if not advised.held and report.limits:
        yield f"Raise {' and '.join(report.limits)}, or try a lower sample rate."
    elif not advised.held:
        yield "Try a lower sample rate or a faster machine."
    elif given.held and report.capacity.load < MIN_HEADROOM:
        yield "That leaves little room for a busier hour."


def _higher_effort_advice(report: Report) -> Iterator[str]:
    """Point to an effort that heard clearly more than the advised one, and dropped no frame."""
    advised = report.forecast
    rivals = [
        each for each in report.sweep
        if (each.load, each.policy, each.max_frames) == (1, advised.policy, advised.max_frames)
        and not (each.dropped_frames or each.blind_s or each.backlog)
    ]  # fmt: skip
    rival = max(rivals, key=lambda outcome: outcome.messages_per_s, default=advised)
    if not (advised.held and rival.messages_per_s > (1 + MARGIN) * advised.messages_per_s > 0):
        return
    gain = f"heard {rival.messages_per_s / advised.messages_per_s - 1:.0%} more messages"
    if rival.held:
        yield f"The effort {rival.effort} also kept up, and {gain}."
    else:
        yield (
            f"The effort {rival.effort} had to shed work, but {gain}. To use the spare CPU with "
            "no warnings of loss, test again with --effort auto."
        )


def _policy_advice(report: Report) -> Iterator[str]:
    advised, load = report.forecast, report.runs[0].kept[-1].load
    peers = [
        each for each in report.sweep
        if (each.load, each.effort, each.max_frames) == (load, advised.effort, advised.max_frames)
    ]  # fmt: skip
    if (own := next((each for each in peers if each.policy == advised.policy), None)) is None:
        return
    if load != 1:
        yield f"At {load:g} times real time, these settings {_figures(own)}."
    if len(report.runs) > 1 and not any(each.dropped_frames for each in peers):
        yield (
            "No policy had to drop a frame at that load, so the test does not tell them apart. "
            "To compare them, give a higher --peak, or --effort auto."
        )
    elif (rival := max(peers, key=lambda o: o.tracks_kept)).tracks_kept > own.tracks_kept + MARGIN:
        yield (
            f"If tracks matter more than messages, test again with --policy {rival.policy}: it "
            f"{_figures(rival)}."
        )


def _spill_advice(report: Report, run: PolicyRun) -> str:
    if not report.forecast.held or report.shape == "steady":
        return (
            "Do not choose spill for an overload that never ends: the spill would never drain, "
            "and would fill the disk."
        )
    spans = zip(run.moments, run.moments[SPILL_RATE_READINGS:], strict=False)
    bytes_per_s = max([0.0, *((b.disk_bytes - a.disk_bytes) / (b.at_s - a.at_s) for a, b in spans)])
    return (
        f"If overloads are brief and late messages are useful, test again with --policy spill: it "
        f"kept {percent(run.kept[-1].share)} of the messages, and drained in {run.recovery_s:g} s. "
        f"{SPILL_S} s at that load would take {bytes_per_s * SPILL_S / 1e6:,.0f} MB of disk."
    )


def notes(report: Report) -> list[str]:
    """Return the sentences that a file of the recommended settings starts with."""
    return [f"At real time, the node {_verdict(report.forecast)}.", *_policy_advice(report)][:2]


def advise(report: Report) -> list[str]:
    """Return the sentences that explain the recommended settings."""
    sentences = [*_effort_advice(report), *_higher_effort_advice(report), *_policy_advice(report)]
    others = [run.kept[-1].share for run in report.runs if run.policy != "spill"]
    for run in report.runs:
        if run.policy == "spill" and run.kept[-1].share > max(others, default=1) + MARGIN:
            sentences.append(_spill_advice(report, run))
    if any(run.ledger["blind_seconds"] for run in report.runs):
        sentences.append("At the peak the DSP stage missed samples. No policy can help that.")
    return sentences


HEADINGS = (
    "load", "effort", "policy", "queue", "messages/s", "on time", "kept", "tracks kept",
    "targets lost", "kept up",
)  # fmt: skip


def row(outcome: Outcome) -> tuple[str, ...]:
    """Return an outcome's cells under HEADINGS."""
    shares = outcome.messages_on_time, outcome.messages_kept, outcome.tracks_kept
    return (
        f"{outcome.load:g}", outcome.effort, outcome.policy, f"{outcome.max_frames:,}",
        f"{outcome.messages_per_s:,.{int(outcome.messages_per_s < 100)}f}", *map(percent, shares),
        f"{outcome.targets_lost:,} of {outcome.targets:,}", "yes" if outcome.held else "no",
    )  # fmt: skip


def table(report: Report) -> str:
    """Return the sweep as text."""
    rows = [HEADINGS, *map(row, report.sweep)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, each, widths)) for each in rows)
