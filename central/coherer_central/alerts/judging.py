"""Raise, update and resolve one node's alerts, from its symptoms and its history."""

from typing import Any

import sqlalchemy as sa

from coherer_central.alerts import figures, log, symptoms
from coherer_central.alerts.episodes import READINGS, Rule, loss
from coherer_central.alerts.figures import Figures
from coherer_central.alerts.log import Alert, Change
from coherer_central.alerts.symptoms import Symptom
from coherer_central.fleet.node_state import NOTICE_NS, Node
from coherer_central.formatting import clock, counted, duration, interval
from coherer_central.history.account import NEGLIGIBLE_MESSAGES, estimate
from coherer_central.storage import tiers
from coherer_central.storage.tables import alerts
from coherer_core.buckets import BUCKET_NS, SECOND_NS, Span

NOTICES = ("clone", "records")  # the kinds of alert that come from the table `notices`
PAUSE_NS = 2 * BUCKET_NS  # after this long with no loss, a loss alert's text says when the last was
BYGONE = "Until "  # starts the text of a symptom that the node has ceased to report
STOPPED = " The node then stopped."


def _summary(kind: str, whole: Figures) -> str:
    """Return the text of an alert, from the sums over its time."""
    lasted = duration(round((whole.to_ns - whole.from_ns) / SECOND_NS))
    if kind == "deafness":
        return f"The radio gave no samples for {duration(whole.radio_s)} of {lasted}."
    if kind == "spill":
        peak = f"{whole.spill_bytes / 1e6:,.1f} MB"
        return f"The decoder fell behind, and the spill grew to {peak} in {lasted}."
    reading, sums = loss(whole), whole._asdict() | {"estimated_messages_lost": whole.lost}
    limits = interval(estimate([sums])["estimated_messages_lost_interval"])
    parts = [f"about {counted(max(reading.lost, 1), 'message')} ({limits})"] * (
        reading.lost >= NEGLIGIBLE_MESSAGES
    )
    parts += [f"{duration(reading.blind_s)} of samples"] * (reading.blind_s > 0)
    amounts = " and ".join(parts)
    return f"The node lost about {reading.share:.0%} of its messages over {lasted}: {amounts}."


def _unalerted(buckets: list[Figures], ended: list[Alert], kind: str) -> list[Figures]:
    """Return the buckets that no ended alert of a kind overlaps.

    The spill can drop frames from before such an alert, and that loss needs an alert of its own.
    """
    for alert in ended:
        if alert["kind"] == kind:
            since_ns, ended_ns = alert["since_ns"], alert["ended_ns"]
            buckets = [b for b in buckets if b.to_ns <= since_ns or b.from_ns >= ended_ns]
    return buckets


class NodeAlerts:
    """One node's alerts during one round of evaluation. `changes` collects what must be saved."""

    def __init__(
        self, db: sa.Connection, node: Node, firing: dict[str, Alert], rule: Rule, now_ns: int
    ) -> None:
        self._db, self._node, self._firing, self._rule = db, node, firing, rule
        self._now_ns = now_ns
        self.changes: list[Change] = []

    def _set(self, alert: Alert, is_news: bool = False, **values: Any) -> None:
        if is_news or any(alert[name] != value for name, value in values.items()):
            alert |= values
            news = dict(alert) if is_news and not alert["held"] else None
            self.changes.append(Change(self._node.name, alert, news))

    def _raise(self, kind: str, since_ns: int, known_ns: int, **values: Any) -> None:
        alert = {column.name: None for column in alerts.c if not column.primary_key}
        self._firing[kind] = alert
        values |= {"node": self._node.id, "kind": kind, "raised_ns": self._now_ns}
        values["held"] = self._node.muted_until_ns is not None
        self._set(alert, True, since_ns=since_ns, known_ns=known_ns, **values)

    def _resolve(self, kind: str, ended_ns: int, **values: Any) -> None:
        alert = self._firing.pop(kind)
        self._set(alert, True, ended_ns=max(ended_ns, alert["since_ns"]), **values)

    def announce_unmuted(self) -> None:
        """Announce the alerts that were raised during a mute and still fire after it."""
        for alert in self._firing.values():
            if alert["held"] and self._node.muted_until_ns is None:
                self._set(alert, True, held=False)

    def apply_symptoms(self, present_symptoms: dict[str, Symptom]) -> None:
        """Raise an alert for each symptom, and resolve one once the node has reported a calm."""
        node, by_history = self._node, symptoms.has_history(self._node)
        seen_ns = node.decoder.seen_ns or 0
        for kind, (since_ns, text) in present_symptoms.items():
            # The history is filed by the node's own clock.
            error_ns = int((node.clock_error_s or 0) * 1e9) * (by_history and kind in READINGS)
            known_ns = since_ns if kind in NOTICES else seen_ns + error_ns
            if kind in self._firing:
                self._set(self._firing[kind], known_ns=known_ns, text=text)
            else:
                self._raise(kind, since_ns + error_ns, known_ns, text=text)
        stopped = node.status is not None and node.status.stopped
        for kind in sorted(self._firing.keys() - present_symptoms.keys()):
            alert = self._firing[kind]
            known_ns = alert["known_ns"]
            if kind == "silence":
                ended_ns = node.decoder.contact_ns or self._now_ns
                lasted = duration(round(max(ended_ns - alert["since_ns"], 0) / SECOND_NS))
                self._resolve(kind, ended_ns, text=f"The node sent no report for {lasted}.")
            elif kind in NOTICES:
                self._resolve(kind, min(known_ns + NOTICE_NS, self._now_ns))
            else:
                if alert["messages"] is None and not alert["text"].startswith(BYGONE):
                    self._set(alert, text=f"{BYGONE}{clock(known_ns)} UTC: {alert['text']}")
                calm = seen_ns - known_ns >= self._rule.calm_ns
                if (
                    (calm and not stopped and not by_history)
                    if kind in READINGS
                    else calm or stopped
                ):
                    self._resolve(kind, known_ns)

    def _totals(self, kind: str, from_ns: int, to_ns: int) -> dict[str, Any]:
        """Return an alert's totals and text, as the drop report gives them for its range."""
        span = Span(from_ns, max(to_ns, from_ns + 1))
        whole = figures.total(self._db, self._node.id, span, self._now_ns)
        reading = READINGS[kind](whole)
        text = {"text": _summary(kind, whole)} if reading.share or reading.spill_bytes else {}
        return text | {
            "messages": int(whole.messages),
            "estimated_messages_lost": float(whole.lost),
            "dropped": int(whole.dropped),
            "blind_seconds": float(whole.blind_s),
        }

    def _buckets(self, from_ns: int, to_ns: int) -> list[Figures]:
        return figures.by_bucket(self._db, self._node.id, Span(from_ns, to_ns), self._now_ns)

    def _note_trouble(self, alert: Alert, last_ns: int, present_ns: int) -> None:
        """Extend an alert to a trouble that lasted until `last_ns`, and update its totals."""
        last_ns = max(last_ns, alert["troubled_ns"] or 0)
        totals = self._totals(alert["kind"], alert["since_ns"], last_ns)
        before = alert["estimated_messages_lost"] or 0
        if totals["estimated_messages_lost"] >= before + NEGLIGIBLE_MESSAGES:
            totals["grew_ns"] = present_ns
        self._set(alert, troubled_ns=last_ns, **totals)

    def _end(self, kind: str, calm_ns: int, buckets: list[Figures]) -> None:
        """Resolve an alert at its last trouble, which is long before the calm after an outage."""
        alert = self._firing[kind]
        if calm_ns <= alert["since_ns"]:
            self._resolve(kind, calm_ns)
            return
        last_ns = self._rule.last_trouble(kind, [b for b in buckets if b.to_ns <= calm_ns])
        last_ns = last_ns or alert["troubled_ns"] or 0
        ended_ns = last_ns if alert["known_ns"] <= last_ns <= calm_ns else calm_ns
        self._resolve(kind, ended_ns, **self._totals(kind, alert["since_ns"], ended_ns))

    def review(self, changed: Span, present_symptoms: dict[str, Symptom]) -> None:
        """Evaluate the span of history that has changed, with the time that led up to it."""
        rule, oldest_ns = self._rule, tiers.horizon(tiers.MINUTE_S, self._now_ns)
        if changed.to_ns <= oldest_ns:
            return
        changed = Span(max(changed.from_ns, oldest_ns), changed.to_ns)
        present_ns = max(changed.to_ns, self._node.status.at_ns if self._node.status else 0)
        is_late = changed.from_ns < present_ns - rule.calm_ns
        ended = log.ended(self._db, self._node.id, changed) if is_late else []
        for alert in ended:
            self._add_late_records(alert)
        # An end shows in one calm, and in a bucket before it. A start needs the long memory,
        # and so does a calm with holes in it.
        lead_ns = rule.calm_ns + BUCKET_NS if self._firing.keys() & READINGS else 0
        buckets = self._buckets(changed.from_ns - lead_ns, changed.to_ns)
        new = [bucket for bucket in buckets if bucket.to_ns > changed.from_ns]
        kinds = sorted(READINGS.keys() - present_symptoms.keys())
        last_troubles = {
            kind: rule.last_trouble(kind, _unalerted(new, ended, kind)) for kind in kinds
        }
        led_s = sum(b.listening_s for b in buckets if b.to_ns <= changed.from_ns)
        may_start = any(at_ns and kind not in self._firing for kind, at_ns in last_troubles.items())
        if may_start or (lead_ns and led_s < rule.calm_s):
            buckets = self._buckets(changed.from_ns - rule.memory_ns, changed.to_ns)
        for kind, last_ns in last_troubles.items():
            if last_ns or kind in self._firing:
                own = _unalerted(buckets, ended, kind)
                self._review_kind(kind, changed, own, last_ns, present_ns)

    def _add_late_records(self, alert: Alert) -> None:
        """Update an ended alert's totals, as when frames of its time come back from the spill.

        Once only coarser buckets are kept of its time, their sums would include other time.
        """
        span = Span(alert["since_ns"], alert["ended_ns"])
        if alert["messages"] is not None and tiers.snap(span, self._now_ns) == span:
            totals = self._totals(alert["kind"], alert["since_ns"], alert["ended_ns"])
            if "text" in totals and alert["text"].endswith(STOPPED):
                totals["text"] += STOPPED
            self._set(alert, **totals)

    def _review_kind(
        self, kind: str, changed: Span, buckets: list[Figures], last_ns: int, present_ns: int
    ) -> None:
        """Apply the starts and ends of one kind of trouble, which last shows at `last_ns`.

        `present_ns` is the present time by the node's clock.
        """
        rule, node, alert = self._rule, self._node, self._firing.get(kind)
        after_ns, grew_ns = changed.from_ns - rule.memory_ns, present_ns
        if not alert:
            earlier = log.ended(self._db, node.id, Span(after_ns, last_ns))
            after_ns = max((a["ended_ns"] for a in earlier if a["kind"] == kind), default=after_ns)
        elif alert["known_ns"] > changed.to_ns + rule.memory_ns:  # the node's clock was set back
            grew_ns = 0
        else:
            if last_ns > alert["since_ns"]:
                self._note_trouble(alert, last_ns, present_ns)
            after_ns, grew_ns = alert["known_ns"], alert["grew_ns"] or 0
        has_backlog = bool(node.status and node.status.gauges.spill_frames)
        for turn in rule.transitions(
            kind, buckets, bool(alert), after_ns, changed.from_ns, grew_ns, has_backlog
        ):
            if turn.firing:
                totals = {"text": ""} | self._totals(kind, turn.at_ns, turn.known_ns)
                times = {"troubled_ns": turn.known_ns, "grew_ns": present_ns}
                self._raise(kind, turn.at_ns, turn.known_ns, **times, **totals)
            else:
                self._end(kind, turn.at_ns, buckets)
        if (firing := self._firing.get(kind)) and firing is not alert:
            self._note_trouble(firing, last_ns, present_ns)
        if firing and changed.to_ns - (firing["grew_ns"] or changed.to_ns) >= PAUSE_NS:
            self._say_when_the_loss_paused(firing)

    def _say_when_the_loss_paused(self, alert: Alert) -> None:
        """Add the time of the last loss to an alert's text, which the next loss replaces."""
        if alert["kind"] == "loss" and alert["troubled_ns"]:
            note = f" The last of that loss was at {clock(alert['troubled_ns'], '%H:%M:%S')} UTC."
            self._set(alert, text=alert["text"].removesuffix(note) + note)

    def end_if_stopped(self, present_symptoms: dict[str, Symptom]) -> None:
        """Resolve a stopped node's troubles once the stop has lasted for a calm.

        The wait keeps a restart from ending an alert. The node's history must have been reviewed.
        """
        node = self._node
        if not (node.status and node.status.stopped):
            return
        for kind in sorted((self._firing.keys() & READINGS) - present_symptoms.keys()):
            alert = self._firing[kind]
            if self._now_ns - node.decoder.seen_ns < self._rule.calm_ns:
                self._say_when_the_loss_paused(alert)
                continue
            ended_ns, values = alert["known_ns"], {"text": alert["text"]}
            if alert["messages"] is not None:
                ended_ns = max(alert["troubled_ns"] or node.status.at_ns, ended_ns)
                values |= self._totals(kind, alert["since_ns"], ended_ns)
            self._resolve(kind, ended_ns, **values | {"text": values["text"] + STOPPED})
