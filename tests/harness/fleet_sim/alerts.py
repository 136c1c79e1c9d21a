"""Check that central raised every expected alert at the right time, and no other alert."""

import bisect
import itertools
import re
from collections.abc import Iterator
from typing import Any

from tests.harness.fleet_sim.central import ALERT_AFTER_S, Central
from tests.harness.fleet_sim.scenes import ExpectedAlert
from tests.harness.fleet_sim.truth import SECOND, Truth

AFTER_NS = ALERT_AFTER_S * SECOND
RETURN_NS = 45 * SECOND  # the time that nodes get to reconnect after central's absence
REPORTING_NS = 25 * SECOND  # for a bucket to close, and for the next wave of loss to come
CATCHING_UP_NS = 15 * SECOND  # for a node to deliver its backlog
TOTALS = ("messages", "dropped", "estimated_messages_lost")
PRESENT_TENSE = re.compile(r"\b(is|are|has|gives|may still)\b")


def _silences(central: Central) -> Iterator[ExpectedAlert]:
    """Yield an alert for each pause in a running node's uploads that central could have seen."""
    for node, contacts in central.contacts.items():
        for (last_ns, stopped), (next_ns, _) in itertools.pairwise([*contacts, (0, False)]):
            first = bisect.bisect(central.rounds, (last_ns + AFTER_NS + 1,))
            end = bisect.bisect(central.rounds, (next_ns,)) if next_ns else None
            if not stopped and any(
                up_ns <= last_ns or at_ns > up_ns + RETURN_NS
                for at_ns, up_ns in central.rounds[first:end]
            ):
                ended = (next_ns, next_ns) if next_ns else None
                yield ExpectedAlert(node, "silence", (last_ns, last_ns), ended)


def _matches(alert: dict[str, Any], expected: ExpectedAlert, now_ns: int) -> bool:
    if (alert["node"], alert["kind"]) != expected[:2]:
        return False
    if alert["ended_ns"] is None:
        ends = expected.ended is None or expected.ended[1] > now_ns
    else:
        ends = (
            expected.ended is not None
            and expected.ended[0] <= alert["ended_ns"] <= expected.ended[1]
        )
    return ends and expected.since[0] <= alert["since_ns"] <= expected.since[1]


def _check_one(alert: dict[str, Any], central: Central, truth: Truth) -> Iterator[str]:
    node, since_ns = alert["node"], alert["since_ns"]
    is_old = (
        alert["ended_ns"] and alert["kind"] != "clone" and not alert["text"].startswith("Until")
    )
    if is_old and PRESENT_TENSE.search(alert["text"]):
        yield f"an alert that has ended is in the present tense: {alert}"
    if alert["kind"] not in ("loss", "deafness", "spill"):
        return
    contacts = central.contacts[node]
    reported_ns = contacts[bisect.bisect(contacts, (since_ns + AFTER_NS + REPORTING_NS,))][0]
    if not since_ns + AFTER_NS - 2 * SECOND <= alert["raised_ns"] <= reported_ns + CATCHING_UP_NS:
        yield f"an alert was raised too early or too late: {alert}"
    true = truth.total(since_ns, alert["ended_ns"], [node])
    if any(abs(alert[name] - true[name]) > 5e-4 for name in TOTALS):
        yield f"an alert's totals are not {[true[name] for name in TOTALS]}: {alert}"


def check(
    alerts: list[dict[str, Any]], expected: list[ExpectedAlert], central: Central, truth: Truth
) -> Iterator[str]:
    expected = [*expected, *_silences(central)]
    for alert in alerts:
        if match := next((one for one in expected if _matches(alert, one, central.now_ns)), None):
            expected.remove(match)
            yield from _check_one(alert, central, truth)
        else:
            yield f"an alert was not due: {alert}"
    yield from (f"an alert is missing: {one}" for one in expected)
