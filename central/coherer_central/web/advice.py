"""Say what an operator can do about each cause of loss, and which command would do it."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import sqlalchemy as sa

from coherer_central.fleet import desired_store, node_state, roster
from coherer_central.fleet.command_log import reported_values
from coherer_central.fleet.desired_state import State, unreadable
from coherer_central.history.account import NEGLIGIBLE_MESSAGES
from coherer_core.records.reasons import EFFORT, OVERRUN, Policy, Reason
from coherer_core.uplink.exchange import Change
from coherer_core.uplink.remedies import REMEDIES

MAX_NODES = 50  # the worst, to which the buttons send


class Option(NamedTuple):
    """A command that would help, the words of its button, and what it would do."""

    change: Change
    button: str
    effect: str
    # Whether it would help a node that has these settings, beside not being in force there.
    suits: Callable[[dict[str, Any]], bool] = lambda _: True


DECIMATE = Option(
    Change(policy=Policy.DECIMATE), "Use decimate",
    "The policy decimate would keep the tracks, each at a lower rate.",
)  # fmt: skip
SPILL = Option(
    Change(policy=Policy.SPILL), "Use spill",
    "The policy spill would keep the frames on disk and decode them late, if the overload ends.",
)  # fmt: skip
SNR = Option(
    Change(policy=Policy.SNR), "Use snr",
    "The policy snr would keep more messages, since it drops the weakest frames first.",
    lambda settings: settings["policy"] != Policy.SPILL,
)  # fmt: skip
NO_LIMIT = Option(
    Change(max_cpu="none"), "Lift the CPU limit",
    "Without its CPU limit, a node could use the whole machine.",
)  # fmt: skip
AUTO = Option(
    Change(effort="auto"), "Use auto",
    "The effort auto would do as much as fits. It hears no more, but raises no alert for the rest.",
)  # fmt: skip
OPTIONS: dict[str, list[Option]] = {
    Reason.SNR: [NO_LIMIT, DECIMATE, SPILL],
    Reason.AGE: [NO_LIMIT, DECIMATE, SPILL],
    Reason.DECIMATE: [NO_LIMIT, SPILL],
    Reason.DROP_OLDEST: [NO_LIMIT, SNR, DECIMATE, SPILL],
    Reason.DROP_NEWEST: [NO_LIMIT, SNR, DECIMATE, SPILL],
    Reason.THROTTLE: [NO_LIMIT, DECIMATE, SPILL],
    Reason.SPILL_EXPIRED: [NO_LIMIT],
    EFFORT: [NO_LIMIT, AUTO],
    OVERRUN: [NO_LIMIT],
}


class Advice(NamedTuple):
    """The remedies for one cause. Each option has the nodes that it would help."""

    reason: str
    nodes: list[str]
    remedy: str
    options: list[tuple[Option, list[str]]]


def _would_help(option: Option, node: node_state.Node, desired: State) -> bool:
    if node.status is None or node.retired_ns or unreadable(option.change, node.status.setup):
        return False
    settings = reported_values(node.status) | desired.change.settings
    return option.suits(settings) and not option.change.settings.items() <= settings.items()


def on_losses(db: sa.Connection, report: dict[str, Any], now_ns: int) -> list[Advice]:
    """Return advice for each cause of loss or of blind time in a drop report, the worst first."""
    losers = defaultdict[str, list[str]](list)
    rows = [row for row in report["nodes"] if row["lost_by_reason"]][:MAX_NODES]
    for row in rows:
        for reason, lost in row["lost_by_reason"].items():
            losers[reason] += [row["node"]] * (lost >= NEGLIGIBLE_MESSAGES)
    ids = roster.ids_of(db, [row["node"] for row in rows])
    present = {node.name: node for node in node_state.exactly(db, now_ns, ids)}
    desired = desired_store.present(db, ids, now_ns)

    def helped(option: Option, names: list[str]) -> list[str]:
        own = (present[name] for name in names if name in present)
        return [n.name for n in own if _would_help(option, n, desired.get(n.id, State()))]

    costly = [c for c in report["causes"] if c["estimated_messages_lost"] >= NEGLIGIBLE_MESSAGES]
    found = []
    for reason in dict.fromkeys(row["policy"] for row in (*costly, *report["blind"])):
        options = [(option, helped(option, losers[reason])) for option in OPTIONS.get(reason, ())]
        if remedy := REMEDIES.get(reason):
            found.append(Advice(reason, losers[reason], remedy, [o for o in options if o[1]]))
    return found
