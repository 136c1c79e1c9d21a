"""Bring the alerts up to date with each node's history and latest status."""

import time
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import sqlalchemy as sa

from coherer_central.alerts import log, symptoms
from coherer_central.alerts.episodes import READINGS, Rule, deafness, loss
from coherer_central.alerts.log import Alert
from coherer_central.alerts.symptoms import Symptom
from coherer_central.fleet import node_state
from coherer_central.fleet.node_state import NOTICE_NS, Node
from coherer_central.formatting import counted, duration, interval
from coherer_central.history.account import NEGLIGIBLE_MESSAGES, Cell, account, summed
from coherer_central.history.selection import Selection
from coherer_central.storage import tiers
from coherer_central.storage.database import Database
from coherer_central.storage.tables import ALERT_TOTALS, alerts, nodes, notices, starts, unjudged
from coherer_core.buckets import BUCKET_S, SECOND_NS, Span

STALL_NS = 20 * SECOND_NS  # a pause this long in evaluation means that central itself was away
NOTICES = ("clone", "records")  # the kinds of alert that come from the table `notices`
NODES_AT_ONCE = 50  # in one transaction, so that uploads never wait long


def _summary(kind: str, whole: Cell) -> str:
    """Return the text of an alert, from the sum of its cells."""
    lasted = duration(round(whole.span.seconds))
    if kind == "deafness":
        return f"The radio gave no samples for {duration(deafness(whole).blind_s)} of {lasted}."
    if kind == "spill":
        peak = f"{whole.figures['spill_bytes'] / 1e6:,.1f} MB"
        return f"The decoder fell behind, and the spill grew to {peak} in {lasted}."
    reading, limits = loss(whole), interval(whole.sums()["estimated_messages_lost_interval"])
    parts = [f"about {counted(max(reading.lost, 1), 'message')} ({limits})"] * (
        reading.lost >= NEGLIGIBLE_MESSAGES
    )
    parts += [f"{duration(reading.blind_s)} of samples"] * (reading.blind_s > 0)
    amounts = " and ".join(parts)
    return f"The node lost about {reading.share:.0%} of its messages over {lasted}: {amounts}."


class _NodeAlerts:
    """One node's alerts during one round of evaluation. `changes` collects what must be saved."""

    def __init__(
        self, db: sa.Connection, node: Node, firing: dict[str, Alert], rule: Rule, now_ns: int
    ) -> None:
        self._db, self._node, self._firing, self._rule = db, node, firing, rule
        self._now_ns = now_ns
        # Each alert that changed, its values at that change, and whether the webhook is told.
        self.changes: list[tuple[Alert, dict[str, Any], bool]] = []

    def _set(self, alert: Alert, is_news: bool = False, **values: Any) -> None:
        if is_news or any(alert[name] != value for name, value in values.items()):
            alert |= values
            self.changes.append((alert, {k: v for k, v in alert.items() if k != "id"}, is_news))

    def _raise(self, kind: str, since_ns: int, known_ns: int, **values: Any) -> None:
        alert = dict.fromkeys([*ALERT_TOTALS, "ended_ns", "held"]) | {
            "node": self._node.id,
            "kind": kind,
        }
        self._firing[kind] = alert
        values["held"] = self._node.muted_until_ns is not None
        self._set(
            alert, True, since_ns=since_ns, known_ns=known_ns, raised_ns=self._now_ns, **values
        )

    def _resolve(self, kind: str, ended_ns: int, **values: Any) -> None:
        alert = self._firing.pop(kind)
        self._set(alert, True, ended_ns=max(ended_ns, alert["since_ns"]), **values)

    def announce_unmuted(self) -> None:
        """Announce the alerts that were raised during a mute and still fire after it."""
        for alert in self._firing.values():
            if alert["held"] and self._node.muted_until_ns is None:
                self._set(alert, True, held=False)

    def _totals(self, kind: str, from_ns: int, to_ns: int) -> dict[str, Any]:
        """Return an alert's totals and text, as the drop report gives them for its range."""
        span = Span(from_ns, max(to_ns, from_ns + 1))
        whole = summed(account(self._db, Selection(span, self._now_ns, [self._node.id])), span)
        reading = READINGS[kind](whole)
        text = {"text": _summary(kind, whole)} if reading.share or reading.spill_bytes else {}
        return {name: whole.sums()[name] for name in ALERT_TOTALS} | text

    def apply_symptoms(self, present_symptoms: dict[str, Symptom]) -> None:
        """Raise an alert for each symptom, and resolve one once the node has reported a calm."""
        node, by_history = self._node, symptoms.has_history(self._node)
        seen_ns = node.decoder.seen_ns or 0
        for kind, (since_ns, text) in present_symptoms.items():
            # The history is filed by the node's own clock.
            error_ns = int((node.clock_error_s or 0) * 1e9) * (by_history and kind in READINGS)
            known_ns = self._now_ns if kind in NOTICES else seen_ns + error_ns
            if kind in self._firing:
                self._set(self._firing[kind], known_ns=known_ns, text=text)
            else:
                self._raise(kind, since_ns + error_ns, known_ns, text=text)
        stopped = node.status is not None and node.status.stopped
        for kind in sorted(self._firing.keys() - present_symptoms.keys()):
            known_ns = self._firing[kind]["known_ns"]
            calm = seen_ns - known_ns >= self._rule.calm_s * SECOND_NS
            if kind == "silence":
                self._resolve(kind, node.decoder.contact_ns or self._now_ns)
            elif kind in NOTICES or (
                (calm and not stopped and not by_history) if kind in READINGS else calm or stopped
            ):
                self._resolve(kind, known_ns)

    def _cells(self, span: Span) -> list[Cell]:
        return account(self._db, Selection(span, self._now_ns, [self._node.id]), step_s=BUCKET_S)

    def _end(self, kind: str, calm_ns: int) -> None:
        """Resolve an alert at its last trouble, which is long before the calm after an outage."""
        alert = self._firing[kind]
        if calm_ns <= alert["since_ns"]:
            self._resolve(kind, calm_ns)
            return
        last_ns = self._rule.last_trouble(kind, self._cells(Span(alert["since_ns"], calm_ns)))
        ended_ns = last_ns if alert["known_ns"] <= last_ns <= calm_ns else calm_ns
        self._resolve(kind, ended_ns, **self._totals(kind, alert["since_ns"], ended_ns))

    def review(self, changed: Span, present_symptoms: dict[str, Symptom]) -> None:
        """Evaluate the span of history that has changed, with the time that led up to it."""
        changed_ns = max(changed.from_ns, tiers.horizon(tiers.MINUTE_S, self._now_ns))
        if changed_ns >= changed.to_ns:
            return
        span = Span(changed_ns - self._rule.memory_ns, changed.to_ns)
        cells = self._cells(span)
        query = sa.select(alerts.c.kind, sa.func.max(alerts.c.ended_ns)).group_by(alerts.c.kind)
        mine = alerts.c.node == self._node.id, alerts.c.since_ns < changed.to_ns
        ended = dict(self._db.execute(query.where(*mine)).all())
        for kind in sorted(READINGS.keys() - present_symptoms.keys()):
            alert, after_ns = self._firing.get(kind), ended.get(kind) or span.from_ns
            if alert:  # if the node's clock was set back, `known_ns` lies ahead of the new records
                set_back = alert["known_ns"] > changed.to_ns + self._rule.memory_ns
                after_ns = span.from_ns if set_back else alert["known_ns"]
            for transition in self._rule.transitions(
                kind, cells, bool(alert), after_ns, changed_ns
            ):
                if transition.firing:
                    totals = {"text": ""} | self._totals(
                        kind, transition.at_ns, transition.known_ns
                    )
                    self._raise(kind, transition.at_ns, transition.known_ns, **totals)
                else:
                    self._end(kind, transition.at_ns)
            alert = self._firing.get(kind)
            if alert and (end_ns := self._rule.last_trouble(kind, cells)) > alert["since_ns"]:
                self._set(alert, **self._totals(kind, alert["since_ns"], end_ns))


class Evaluator:
    """Evaluates every node's alerts in rounds.

    Its state is all in the database, except for the time at which central last came back.
    """

    def __init__(
        self, database: Database, sustained_s: float, announce: bool, now_ns: int,
        timer: Callable[[], int] = time.monotonic_ns,
    ) -> None:  # fmt: skip
        self._database, self._sustained_s, self._announce = database, sustained_s, announce
        with database.reading() as db:  # if no node has ever reported, central missed no upload
            self._awake_ns = now_ns if db.scalar(sa.select(starts.c.node).limit(1)) else 0
        self._timer, self._round_ns, self._worked_ns = timer, now_ns, 0

    def evaluate(self, now_ns: int) -> None:
        """Do one round, unless another server is doing one."""
        if not 0 <= now_ns - self._round_ns <= self._worked_ns + STALL_NS:
            self._awake_ns = now_ns
        with self._database.try_lock("alerts") as has_lock:
            times = self._round(now_ns) if has_lock else []
        self._round_ns = now_ns  # not reached after an error, which may have kept nodes out too
        self._worked_ns = sum(b - a for a, b in pairwise(times) if b - a <= STALL_NS)

    def _round(self, now_ns: int) -> list[int]:
        """Evaluate every node, and return the timer's readings from between the steps."""
        times = [self._timer()]
        firing: dict[int, dict[str, Alert]] = defaultdict(dict)
        noticed: dict[int, dict[str, Symptom]] = defaultdict(dict)
        with self._database.reading() as db:
            changed = {row.node: row for row in db.execute(sa.select(unjudged))}
            everyone = sorted(node_state.latest(db, now_ns), key=lambda node: node.id)
            for row in db.execute(sa.select(alerts).where(alerts.c.ended_ns.is_(None))).mappings():
                firing[row["node"]][row["kind"]] = dict(row)
            for notice in db.execute(
                sa.select(notices).where(notices.c.at_ns > now_ns - NOTICE_NS)
            ):
                noticed[notice.node][notice.kind] = Symptom(notice.at_ns, notice.text)
        for first in range(0, len(everyone), NODES_AT_ONCE):
            some, evaluated = everyone[first : first + NODES_AT_ONCE], []
            with self._database.reading() as db:
                for node in some:
                    own = firing.pop(node.id, {}), noticed[node.id], changed.get(node.id)
                    evaluated.append((node.name, self._evaluate_node(db, node, *own, now_ns)))
            self._write(evaluated, [changed[node.id] for node in some if node.id in changed])
            times.append(self._timer())
        self._end_alerts_of_absent_nodes(firing, now_ns)
        return times

    def _evaluate_node(
        self,
        db: sa.Connection,
        node: Node,
        firing: dict[str, Alert],
        noticed: dict[str, Symptom],
        changed: Any,
        now_ns: int,
    ) -> _NodeAlerts:
        share = node.status.setup.warn_share if node.status else 0.0
        node_alerts = _NodeAlerts(db, node, firing, Rule(self._sustained_s, share), now_ns)
        present_symptoms = symptoms.from_status(node, self._sustained_s, now_ns) | noticed
        if silence := symptoms.silence(node, self._sustained_s, self._awake_ns, now_ns):
            present_symptoms["silence"] = silence
        node_alerts.apply_symptoms(present_symptoms)
        if (
            changed
            and symptoms.has_history(node)
            and (changed.troubled or firing.keys() & READINGS)
        ):
            node_alerts.review(Span(changed.from_ns, changed.to_ns), present_symptoms)
        node_alerts.announce_unmuted()
        return node_alerts

    def _write(self, evaluated: list[tuple[str, _NodeAlerts]], reviewed: list[Any]) -> None:
        """Save the changed alerts, and clear the marks on the history that was reviewed."""
        if not (reviewed or any(node_alerts.changes for _, node_alerts in evaluated)):
            return
        with self._database.writing() as db:
            for name, node_alerts in evaluated:
                for alert, values, is_news in node_alerts.changes:
                    alert |= values  # as it was at that change
                    log.save(db, alert)
                    if is_news and self._announce and not alert["held"]:
                        log.announce(db, alert, name)
            if reviewed:  # a row that has changed again meanwhile stays
                same = unjudged.c.node == sa.bindparam("n"), unjudged.c.changes == sa.bindparam("c")
                db.execute(
                    unjudged.delete().where(*same),
                    [{"n": r.node, "c": r.changes} for r in reviewed],
                )

    def _end_alerts_of_absent_nodes(self, firing: dict[int, dict[str, Alert]], now_ns: int) -> None:
        """End the alerts of nodes that are retired, or whose streams report in their place."""
        for node, own in firing.items():
            with self._database.writing() as db:
                name = db.execute(sa.select(nodes.c.name).where(nodes.c.id == node)).scalar_one()
                for alert in own.values():
                    alert["ended_ns"] = max(now_ns, alert["since_ns"])
                    log.save(db, alert)
                    if self._announce and not alert["held"]:
                        log.announce(db, alert, name)
