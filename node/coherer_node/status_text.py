"""A node's status, for a person to read."""

from coherer_queues.reports import Status


def describe(status: Status) -> str:
    totals, gauges = status.totals, status.gauges
    reasons = ", ".join(f"{reason} {count:,}" for reason, count in totals.dropped.items())
    classes = ", ".join(
        f"{name} {sum(by.values()):,}" for name, by in totals.dropped_by_class.items()
    )
    pressure = ", under pressure" if gauges.pressure else ""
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
        ("messages", totals.messages, f"and about {totals.estimated_messages_lost:,.0f} lost"),
        ("blind", round(totals.blind_seconds, 2), "seconds"),
        (
            "queue",
            gauges.depth_frames,
            f"of {gauges.capacity_frames:,} frames, policy {gauges.policy}{pressure}",
        ),
        ("spill", gauges.spill_frames, f"frames, {gauges.spill_bytes / 1e6:,.1f} MB"),
        (
            "outbox",
            status.outbox.nbytes,
            f"bytes, {sum(status.outbox.lost.values()):,} items given up",
        ),
    ]
    if radio := status.health.radio:
        levels = f"dBFS of noise, {radio.clipped_share:.1%} clipped"
        remark = radio.trouble or "; ".join(filter(None, (levels, radio.advice)))
        rows.append(("radio", 0 if radio.trouble else radio.noise_dbfs, remark))
    rows += [
        ("feed", feed.consumers, f"connected: {feed.name}, {feed.lost_messages:,} messages missed")
        for feed in status.feeds
    ]
    return "\n".join(f"{name:<11}{count:>12,}  {remark}".rstrip() for name, count, remark in rows)
