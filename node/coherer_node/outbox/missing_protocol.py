"""Fill in the protocol of records that a version 1 outbox stored without one."""

from collections.abc import Collection

from coherer_core.records.kinds import AnyRecord, Event, Positions, Targets
from coherer_node.protocols.registry import PROTOCOLS


def _targets_of(record: Event | Positions | Targets) -> Collection[str]:
    if isinstance(record, Event):
        return [record.target]
    return record.tracks if isinstance(record, Positions) else record.tallies


def fill_in_protocol(record: AnyRecord) -> bool:
    """Set a missing protocol from the form of the record's targets, and return whether it was set.

    The node's present protocol is no guide, since a state folder may have been used for several.
    Version 1 had only protocols that number their targets, and no two of their forms are alike.
    """
    if not isinstance(record, Event | Positions | Targets) or record.protocol:
        return False
    for name, protocol in PROTOCOLS.items():
        if protocol.target_form and any(map(protocol.is_target, _targets_of(record))):
            record.protocol = name
            return True
    return False
