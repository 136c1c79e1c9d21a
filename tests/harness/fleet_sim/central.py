"""The product's central server, on the simulation's clock."""

import contextlib
import shutil
import socket
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import msgspec
import uvicorn

from coherer_central import maintenance
from coherer_central.alerts.evaluator import Evaluator
from coherer_central.fleet.access import issue_token, token_hash_of
from coherer_central.ingest.rows import Retention
from coherer_central.ingest.uploads import Arrival, store
from coherer_central.storage.database import Database
from coherer_central.web.app import make_app
from coherer_core.records.kinds import AnyRecord
from coherer_core.uplink.exchange import Ack, Upload
from coherer_node.outbox.uploader import UndeliveredError
from tests.harness.fleet_sim.truth import SECOND

ALERT_AFTER_S = 30
RETENTION = Retention(position_days=3650)

_read = msgspec.json.Decoder(Upload[AnyRecord]).decode


class Central:
    def __init__(self, folder: Path, now_ns: int) -> None:
        self.now_ns, self._path, self._backup = now_ns, folder / "central.db", folder / "backup.db"
        self.database = Database(f"sqlite:///{self._path}")
        self.operator = issue_token(self.database, "operator", for_node=False)
        self.client = httpx.Client(
            headers={"Authorization": f"Bearer {self.operator}"}, timeout=60, trust_env=False
        )
        # The time of each upload that the database holds, and whether it said the node had stopped.
        self.contacts: dict[str, list[tuple[int, bool]]] = defaultdict(list)
        self.rounds: list[tuple[int, int]] = []  # each check for alerts, and when central started
        self._evaluator: Evaluator | None = None
        self._tokens: dict[str, str] = {}
        self._started_ns = self._backed_up_ns = 0
        self.start()

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Serve the pages and the API to `client`. Uploads bypass HTTP, to save time."""
        app = make_app(self.database, RETENTION, lambda: self.now_ns)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_keep_alive=86_400))
        with socket.create_server(("127.0.0.1", 0)) as listener, self.client:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.client.base_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            try:
                yield
            finally:
                server.should_exit = True
                thread.join()

    def add_node(self, name: str) -> None:
        self._tokens[name] = token_hash_of(issue_token(self.database, name, True, self.now_ns))
        self.contacts[name].append((self.now_ns, False))

    def start(self) -> None:
        self._evaluator = Evaluator(self.database, ALERT_AFTER_S, False, self.now_ns)
        self._started_ns = self.now_ns if self.rounds else 0

    def stop(self) -> None:
        self._evaluator = None

    def back_up(self) -> None:
        with (
            contextlib.closing(sqlite3.connect(self._path)) as live,
            contextlib.closing(sqlite3.connect(self._backup)) as copy,
        ):
            live.backup(copy)
        self._backed_up_ns = self.now_ns

    def restore(self) -> None:
        self.database.engine.dispose()
        shutil.copyfile(self._backup, self._path)
        logs: list[list[tuple[int, Any]]] = [self.rounds, *self.contacts.values()]
        for kept in logs:
            while kept and kept[-1][0] > self._backed_up_ns:
                kept.pop()

    def receive(self, name: str, upload: Upload[msgspec.Raw]) -> Ack:
        if self._evaluator is None:
            raise UndeliveredError("central is down")
        arrival = Arrival(self._tokens[name], _read(msgspec.json.encode(upload)))
        (ack,) = store(self.database, [arrival], RETENTION, self.now_ns)
        assert ack
        self.contacts[name].append((self.now_ns, upload.snapshot.status.stopped))
        return ack

    def run_tasks(self) -> None:
        if self._evaluator:
            self._evaluator.evaluate(self.now_ns)
            self.rounds.append((self.now_ns, self._started_ns))
            if self.now_ns % (600 * SECOND) == 0:
                self.prune()

    def prune(self) -> None:
        while maintenance.prune(self.database, RETENTION, self.now_ns):
            pass
