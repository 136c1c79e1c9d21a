"""A central, started as an operator starts one, and uploads to give it."""

import gzip
import subprocess
import time

import httpx
import msgspec

from coherer_bench.inspection import free_port
from coherer_central.fleet.access import issue_token
from coherer_central.storage.database import Database
from coherer_core.buckets import floor
from coherer_core.records.gaps import Gap
from coherer_core.records.kinds import GapRecord, Report
from coherer_core.uplink.exchange import PATH, VERSION, DecoderStart, StatusSnapshot, Upload
from coherer_core.uplink.status import Status
from tests.support.running import COHERER

SECOND = 10**9


class Central:
    def __init__(self, url, *flags):
        self.db, self.flags, self.port = url, flags, free_port()
        self.database, self.url = Database(url), f"http://127.0.0.1:{self.port}"
        self.operator = issue_token(self.database, "operator", for_node=False)
        self.client = httpx.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {self.operator}"}
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.client.close()
        self.database.engine.dispose()

    def start(self):
        command = [COHERER, "central", "serve", "--db", self.db, "--port", self.port, *self.flags]
        self.process = subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True)
        assert "central is at" in self.process.stderr.readline()

    def kill(self):
        self.process.kill()
        assert "Traceback" not in self.process.communicate()[1]

    def add_node(self, name):
        return issue_token(self.database, name, for_node=True)

    def get(self, path, **query):
        return self.client.get(f"/api/v1/{path}", params=query).raise_for_status().json()

    def gaps(self, name, **query):
        found, path = (
            [],
            self.client.build_request("GET", f"/api/v1/nodes/{name}/gaps", params=query).url,
        )
        while path:
            page = self.client.get(path).raise_for_status().json()
            found, path = found + page["gaps"], page["next"]
        return found

    def post(self, token, body, encoding="gzip"):
        headers = {"Authorization": f"Bearer {token}", "Content-Encoding": encoding}
        return self.client.post(PATH, content=body, headers=headers)

    def upload(self, token, *records, **fields):
        body = gzip.compress(msgspec.json.encode(upload(*records, **fields)))
        return self.post(token, body).raise_for_status().json()


def upload(*records, first=1, life="life", number=1, status=None, results=None):
    """Return an upload from the first decoder of the ledger `life`, which has the ledger's id."""
    snapshot = StatusSnapshot(life, number, status or Status(), results or {}, life)
    numbered = list(enumerate(records, first))
    return Upload(VERSION, snapshot, numbered, writer=life, decoder_history=[DecoderStart(id=life)])


def report(ago_s=60, now_ns=None, **fields):
    at_ns = floor((now_ns or time.time_ns()) - ago_s * SECOND)
    fields = {"seconds": 5, "listening_s": 5} | fields
    return Report(from_ns=at_ns, to_ns=at_ns + 5 * SECOND, **fields)


def gap(ago_s=60, now_ns=None, mission="", span_s=1, **fields):
    at_ns = (now_ns or time.time_ns()) - ago_s * SECOND
    fields = {"count": 10, "policy": "snr", "frame_class": "other"} | fields
    return GapRecord.of(Gap(from_ns=at_ns, to_ns=at_ns + span_s * SECOND, **fields), mission)
