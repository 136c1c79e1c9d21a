"""Write a node's status as the text that `coherer status` prints."""

from collections.abc import Iterator

from coherer_core.records.totals import Totals
from coherer_core.uplink.condition import Condition, describe_past_loss, duration, loss_advice
from coherer_core.uplink.status import Feed, Status, Submissions, Uplink
from coherer_node.state.liveness import Liveness

CLOCK_NOTE_S = 2  # A smaller clock error may be only the network's delay, so it is not shown.
BEHIND_NOTE_S = 0.1  # An idle node's frames can wait nearly this long.


def _uplink_text(uplink: Uplink, reports: bool) -> str:
    working = "delivering" if reports else "was delivering"
    parts = [f"failing: {uplink.trouble}" if uplink.trouble else working]
    if uplink.set_aside:
        parts.append(f"{uplink.set_aside:,} records were refused, and set aside")
    if uplink.clock_error_s is not None and abs(uplink.clock_error_s) >= CLOCK_NOTE_S:
        direction = "ahead of" if uplink.clock_error_s > 0 else "behind"
        parts.append(
            f"the node's clock is {abs(uplink.clock_error_s):,.0f} s {direction} central's"
        )
    return "; ".join([*parts, *filter(None, [uplink.notice])])


def _submissions_text(counts: Submissions) -> str:
    parts = [f"{counts.sent:,} sent", f"{counts.waiting:,} waiting"]
    parts += [f"{count:,} withheld for {cause}" for cause, count in counts.withheld.items()] or [
        "0 withheld"
    ]
    parts.append(f"{counts.refused:,} refused" + f" ({counts.last_refusal})" * bool(counts.refused))
    if counts.given_up:
        parts.append(f"{counts.given_up:,} given up by a full or damaged outbox")
    failing = f"; failing: {counts.trouble}" * bool(counts.trouble)
    return f"{counts.server or 'off'}: {', '.join(parts)}{failing}"


def _feed_text(feed: Feed) -> str:
    if (received := feed.received) is None:
        return f"{feed.lost_messages:,} messages missed"
    return (
        f"{received.merged:,} messages merged, {received.duplicates:,} duplicates, "
        f"{received.rejected:,} rejected"
    )


def _condition_rows(status: Status, live: Liveness, age_s: float) -> Iterator[tuple[str, str]]:
    """Yield the rows that explain the state, and the latest loss."""
    health, reports = status.health, live.condition is not None
    yield ("condition", f"{live.condition}: {live.reason}") if reports else ("reason", live.reason)
    if loss := health.loss:
        past = describe_past_loss(loss, age_s)
        if live.condition not in (Condition.LOSING, Condition.DEAF) and past not in live.reason:
            yield "last loss", past
        yield "lost as", loss.ways
    if advice := loss_advice(health):
        yield "advice", advice


def _text_rows(status: Status, reports: bool) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each row for the settings and the uplinks."""
    setup = status.setup
    if setup.effort:
        yield "effort", setup.effort + ", automatic" * setup.auto_effort
        if setup.max_cpu:
            yield (
                "CPU limit",
                f"{setup.max_cpu:g} of a core" if setup.max_cpu < 1 else f"{setup.max_cpu:g} cores",
            )
        yield "watch list", " ".join(setup.watch) or "empty"
        yield "mission", setup.mission or "none"
    yield from ((uplink.name, _uplink_text(uplink, reports)) for uplink in status.uplinks)
    if status.submissions:
        yield "submit", _submissions_text(status.submissions)


def _loss_text(totals: Totals) -> str:
    """Return the estimate of lost messages with its interval, to follow the count of messages."""
    (low, high), forgone = totals.loss_interval, round(totals.estimated_messages_forgone)
    text = f"and about {totals.estimated_messages_lost:,.0f} lost"
    text += f" ({low:,} to {high:,})" * bool(high)
    return text + f"; the effort auto gave up about {forgone:,}" * bool(forgone)


def _behind(seconds: float) -> str:
    return f", {duration(round(seconds, 1))} behind" * (seconds >= BEHIND_NOTE_S)


def describe(status: Status, live: Liveness, age_s: float) -> str:
    """Return a table of the ledger, the queue, the radio, the feeds and the settings in use."""
    totals, gauges = status.totals, status.gauges
    reasons = ", ".join(f"{reason} {count:,}" for reason, count in totals.dropped.items())
    classes = ", ".join(
        f"{name} {sum(by_reason.values()):,}" for name, by_reason in totals.dropped_by_class.items()
    )
    pressure = ", under pressure" if gauges.pressure else ""
    retunes = f", {totals.retune_seconds:.2f} in changes of gain" if totals.retune_seconds else ""
    rows = [
        (
            "produced",
            totals.produced,
            "frames; the ledger " + ("balances" if totals.balances else "DOES NOT BALANCE"),
        ),
        ("  decoded", totals.decoded, ""),
        ("  rejected", totals.rejected, "tried, and held no message"),
        ("  dropped", sum(totals.dropped.values()), reasons and f"{reasons} ({classes})"),
        ("  unknown", totals.unknown, ""),
        ("  pending", totals.pending, ""),
        ("messages", totals.messages, _loss_text(totals)),
        ("blind", round(totals.blind_seconds, 2), f"seconds{retunes}"),
        (
            "queue",
            gauges.depth_frames,
            f"of {gauges.capacity_frames:,} frames, policy {gauges.policy}{pressure}"
            + _behind(status.health.behind_s),
        ),
        (
            "spill",
            gauges.spill_frames,
            f"frames, {gauges.spill_bytes / 1e6:,.1f} MB" + _behind(status.health.spill_behind_s),
        ),
        (
            "outbox",
            status.outbox.nbytes,
            f"bytes, {sum(status.outbox.lost.values()):,} items given up"
            + _behind(status.outbox.oldest_s * bool(status.uplinks)),
        ),
    ]
    if radio := status.health.radio:
        levels = f"dBFS of noise, {radio.clipped_share:.1%} clipped"
        remark = radio.trouble or "; ".join(filter(None, (levels, radio.advice)))
        rows.append(("radio", 0 if radio.trouble else radio.noise_dbfs, remark))
        if radio.gain_db is not None:
            change = f"; {radio.gain_change.text}" if radio.gain_change else ""
            rows.append(
                ("gain", radio.gain_db, f"dB, automatic{change}" if radio.auto_gain else "dB")
            )
    rows += [
        ("feed", feed.consumers, f"connected: {feed.name}, {_feed_text(feed)}")
        for feed in status.feeds
    ]
    lines = [f"{name:<11}{count:>12,}  {remark}".rstrip() for name, count, remark in rows]
    texts = *_condition_rows(status, live, age_s), *_text_rows(status, live.condition is not None)
    return "\n".join([*lines, *(f"{name:<11}{text}" for name, text in texts)])
