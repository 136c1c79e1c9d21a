"""Fill in the fields of a checkpoint that an earlier release wrote, or that is still blank."""

from typing import Any

from coherer_core.buckets import BUCKET_NS, floor
from coherer_core.records.kinds import SUMS, GapRecord, Report
from coherer_node.state.store import Checkpoint, Moment, Store


def _upgrade_version_1(last: Checkpoint, store: Store) -> None:
    """Make the open records of a version 1 ledger, which kept only two sets of totals."""
    status, mission = last.status, last.status.setup.mission
    unreported = status.totals.since(last.v1_reported)
    amounts: dict[str, Any] = {name: getattr(unreported, name, 0.0) for name in SUMS}
    amounts["dropped"] = sum(unreported.dropped.values())
    last.open_records += [
        GapRecord.of(gap, mission) for gap in store.gaps_from(last.v1_first_open_gap)
    ]
    from_ns = floor(status.at_ns)
    bucket: dict[str, Any] = {"from_ns": from_ns, "to_ns": from_ns + BUCKET_NS, "mission": mission}
    if any(amounts.values()):
        last.open_records.append(Report(**bucket, **amounts))
    in_memory = status.totals.pending - status.gauges.spill_frames
    last.in_memory = [Report(**bucket, unknown=in_memory)] if in_memory > 0 else []
    last.running_ns, last.missions = status.at_ns, {0: mission}


def latest_checkpoint(store: Store) -> Checkpoint:
    """Return the store's latest checkpoint, with every field that a starting decoder needs."""
    last = store.checkpoint()
    if last.in_memory is None:
        _upgrade_version_1(last, store)
    last.covered_ns = last.covered_ns or last.status.at_ns
    if last.accounted_to is None:
        behind_ns = last.status.at_ns - last.covered_ns
        behind_ns *= 0 <= behind_ns < BUCKET_NS
        last.accounted_to = Moment(last.status.at_ns - behind_ns, last.uptime_ns - behind_ns)
    return last
