"""The troubles that a node's status snapshot shows, where its history cannot. No I/O."""

from typing import NamedTuple

from coherer_central.fleet.node_state import Node
from coherer_central.formatting import clock_error, duration
from coherer_central.storage import tiers
from coherer_core.buckets import SECOND_NS
from coherer_core.uplink.condition import UNREACHABLE_S, deafness

CATCHING_UP_S = 10  # that a node gets to send a backlog, at least
RETURN_S = 45  # after central's own absence, by when a node's longest backoff has run out


class Symptom(NamedTuple):
    since_ns: int
    text: str


def _ns(seconds: float) -> int:
    return int(min(seconds, 1e9) * SECOND_NS)


def has_history(node: Node) -> bool:
    """Whether its records land in the finest tier, which a very wrong clock prevents."""
    error_s = abs(node.clock_error_s or 0)
    return node.start.newest_ns is not None and error_s < tiers.KEPT_S[5] - tiers.HOUR_S


def silence(node: Node, sustained_s: float, awake_ns: int, now_ns: int) -> Symptom | None:
    """Time for which central itself was away, until `awake_ns`, is not held against a node."""
    if node.status and node.status.stopped:
        return None
    since_ns, patience_ns = (
        node.start.seen_ns or node.added_ns,
        _ns(max(sustained_s, UNREACHABLE_S)),
    )
    due_ns = since_ns + patience_ns
    if since_ns < awake_ns and "silence" not in node.alerts:
        due_ns = awake_ns + max(patience_ns, _ns(RETURN_S))
    return Symptom(since_ns, node.reason) if now_ns > due_ns else None


def others(node: Node, sustained_s: float, now_ns: int) -> dict[str, Symptom]:
    """By kind, as of its last upload."""
    status, start, found = node.status, node.start, {}
    if status is None:
        return {}
    health, outbox, seen_ns = status.health, status.outbox, start.seen_ns

    def symptom(kind: str, lasted_s: float, text: str) -> None:
        if lasted_s >= sustained_s:
            found[kind] = Symptom(seen_ns - _ns(lasted_s), text)

    if why := deafness(status):
        if status.stopped:
            found["deafness"] = Symptom(seen_ns, why)
        elif not (has_history(node) and health.radio and health.radio.trouble):
            symptom("deafness", health.no_messages_s, why)
    if not (has_history(node) or status.stopped):
        share = f"about {health.loss_share:.0%} of its messages" if health.loss_share else "samples"
        symptom(
            "loss", health.losing_s, f"It has been losing {share} for {duration(health.losing_s)}."
        )
        grown = duration(health.spill_growing_s)
        symptom("spill", health.spill_growing_s, f"Its spill has been growing for {grown}.")
    in_contact_s = (min(now_ns, seen_ns + _ns(CATCHING_UP_S)) - start.contact_ns) / SECOND_NS
    catching_up = in_contact_s < max(sustained_s, CATCHING_UP_S) and "outbox" not in node.alerts
    if outbox.oldest_s > UNREACHABLE_S and not catching_up:
        behind = f"{duration(outbox.oldest_s)} and {outbox.nbytes / 1e6:,.1f} MB behind"
        symptom("outbox", outbox.oldest_s, f"Its outbox is {behind}.")
    if start.skewed_ns:
        lasted_s = (seen_ns - start.skewed_ns) / SECOND_NS
        wrong = f"Its clock is {clock_error(start.clock_error_s)}"
        symptom("clock", lasted_s, f"{wrong}, so what it records is filed under the wrong time.")
    if node.trouble:
        found["disk"] = Symptom(seen_ns, f"It {node.trouble}.")
    return found
