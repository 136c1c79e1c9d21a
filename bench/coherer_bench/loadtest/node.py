"""The process of the node under test.

`python -m coherer_bench.loadtest.node FOLDER` runs the plan in FOLDER, and writes a summary there.
"""

import sys
from pathlib import Path

import msgspec

from coherer_node.config.plan import Plan
from coherer_node.supervision.streams import run_streams

PLAN, SUMMARY = "plan.json", "summary.json"


def main(folder: Path) -> int:
    plan = msgspec.json.decode((folder / PLAN).read_bytes(), type=Plan)
    return run_streams([plan], lambda s: (folder / SUMMARY).write_bytes(msgspec.json.encode(s)))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
