"""A large fleet is asked for fewer uploads, and each transaction runs few statements."""

import gzip

import msgspec
import pytest
import sqlalchemy as sa

from coherer_central.fleet import roster
from coherer_central.fleet.access import token_hash_of
from coherer_central.ingest import pacing
from coherer_central.ingest.rows import Retention
from coherer_central.ingest.uploads import Arrival, store
from coherer_central.storage.database import Database
from coherer_central.storage.tables import nodes, starts
from coherer_core.uplink.exchange import DecoderStart
from tests.support.servers import SECOND, gap, report, upload
from tests.support.threaded import ThreadedCentral

NOW_NS = 1_800_000_000 * SECOND


@pytest.mark.parametrize(
    ("fleet", "pace_s"), [(0, None), (1750, None), (1751, 10), (10_000, 30), (10**6, 60)]
)
def test_the_pace_follows_the_size_of_the_fleet(fleet, pace_s):
    assert pacing.pace_for(fleet) == pace_s


def test_central_stores_the_pace_that_each_node_will_follow(tmp_path):
    now_ns = [NOW_NS]
    with ThreadedCentral(f"sqlite:///{tmp_path}/central.db", lambda: now_ns[0]) as server:
        caps_s = {"released": None, "cautious": 20, "willing": 120}
        tokens = {name: server.add_node(name) for name in caps_s}

        def paces():
            asked = {}
            for name, cap_s in caps_s.items():
                sent = msgspec.structs.replace(upload(life=name), longest_pace_s=cap_s)
                answer = server.post(tokens[name], gzip.compress(msgspec.json.encode(sent)))
                asked[name] = answer.json()["upload_every_s"]
            with server.database.reading() as db:
                assert (
                    dict(db.execute(sa.select(*starts.c["start", "upload_every_s"])).all()) == asked
                )
            return list(asked.values())

        assert paces() == [None, None, None]
        with server.database.writing() as db:
            others = [{"name": f"n{n}", "start": "", "added_ns": 0} for n in range(10_000)]
            db.execute(nodes.insert(), others)
        now_ns[0] += 15 * SECOND
        assert paces() == [None, 20, 30]
        now_ns[0] += (
            45 * SECOND
        )  # a break in contact only for the node that should upload every 5 s
        paces()
        with server.database.reading() as db:
            contacts_ns = dict(db.execute(sa.select(*starts.c["start", "contact_ns"])).all())
        assert contacts_ns == {"released": now_ns[0], "cautious": NOW_NS, "willing": NOW_NS}


def test_a_transaction_runs_as_many_statements_for_twenty_nodes_as_for_two(db_url):
    database, statements = Database(db_url), []
    sa.event.listen(database.engine, "before_cursor_execute", lambda *call: statements.append(call))

    def count_statements(names):
        with database.writing() as db:
            tokens = roster.enrol(db, [[name] for name in names], NOW_NS)
        counts = []
        for number in (1, 2):  # a node's first upload, and a later one
            arrivals = []
            for name, token in tokens.items():
                records = gap(now_ns=NOW_NS), report(now_ns=NOW_NS, messages=1)
                sent = upload(*records, life=name, first=2 * number - 1, number=number)
                sent.decoder_history = [DecoderStart(id=f"{name}-ledger"), DecoderStart(id=name)]
                sent.decoder_history *= number == 1
                arrivals.append(Arrival(token_hash_of(token), sent))
            statements.clear()
            assert {a.cursor for a in store(database, arrivals, Retention(), NOW_NS)} == {
                2 * number
            }
            counts.append(len(statements))
        return counts

    assert count_statements(["a", "b"]) == count_statements([f"n{n}" for n in range(20)])
    database.engine.dispose()
