"""Bring the alerts up to date with the history, and with each node's status snapshot."""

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
from coherer_central.history.account import NOISE, Cell, account, summed
from coherer_central.history.selection import Selection
from coherer_central.storage import tiers
from coherer_central.storage.database import Database
from coherer_central.storage.tables import ALERT_TOTALS, alerts, nodes, notices, starts, unjudged
from coherer_core.buckets import BUCKET_S, SECOND_NS, Span

STALL_NS = 20 * SECOND_NS  # with no progress in judging, which means that central itself was away
NOTICES = ("clone", "records")
NODES_AT_ONCE = 50  # in a transaction, so that uploads never wait long


def _summary(kind: str, whole: Cell) -> str:
    lasted = duration(round(whole.span.seconds))
    if kind == "deafness":
        return f"Its radio gave no samples for {duration(deafness(whole).blind_s)} of {lasted}."
    if kind == "spill":
        peak = f"{whole.figures['spill_bytes'] / 1e6:,.1f} MB"
        return f"Its decoder fell behind, and its spill grew to {peak} in {lasted}."
    reading, limits = loss(whole), interval(whole.sums()["estimated_messages_lost_interval"])
    parts = [f"about {counted(max(reading.lost, 1), 'message')} ({limits})"] * (
        reading.lost >= NOISE
    )
    parts += [f"{duration(reading.blind_s)} of samples"] * (reading.blind_s > 0)
    return (
        f"It lost about {reading.share:.0%} of its messages over {lasted}: {' and '.join(parts)}."
    )


class _Case:
    """One node's alerts in one round."""

    def __init__(
        self, db: sa.Connection, node: Node, firing: dict[str, Alert], rule: Rule, now_ns: int
    ) -> None:
        self._db, self._node, self._firing, self._rule = db, node, firing, rule
        self._now_ns = now_ns
        self.changes: list[tuple[Alert, dict[str, Any], bool]] = []  # and whether each is news

    def _set(self, alert: Alert, news: bool = False, **values: Any) -> None:
        if news or any(alert[name] != value for name, value in values.items()):
            alert |= values
            self.changes.append((alert, {k: v for k, v in alert.items() if k != "id"}, news))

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

    def release(self) -> None:
        """What still fires when a mute ends is news then."""
        for alert in self._firing.values():
            if alert["held"] and self._node.muted_until_ns is None:
                self._set(alert, True, held=False)

    def _totals(self, kind: str, from_ns: int, to_ns: int) -> dict[str, Any]:
        """As the drop report for the alert's range has them."""
        span = Span(from_ns, max(to_ns, from_ns + 1))
        whole = summed(account(self._db, Selection(span, self._now_ns, [self._node.id])), span)
        told = READINGS[kind](whole)
        text = {"text": _summary(kind, whole)} if told.share or told.spill_bytes else {}
        return {name: whole.sums()[name] for name in ALERT_TOTALS} | text

    def apply_symptoms(self, shown: dict[str, Symptom]) -> None:
        """A symptom's alert ends once the node has gone a calm without it, and has been seen to."""
        node, by_history = self._node, symptoms.has_history(self._node)
        seen_ns = node.start.seen_ns or 0
        for kind, (since_ns, text) in shown.items():
            # The history is in the node's own time.
            error_ns = int((node.clock_error_s or 0) * 1e9) * (by_history and kind in READINGS)
            known_ns = self._now_ns if kind in NOTICES else seen_ns + error_ns
            if kind in self._firing:
                self._set(self._firing[kind], known_ns=known_ns, text=text)
            else:
                self._raise(kind, since_ns + error_ns, known_ns, text=text)
        stopped = node.status is not None and node.status.stopped
        for kind in sorted(self._firing.keys() - shown.keys()):
            known_ns = self._firing[kind]["known_ns"]
            calm = seen_ns - known_ns >= self._rule.calm_s * SECOND_NS
            if kind == "silence":
                self._resolve(kind, node.start.contact_ns or self._now_ns)
            elif kind in NOTICES or (
                (calm and not stopped and not by_history) if kind in READINGS else calm or stopped
            ):
                self._resolve(kind, known_ns)

    def _cells(self, span: Span) -> list[Cell]:
        return account(self._db, Selection(span, self._now_ns, [self._node.id]), step_s=BUCKET_S)

    def _end(self, kind: str, calm_ns: int) -> None:
        """With its last trouble, which is long before the calm if the node was off in between."""
        alert = self._firing[kind]
        if calm_ns <= alert["since_ns"]:
            self._resolve(kind, calm_ns)
            return
        last_ns = self._rule.last_trouble(kind, self._cells(Span(alert["since_ns"], calm_ns)))
        ended_ns = last_ns if alert["known_ns"] <= last_ns <= calm_ns else calm_ns
        self._resolve(kind, ended_ns, **self._totals(kind, alert["since_ns"], ended_ns))

    def review(self, changed: Span, shown: dict[str, Symptom]) -> None:
        """Evaluate the history that has changed, with what led up to it."""
        news_ns = max(changed.from_ns, tiers.horizon(tiers.MINUTE_S, self._now_ns))
        if news_ns >= changed.to_ns:
            return
        span = Span(news_ns - self._rule.memory_ns, changed.to_ns)
        cells = self._cells(span)
        query = sa.select(alerts.c.kind, sa.func.max(alerts.c.ended_ns)).group_by(alerts.c.kind)
        mine = alerts.c.node == self._node.id, alerts.c.since_ns < changed.to_ns
        ended = dict(self._db.execute(query.where(*mine)).all())
        for kind in sorted(READINGS.keys() - shown.keys()):
            alert, after_ns = self._firing.get(kind), ended.get(kind) or span.from_ns
            if alert:  # if its clock has been set back, all that we know lies ahead of it
                set_back = alert["known_ns"] > changed.to_ns + self._rule.memory_ns
                after_ns = span.from_ns if set_back else alert["known_ns"]
            for change in self._rule.changes(kind, cells, bool(alert), after_ns, news_ns):
                if change.firing:
                    totals = {"text": ""} | self._totals(kind, change.at_ns, change.known_ns)
                    self._raise(kind, change.at_ns, change.known_ns, **totals)
                else:
                    self._end(kind, change.at_ns)
            alert = self._firing.get(kind)
            if alert and (end_ns := self._rule.last_trouble(kind, cells)) > alert["since_ns"]:
                self._set(alert, **self._totals(kind, alert["since_ns"], end_ns))


class Evaluator:
    """All that it knows is in the database, but for when central was last away."""

    def __init__(
        self, database: Database, sustained_s: float, announce: bool, now_ns: int,
        timer: Callable[[], int] = time.monotonic_ns,
    ) -> None:  # fmt: skip
        self._database, self._sustained_s, self._announce = database, sustained_s, announce
        with database.reading() as db:  # a central that no node has ever reached has missed none
            self._awake_ns = now_ns if db.scalar(sa.select(starts.c.node).limit(1)) else 0
        self._timer, self._round_ns, self._worked_ns = timer, now_ns, 0

    def evaluate(self, now_ns: int) -> None:
        if not 0 <= now_ns - self._round_ns <= self._worked_ns + STALL_NS:
            self._awake_ns = now_ns
        with self._database.alone("alerts") as ours:
            times = self._round(now_ns) if ours else []
        self._round_ns = now_ns  # not after an error, which may have kept nodes out too
        self._worked_ns = sum(b - a for a, b in pairwise(times) if b - a <= STALL_NS)

    def _round(self, now_ns: int) -> list[int]:
        """Returns the timer's readings, from between its steps."""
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
            some, cases = everyone[first : first + NODES_AT_ONCE], []
            with self._database.reading() as db:
                for node in some:
                    own = firing.pop(node.id, {}), noticed[node.id], changed.get(node.id)
                    cases.append((node.name, self._case(db, node, *own, now_ns)))
            self._write(cases, [changed[node.id] for node in some if node.id in changed])
            times.append(self._timer())
        self._retire(firing, now_ns)
        return times

    def _case(
        self,
        db: sa.Connection,
        node: Node,
        firing: dict[str, Alert],
        noticed: dict[str, Symptom],
        changed: Any,
        now_ns: int,
    ) -> _Case:
        share = node.status.setup.warn_share if node.status else 0.0
        case = _Case(db, node, firing, Rule(self._sustained_s, share), now_ns)
        shown = symptoms.others(node, self._sustained_s, now_ns) | noticed
        if silence := symptoms.silence(node, self._sustained_s, self._awake_ns, now_ns):
            shown["silence"] = silence
        case.apply_symptoms(shown)
        if (
            changed
            and symptoms.has_history(node)
            and (changed.troubled or firing.keys() & READINGS)
        ):
            case.review(Span(changed.from_ns, changed.to_ns), shown)
        case.release()
        return case

    def _write(self, cases: list[tuple[str, _Case]], judged: list[Any]) -> None:
        if not (judged or any(case.changes for _, case in cases)):
            return
        with self._database.writing() as db:
            for name, case in cases:
                for alert, values, news in case.changes:
                    alert |= values  # as it was at that change
                    log.save(db, alert)
                    if news and self._announce and not alert["held"]:
                        log.announce(db, alert, name)
            if judged:  # a row that has changed again meanwhile stays
                same = unjudged.c.node == sa.bindparam("n"), unjudged.c.changes == sa.bindparam("c")
                db.execute(
                    unjudged.delete().where(*same), [{"n": r.node, "c": r.changes} for r in judged]
                )

    def _retire(self, firing: dict[int, dict[str, Alert]], now_ns: int) -> None:
        """A node that is retired, or whose streams now report in its place, has no alerts."""
        for node, own in firing.items():
            with self._database.writing() as db:
                name = db.execute(sa.select(nodes.c.name).where(nodes.c.id == node)).scalar_one()
                for alert in own.values():
                    alert["ended_ns"] = max(now_ns, alert["since_ns"])
                    log.save(db, alert)
                    if self._announce and not alert["held"]:
                        log.announce(db, alert, name)
