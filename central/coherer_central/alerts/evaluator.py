"""Bring a fleet's alerts up to date in rounds, each of which judges only the nodes that need it."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import sqlalchemy as sa

from coherer_central.alerts import log, symptoms
from coherer_central.alerts.episodes import Rule
from coherer_central.alerts.judging import NodeAlerts
from coherer_central.alerts.log import Change
from coherer_central.alerts.symptoms import Symptom
from coherer_central.fleet import node_state, overview
from coherer_central.fleet.node_state import NOTICE_NS, Node
from coherer_central.fleet.overview import Brief
from coherer_central.storage.database import Database
from coherer_central.storage.tables import alerts, nodes, notices, starts, unjudged
from coherer_core.buckets import SECOND_NS, Span
from coherer_core.uplink.condition import Condition

STALL_NS = 20 * SECOND_NS  # a pause this long in evaluation means that central itself was away
NODES_AT_ONCE = 50  # in one transaction, so that uploads never wait long
# The CPU time that a round may spend on histories, after its first NODES_AT_ONCE. More keeps the
# totals fresher when thousands of nodes are in trouble, and leaves less for uploads and pages.
REVIEW_CPU_S = 0.13
# A node is urgent if its status disagrees with its alerts, so that one is likely to start or end.
URGENCY = 5  # the times as often that an urgent node is reviewed
URGENT_CPU_S, MOST_CPU_S = 0.001, 0.6  # what each urgent node adds to a round's time, and the limit
TROUBLED = Condition.DEAF, Condition.LOSING, Condition.SPILLING

_IS_FIRING = alerts.c.ended_ns.is_(None)
_ALERTING = sa.select(alerts.c.node).where(_IS_FIRING)
# An alert with no totals follows the node's status, and a held one waits for the end of a mute.
_WATCHED = _ALERTING.where(alerts.c.messages.is_(None) | alerts.c.held)
# History with no trouble in it matters only as the calm that ends an alert.
_NEEDLESS_MARKS = unjudged.delete().where(
    unjudged.c.node.in_(
        sa.select(unjudged.c.node)
        .where(unjudged.c.troubled == 0)
        .where(~sa.exists().where(alerts.c.node == unjudged.c.node, _IS_FIRING))
        .with_for_update(skip_locked=True)
    )
)
_IS_CHOSEN = unjudged.c.node.in_(sa.bindparam("nodes", expanding=True))
_MARKS = sa.select(unjudged).where(_IS_CHOSEN)
_REVIEWED_MARKS = unjudged.delete().where(  # a mark that has changed again meanwhile stays
    unjudged.c.node.in_(
        sa.select(unjudged.c.node)
        .where(_IS_CHOSEN)
        .where(sa.tuple_(*unjudged.c["node", "changes"]).in_(sa.bindparam("marks", expanding=True)))
        .with_for_update(skip_locked=True)
    )
)


@dataclass
class _Round:
    """What one round knows of the whole fleet, and how much history it may still review."""

    now_ns: int
    noticed: dict[int, dict[str, Symptom]]
    reviews_end_s: float  # by the thread's CPU clock
    reviews: int = 0

    @property
    def may_review(self) -> bool:
        return self.reviews < NODES_AT_ONCE or time.thread_time() < self.reviews_end_s


def _is_urgent(node: Brief) -> bool:
    return (node.digest.condition in TROUBLED) != (node.alert_count > 0)


def _batches(ids: list[int]) -> Iterator[list[int]]:
    return (ids[first : first + NODES_AT_ONCE] for first in range(0, len(ids), NODES_AT_ONCE))


class Evaluator:
    """Evaluates a fleet's alerts in rounds.

    Its state is in the database, except for the time at which central last came back. What else it
    remembers only saves work, and orders it.
    """

    def __init__(
        self, database: Database, sustained_s: float, announce: bool, now_ns: int,
        timer: Callable[[], int] = time.monotonic_ns,
    ) -> None:  # fmt: skip
        self._database, self._sustained_s, self._announce = database, sustained_s, announce
        with database.reading() as db:  # if no node has ever reported, central missed no upload
            self._awake_ns = now_ns if db.scalar(sa.select(starts.c.node).limit(1)) else 0
        self._timer, self._round_ns, self._worked_ns = timer, now_ns, 0
        self._judged: dict[int, object] = {}  # by node, the facts on which it was last judged
        self._marked_ns: dict[int, int] = {}  # by node, since when its history has waited

    def evaluate(self, now_ns: int) -> None:
        """Do one round, unless another server is doing one."""
        if not 0 <= now_ns - self._round_ns <= self._worked_ns + STALL_NS:
            self._awake_ns = now_ns
        with self._database.try_lock("alerts") as has_lock:
            times = self._round(now_ns) if has_lock else []
        self._round_ns = now_ns  # not reached after an error, which may have kept nodes out too
        self._worked_ns = sum(b - a for a, b in pairwise(times) if b - a <= STALL_NS)

    def _round(self, now_ns: int) -> list[int]:
        """Judge the nodes that need it, and return the timer's readings from between the steps."""
        times, noticed = [self._timer()], defaultdict[int, dict[str, Symptom]](dict)
        with self._database.writing() as db:
            db.execute(_NEEDLESS_MARKS)
        with self._database.reading() as db:
            marked = set(db.scalars(sa.select(unjudged.c.node)).all())
            alerting, watched = (set(db.scalars(query).all()) for query in (_ALERTING, _WATCHED))
            everyone = overview.everyone(db, now_ns)
            recent = sa.select(notices).where(notices.c.at_ns > now_ns - NOTICE_NS)
            for notice in db.execute(recent):
                noticed[notice.node][notice.kind] = Symptom(notice.at_ns, notice.text)
        waiting = [node for node in everyone if node.id in marked]
        cpu_s = min(REVIEW_CPU_S + URGENT_CPU_S * sum(map(_is_urgent, waiting)), MOST_CPU_S)
        this = _Round(now_ns, noticed, time.thread_time() + cpu_s)
        facts = self._facts(everyone, watched, this)
        due = {node for node, own in facts.items() if self._judged.get(node) != own}
        for some in _batches(self._review_queue(waiting, now_ns)):
            if this.may_review:
                self._judge(some, this)
                due.difference_update(some)
                times.append(self._timer())
        for some in _batches(sorted(due)):
            self._judge(some, this)
            times.append(self._timer())
        self._judged = facts
        self._end_alerts_of_absent_nodes(sorted(alerting - {node.id for node in everyone}), now_ns)
        return times

    def _facts(self, everyone: list[Brief], watched: set[int], this: _Round) -> dict[int, object]:
        """Return the facts that decide the symptoms of each node that may have or lose one."""
        rested_ns, facts = this.now_ns - Rule(self._sustained_s, 0).calm_ns, dict[int, object]()
        for node in everyone:
            if node.id in watched or node.id in this.noticed or symptoms.may_show(node):
                is_silent = this.now_ns > symptoms.silent_after_ns(
                    node.heard_ns, node.upload_every_s, self._sustained_s, self._awake_ns
                )
                has_rested = node.digest.stopped and node.heard_ns <= rested_ns
                noticed = this.noticed.get(node.id)
                facts[node.id] = node.heard_ns, is_silent, has_rested, node.is_muted, noticed
        return facts

    def _review_queue(self, marked: list[Brief], now_ns: int) -> list[int]:
        """Order the nodes whose history has changed, by their wait and their urgency."""
        self._marked_ns = {node.id: self._marked_ns.get(node.id, now_ns - 1) for node in marked}

        def priority(node: Brief) -> tuple[int, int]:
            weight = URGENCY if _is_urgent(node) else 1
            return (self._marked_ns[node.id] - now_ns) * weight, node.id

        return [node.id for node in sorted(marked, key=priority)]

    def _judge(self, ids: list[int], this: _Round) -> None:
        """Judge some nodes, and save their changes in one transaction."""
        changes, reviewed = list[Change](), []
        with self._database.reading() as db:
            # The marks are read first, so that one which changes during its review stays.
            marks = {mark.node: mark for mark in db.execute(_MARKS, {"nodes": ids})}
            firing = log.firing(db, ids)
            for node in node_state.exactly(db, this.now_ns, ids):
                share = node.status.setup.warn_share if node.status else 0.0
                rule = Rule(self._sustained_s, share)
                own = NodeAlerts(db, node, firing[node.id], rule, this.now_ns)
                present = self._symptoms(node, this)
                own.apply_symptoms(present)
                if (mark := marks.pop(node.id, None)) and this.may_review:
                    if symptoms.has_history(node):
                        own.review(Span(mark.from_ns, mark.to_ns), present)
                    this.reviews += 1
                    reviewed.append((node.id, mark.changes))
                    self._marked_ns.pop(node.id, None)
                    mark = None
                if not mark:
                    own.end_if_stopped(present)
                own.announce_unmuted()
                changes += own.changes
        if changes or reviewed:
            with self._database.writing() as db:
                log.save(db, changes, self._announce)
                if reviewed:
                    db.execute(_REVIEWED_MARKS, {"nodes": ids, "marks": reviewed})

    def _symptoms(self, node: Node, this: _Round) -> dict[str, Symptom]:
        present = symptoms.from_status(node, self._sustained_s) | this.noticed.get(node.id, {})
        silence = symptoms.silence(node, self._sustained_s, self._awake_ns, this.now_ns)
        return present | ({"silence": silence} if silence else {})

    def _end_alerts_of_absent_nodes(self, ids: list[int], now_ns: int) -> None:
        """End the alerts of nodes that are retired, or whose streams report in their place."""
        for some in _batches(ids):
            with self._database.writing() as db:
                named = sa.select(nodes.c.id, nodes.c.name).where(nodes.c.id.in_(some))
                firing, changes = log.firing(db, some), []
                for node, name in db.execute(named).all():
                    for alert in firing[node].values():
                        alert["ended_ns"] = max(now_ns, alert["since_ns"])
                        changes.append(Change(name, alert, None if alert["held"] else alert))
                log.save(db, changes, self._announce)
