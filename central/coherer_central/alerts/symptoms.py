"""Find the troubles that a node's status shows and its history cannot. This does no I/O."""

from typing import NamedTuple

from coherer_central.fleet.node_state import Node
from coherer_central.formatting import clock_error, duration
from coherer_central.storage import tiers
from coherer_core.buckets import SECOND_NS
from coherer_core.uplink.condition import UNREACHABLE_S, deafness, describe_loss

CATCHING_UP_S = 10  # the least time that a node gets to send its backlog after it reconnects
# The time that nodes get after central's own absence; it exceeds their longest backoff.
RETURN_S = 45


class Symptom(NamedTuple):
    """A trouble that is present: when it began, and a sentence that describes it."""

    since_ns: int
    text: str


def _ns(seconds: float) -> int:
    """Convert seconds to nanoseconds, limited so that the result fits a 64-bit column."""
    return int(min(seconds, 1e9) * SECOND_NS)


def has_history(node: Node) -> bool:
    """Return whether a node's records reach the finest tier, which a very wrong clock prevents."""
    error_s = abs(node.clock_error_s or 0)
    return node.decoder.newest_ns is not None and error_s < tiers.KEPT_S[5] - tiers.HOUR_S


def silence(node: Node, sustained_s: float, awake_ns: int, now_ns: int) -> Symptom | None:
    """Return a symptom if a node has not uploaded for too long.

    Central itself was away until `awake_ns`, and that time is not held against the node.
    """
    if node.status and node.status.stopped:
        return None
    since_ns, patience_ns = (
        node.decoder.seen_ns or node.added_ns,
        _ns(max(sustained_s, UNREACHABLE_S)),
    )
    due_ns = since_ns + patience_ns
    if since_ns < awake_ns and "silence" not in node.alerts:
        due_ns = awake_ns + max(patience_ns, _ns(RETURN_S))
    return Symptom(since_ns, node.reason) if now_ns > due_ns else None


def from_status(node: Node, sustained_s: float, now_ns: int) -> dict[str, Symptom]:
    """Return the symptoms that a node's last upload shows, by kind of alert."""
    status, decoder, found = node.status, node.decoder, {}
    if status is None:
        return {}
    health, outbox, seen_ns = status.health, status.outbox, decoder.seen_ns

    def symptom(kind: str, lasted_s: float, text: str) -> None:
        if lasted_s >= sustained_s:
            found[kind] = Symptom(seen_ns - _ns(lasted_s), text)

    if why := deafness(status):
        if status.stopped:
            found["deafness"] = Symptom(seen_ns, why)
        elif not (has_history(node) and health.radio and health.radio.trouble):
            symptom("deafness", health.no_messages_s, why)
    if not (has_history(node) or status.stopped):
        symptom("loss", health.losing_s, describe_loss(health))
        grown = duration(health.spill_growing_s)
        symptom("spill", health.spill_growing_s, f"The spill has been growing for {grown}.")
    in_contact_s = (min(now_ns, seen_ns + _ns(CATCHING_UP_S)) - decoder.contact_ns) / SECOND_NS
    catching_up = in_contact_s < max(sustained_s, CATCHING_UP_S) and "outbox" not in node.alerts
    if outbox.oldest_s > UNREACHABLE_S and not catching_up:
        behind = f"{duration(outbox.oldest_s)} and {outbox.nbytes / 1e6:,.1f} MB behind"
        symptom("outbox", outbox.oldest_s, f"The outbox is {behind}.")
    if decoder.skewed_ns:
        lasted_s = (seen_ns - decoder.skewed_ns) / SECOND_NS
        wrong = f"The node's clock is {clock_error(decoder.clock_error_s)}"
        symptom("clock", lasted_s, f"{wrong}, so its records are filed under the wrong time.")
    if node.trouble:
        found["disk"] = Symptom(seen_ns, f"The node {node.trouble}.")
    return found
