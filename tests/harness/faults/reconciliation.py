"""Check at the end that central has each of a node's records once, or reports it as lost."""

from collections import Counter
from collections.abc import Iterator

from tests.harness.faults.audit import terms
from tests.harness.faults.node import Node


def _compare(what: str, found: dict[str, int], expected: Counter[str]) -> Iterator[str]:
    for term, count in expected.items():
        if found[term] != count:
            yield f"1: {what} has {found[term]} {term}, and not {count}"


def reconcile(node: Node) -> Iterator[str]:
    central, history = node.central, node.history
    ledger, expected = central.ask(f"/nodes/{node.central_name}/ledger"), terms(node.totals)
    if not history.copied and ledger != node.totals.summary():
        yield f"1: central's ledger is {ledger}, and the node's {node.totals.summary()}"
    expected.update(history.elsewhere)
    frames = ledger["frames"] | {"dropped": sum(ledger["frames"]["dropped"].values())}
    yield from _compare("central's ledger", ledger | frames, expected)
    expected.subtract(history.lost)
    report = central.ask("/drops", node=node.central_name, from_ns=0, to_ns=2**62)
    yield from _compare("central's drop report", report["total"], expected)
    in_gaps = sum(gap.count for gap in central.gaps(node.central_name, "frames"))
    if in_gaps != expected["dropped"]:
        yield f"1: central's gap records hold {in_gaps} frames, and not {expected['dropped']}"
    if ("clone" in central.node(node.central_name)["alerts"]) and not history.copied:
        yield "central mistakes the node for a clone"
