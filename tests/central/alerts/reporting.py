"""Nodes that report to a database on the test's clock, and an evaluator that judges them."""

from collections import Counter

import msgspec

from coherer_central.alerts import log
from coherer_central.alerts.evaluator import Evaluator
from coherer_central.fleet import access, node_state
from coherer_central.ingest.rows import Retention
from coherer_central.ingest.uploads import Arrival, store
from coherer_core.buckets import Span
from coherer_core.uplink.status import Status
from tests.support.servers import SECOND, gap, report, upload

FIRST_NS = 1_800_000_000 * SECOND


class Fleet:
    def __init__(self, database, names=("north",), pace_s=None):
        self.database, self.pace_s, self.now_ns = database, pace_s, FIRST_NS
        with database.writing() as db:
            issued = access.node_tokens(db, names, FIRST_NS)
        self._hashes = dict(zip(names, map(access.token_hash_of, issued), strict=True))
        self._sent, self._uploads = Counter(), 0
        self.restart_central()

    def restart_central(self):
        self.evaluator = Evaluator(self.database, 60, True, self.now_ns)

    def bucket(self, ago_s=5, lost=0, waiting=0, **fields):
        """Return the records of a bucket of 100 frames, of which some are lost and some wait."""
        heard = 100 - lost - waiting
        dropped = gap(ago_s, self.now_ns, count=lost, estimated_messages_lost=lost)
        counts = {"produced": 100, "decoded": heard, "messages": heard}
        return [dropped] * bool(lost) + [report(ago_s, self.now_ns, **counts | fields)]

    def send(self, records=(), names=None, **status):
        self._uploads, arrivals = self._uploads + 1, []
        for name in self._hashes if names is None else names:
            sent = upload(
                *records, first=self._sent[name] + 1, life=f"life{self._hashes[name][:16]}",
                number=self._uploads, status=Status(at_ns=self.now_ns, **status),
            )  # fmt: skip
            sent = msgspec.structs.replace(sent, longest_pace_s=self.pace_s)
            arrivals.append(Arrival(self._hashes[name], sent))
            self._sent[name] += len(records)
        store(self.database, arrivals, Retention(), self.now_ns, self.pace_s)

    def run(self, seconds, records=None, **status):
        """Let time pass, with a round every 5 s. Before each, the nodes send `records()`."""
        for _ in range(seconds // 5):
            self.now_ns += 5 * SECOND
            if records:
                self.send(records(), **status)
            self.evaluator.evaluate(self.now_ns)

    def alerts(self, kind=None):
        with self.database.reading() as db:
            return [a for a in log.listed(db, Span(0, 2**62))[::-1] if kind in (None, a["kind"])]

    def spans(self, kind):
        """Return the start and the end of each alert of a kind, in seconds from the beginning."""
        return [
            tuple(
                at_ns and (at_ns - FIRST_NS) // SECOND for at_ns in (a["since_ns"], a["ended_ns"])
            )
            for a in sorted(self.alerts(kind), key=lambda alert: alert["id"])
        ]

    def nodes(self):
        with self.database.reading() as db:
            return node_state.latest(db, self.now_ns)
