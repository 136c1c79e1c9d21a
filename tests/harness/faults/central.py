"""Run the fleet's central server on a `Machine`, and query it as an operator."""

import contextlib
import subprocess
from pathlib import Path
from typing import Any

import httpx
import msgspec

from coherer_core.records.gaps import Gap
from tests.harness.faults.machine import Machine
from tests.harness.faults.ports import unused_port
from tests.harness.faults.waiting import until


class Central:
    def __init__(self, folder: Path, shim: Path) -> None:
        self.machine, self.port = Machine(folder, shim), unused_port()
        self._db = "--db", f"sqlite:///{self.machine.disk}/central.db"
        headers = {"Authorization": f"Bearer {self.add('operator', 'auditor')}"}
        address = f"http://127.0.0.1:{self.port}/api/v1"
        self._client = httpx.Client(base_url=address, headers=headers, trust_env=False)

    def add(self, kind: str, name: str) -> str:
        adding = self.machine.start(
            "central", f"add-{kind}", name, *self._db, stdout=subprocess.PIPE
        )
        return adding.communicate()[0].decode().strip()

    def start(self) -> None:
        self.machine.start("central", "serve", *self._db, "--port", str(self.port))
        self.ask("/nodes")

    def ask(self, path: str, command: object = None, **query: Any) -> Any:
        return self.request(path, command, **query).json()

    def request(
        self, path: str, command: object = None, headers: Any = None, **query: Any
    ) -> httpx.Response:
        """Repeat a request until it succeeds, since central may have a fault of its own."""
        method, answers = "GET" if command is None else "POST", []

        def answered() -> bool:
            with contextlib.suppress(httpx.HTTPError):
                response = self._client.request(
                    method, path, params=query or None, json=command, headers=headers
                )
                answers.append(response.raise_for_status())
            return bool(answers)

        until(f"central's answer to {path}", answered)
        return answers[0]

    def node(self, name: str) -> dict[str, Any]:
        """Return a node's entry in the list of nodes, or an empty dict if it has none yet."""
        return next((node for node in self.ask("/nodes")["nodes"] if node["name"] == name), {})

    def gaps(self, name: str, kind: str) -> list[Gap]:
        gaps, path = [], f"/nodes/{name}/gaps?kind={kind}"
        while path:
            page = self.ask(path.removeprefix("/api/v1"))
            gaps += msgspec.convert(page["gaps"], list[Gap])
            path = page["next"]
        return gaps
