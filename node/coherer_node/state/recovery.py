"""Account for the records and the frames that the previous process left uncommitted."""

from typing import Any

from coherer_core.buckets import BUCKET_NS, floor
from coherer_core.records.kinds import SUMS, AnyRecord, GapRecord, Report
from coherer_node.state.store import Checkpoint, Store


def left_open(last: Checkpoint, store: Store) -> tuple[list[AnyRecord], list[Report]]:
    """The records that had not reached the outbox, and the frames that were in memory."""
    if last.in_memory is not None:
        return last.open_records, last.in_memory
    # Version 1 kept only totals, of which it had reported a part.
    status = last.status
    gain, mission = status.totals.since(last.reported), status.setup.mission
    amounts: dict[str, Any] = {name: getattr(gain, name, 0.0) for name in SUMS}
    amounts["dropped"] = sum(gain.dropped.values())
    records: list[AnyRecord] = [
        GapRecord.of(gap, mission) for gap in store.open_gaps(last.first_open_gap).values()
    ]
    from_ns = floor(status.at_ns)
    to_ns = from_ns + BUCKET_NS
    if any(amounts.values()):
        records.append(Report(from_ns=from_ns, to_ns=to_ns, mission=mission, **amounts))
    held = status.totals.pending - status.gauges.spill_frames
    in_memory = [Report(from_ns=from_ns, to_ns=to_ns, mission=mission, unknown=held)] * (held > 0)
    return [*last.open_records, *records], in_memory
