"""The fleet's central, on a machine of its own."""

import contextlib
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from coherer_bench.faults.machine import Machine
from coherer_bench.faults.node import PATIENCE_S, StuckError
from coherer_bench.watching import free_port
from coherer_queues.ledger import Totals


class Central:
    def __init__(self, folder: Path, shim: Path) -> None:
        self.machine, self.port = Machine(folder, shim), free_port()
        self._db = "--db", f"sqlite:///{self.machine.disk}/central.db"
        headers = {"Authorization": f"Bearer {self.add('operator', 'auditor')}"}
        address = f"http://127.0.0.1:{self.port}"
        self._client = httpx.Client(base_url=address, headers=headers, trust_env=False)

    def add(self, kind: str, name: str) -> str:
        adding = self.machine.start(
            "central", f"add-{kind}", name, *self._db, stdout=subprocess.PIPE
        )
        return adding.communicate()[0].decode().strip()

    def _get(self, path: str, **query: Any) -> Any:
        return self._client.get(path, params=query or None).raise_for_status().json()

    def start(self) -> None:
        self.machine.start("central", "serve", *self._db, "--port", str(self.port))
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            with contextlib.suppress(httpx.HTTPError):
                self._get("/api/v1/nodes")
                return
            time.sleep(0.2)
        raise StuckError(f"central did not answer in {PATIENCE_S:g} s")

    def check(self, name: str, totals: Totals) -> Iterator[str]:
        """That every record of a node which has stopped is here, once."""
        if self._get(f"/api/v1/nodes/{name}/ledger") != totals.summary():
            yield "1: central's ledger is not the node's"
        in_gaps, path = 0, f"/api/v1/nodes/{name}/gaps"
        while path:
            page = self._get(path)
            in_gaps, path = in_gaps + sum(gap["count"] for gap in page["gaps"]), page["next"]
        if in_gaps != (dropped := sum(totals.dropped.values())):
            yield f"1: central's gap records hold {in_gaps} frames, and not {dropped}"
        reported = self._get("/api/v1/drops", node=name, from_ns=0, to_ns=2**62)["total"][
            "produced"
        ]
        if reported != totals.produced:
            yield f"1: central's reports hold {reported} frames, and not {totals.produced}"
