"""A live node, started as a user starts one."""

import contextlib
import json
import sqlite3
import subprocess

from coherer_bench.inspection import node_processes
from coherer_core.uplink.status import Status
from coherer_node.state.store import Store
from tests.support.running import COHERER, LATE_KERNEL, balances, until


def in_stages(code):
    """Return a sitecustomize.py that runs `code` as each stage starts, with `name` and `stream`."""
    return f"""
from coherer_node.supervision import stage
def main(name, config, channel, main=stage.main):
    exec({code!r}, {{"name": name, "stream": config.plan.stream}})
    main(name, config, channel)
stage.main = main
"""


class Node:
    def __init__(self, folder, *arguments, rate=("--rate", 2_400_000), **options):
        self.folder, self.state = folder, folder / "state"
        flags = [*rate, "--state", self.state, "--summary", folder / "summary.json"]
        with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
            options = {"stdout": out, "stderr": err, **options}
            self.process = subprocess.Popen([COHERER, *map(str, [*arguments, *flags])], **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def stages(self):
        running = node_processes(self.process.pid)
        return {name: running[name].pid for name in ("dsp", "decoder") if name in running}

    def snapshot(self):
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(Store(self.state, read_only=True)) as store,
        ):
            status, gaps = store.snapshot()
            assert status.totals.balances
            assert sum(gap.count for gap in gaps if gap.kind == "frames") == sum(
                status.totals.dropped.values()
            )
            return status
        return Status()

    def decodes_more(self):
        before = self.snapshot().totals.decoded
        return until(lambda: self.snapshot().totals.decoded > before)

    def records(self, kind):
        records = map(json.loads, (self.folder / "out").read_text().splitlines())
        return [record for record in records if record["type"] == kind]

    @property
    def log(self):
        return (self.folder / "err").read_text()

    def finish(self, stop=None):
        """Wait for the end, and return the summary."""
        if stop:
            self.process.send_signal(stop)
        assert self.process.wait(90) == 0, self.log
        assert "Traceback" not in self.log, self.log
        assert LATE_KERNEL not in self.log, self.log
        summary = json.loads((self.folder / "summary.json").read_text())
        assert balances(summary)
        return summary
