"""Find the troubles that a node's status shows and its history cannot. This does no I/O."""

from typing import NamedTuple

from coherer_central.fleet.node_state import Node
from coherer_central.fleet.overview import Brief
from coherer_central.formatting import clock, clock_error, duration
from coherer_central.storage import tiers
from coherer_core.buckets import SECOND_NS
from coherer_core.uplink.condition import UPLOAD_EVERY_S, Condition, deafness, unreachable_after_s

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


def silent_after_ns(heard_ns: int, upload_every_s: float, sustained_s: float, awake_ns: int) -> int:
    """Return the time after which a node that was last heard at `heard_ns` counts as silent.

    Central itself was away until `awake_ns`, and that time is not held against the node.
    """
    patience_s = max(sustained_s, unreachable_after_s(upload_every_s))
    if heard_ns < awake_ns:
        return awake_ns + _ns(max(patience_s, RETURN_S + upload_every_s - UPLOAD_EVERY_S))
    return heard_ns + _ns(patience_s)


def silence(node: Node, sustained_s: float, awake_ns: int, now_ns: int) -> Symptom | None:
    """Return a symptom if a node has not uploaded for too long.

    The text gives a time and not a duration, so that a dead node's alert is written only once.
    """
    since_ns = node.decoder.seen_ns or node.added_ns
    awake_ns = 0 if "silence" in node.alerts else awake_ns
    due_ns = silent_after_ns(since_ns, node.upload_every_s, sustained_s, awake_ns)
    if now_ns <= due_ns or (node.status and node.status.stopped):
        return None
    text = f"No report since {clock(since_ns)} UTC. The node may still be recording."
    return Symptom(since_ns, text if node.status else node.reason)


def may_show(node: Brief) -> bool:
    """Return False if a node's digest is enough to tell that it has no symptom."""
    facts = node.digest
    return (
        node.is_odd
        or node.condition in (Condition.UNREACHABLE, Condition.DEAF)
        or facts.outbox_s > unreachable_after_s(node.upload_every_s)
    )


def from_status(node: Node, sustained_s: float) -> dict[str, Symptom]:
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
        lost = f"about {health.loss_share:.0%} of its messages" if health.loss_share else "samples"
        lasted, grown = duration(round(health.losing_s)), duration(health.spill_growing_s)
        symptom("loss", health.losing_s, f"The node lost {lost} over {lasted}.")
        symptom("spill", health.spill_growing_s, f"The spill grew for {grown}.")
    in_contact_s = (seen_ns - decoder.contact_ns) / SECOND_NS
    catching_up = in_contact_s < max(sustained_s, CATCHING_UP_S) and "outbox" not in node.alerts
    if outbox.oldest_s > unreachable_after_s(node.upload_every_s) and not catching_up:
        behind = f"{duration(outbox.oldest_s)} and {outbox.nbytes / 1e6:,.1f} MB behind"
        symptom("outbox", outbox.oldest_s, f"The outbox is {behind}.")
    if decoder.skewed_ns:
        lasted_s = (seen_ns - decoder.skewed_ns) / SECOND_NS
        wrong = f"The node's clock is {clock_error(decoder.clock_error_s)}"
        symptom("clock", lasted_s, f"{wrong}, so its records are filed under the wrong time.")
    if node.trouble:
        found["disk"] = Symptom(seen_ns, f"The node {node.trouble}.")
    return found
