"""Check that central has every alert that was due, at its time, and no other."""

import bisect
import itertools
from collections.abc import Iterator
from typing import Any

from tests.harness.fleet_sim.central import ALERT_AFTER_S, Central
from tests.harness.fleet_sim.scenes import Due
from tests.harness.fleet_sim.truth import SECOND, Truth

AFTER_NS = ALERT_AFTER_S * SECOND
RETURN_NS = 45 * SECOND  # that nodes get to find a central that has been away
NEWS_NS = 25 * SECOND  # for a bucket to close, and the next wave to come
CATCHING_UP_NS = 15 * SECOND
TOTALS = ("messages", "dropped", "estimated_messages_lost")


def _silences(central: Central) -> Iterator[Due]:
    for node, contacts in central.contacts.items():
        for (last_ns, stopped), (next_ns, _) in itertools.pairwise([*contacts, (0, False)]):
            first = bisect.bisect(central.rounds, (last_ns + AFTER_NS + 1,))
            end = bisect.bisect(central.rounds, (next_ns,)) if next_ns else None
            if not stopped and any(
                up_ns <= last_ns or at_ns > up_ns + RETURN_NS
                for at_ns, up_ns in central.rounds[first:end]
            ):
                ended = (next_ns, next_ns) if next_ns else None
                yield Due(node, "silence", (last_ns, last_ns), ended)


def _fits(alert: dict[str, Any], due: Due, now_ns: int) -> bool:
    if (alert["node"], alert["kind"]) != due[:2]:
        return False
    if alert["ended_ns"] is None:
        ends = due.ended is None or due.ended[1] > now_ns
    else:
        ends = due.ended is not None and due.ended[0] <= alert["ended_ns"] <= due.ended[1]
    return ends and due.since[0] <= alert["since_ns"] <= due.since[1]


def _check_one(alert: dict[str, Any], central: Central, truth: Truth) -> Iterator[str]:
    node, since_ns = alert["node"], alert["since_ns"]
    if alert["kind"] not in ("loss", "deafness", "spill"):
        return
    contacts = central.contacts[node]
    told_ns = contacts[bisect.bisect(contacts, (since_ns + AFTER_NS + NEWS_NS,))][0]
    if not since_ns + AFTER_NS - 2 * SECOND <= alert["raised_ns"] <= told_ns + CATCHING_UP_NS:
        yield f"an alert was raised too early or too late: {alert}"
    true = truth.total(since_ns, alert["ended_ns"], [node])
    if any(abs(alert[name] - true[name]) > 5e-4 for name in TOTALS):
        yield f"an alert's totals are not {[true[name] for name in TOTALS]}: {alert}"


def check(
    alerts: list[dict[str, Any]], due: list[Due], central: Central, truth: Truth
) -> Iterator[str]:
    due = [*due, *_silences(central)]
    for alert in alerts:
        if match := next((one for one in due if _fits(alert, one, central.now_ns)), None):
            due.remove(match)
            yield from _check_one(alert, central, truth)
        else:
            yield f"an alert was not due: {alert}"
    yield from (f"an alert is missing: {one}" for one in due)
