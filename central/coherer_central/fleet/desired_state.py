"""The rules of a node's desired state: what commands make of it, and what the node confirms.

Nothing here does I/O. adr/N-ADR-013.md gives the reasons.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from coherer_core.uplink.exchange import SETTINGS, Change, Refusal, result_of
from coherer_core.uplink.status import Setup

PENDING = "pending"
NEVER_NS = 2**62  # the expiry of an undo, and of a state that holds no waiting command
NO_GAIN = "it has no radio whose gain it can set"
NO_SHEDDING = (
    "its release has no CPU limit, and cannot be sent the effort auto or the policy decimate; "
    "upgrade it"
)
CACHED_STATES = 256  # A large fleet shares few states, so each is worked out once.


class Step(NamedTuple):
    """One command in force at a node."""

    batch: int
    change: Change
    refusals: tuple[Refusal, ...] = ()
    expires_ns: int = NEVER_NS  # when it leaves the state, unless the node has confirmed it


class State(msgspec.Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """The settings that a node should have in place of its own, and how far it has them."""

    change: Change = Change()  # It holds nothing that the node is known to refuse.
    # The batch from which each setting has its value, and the batch of the last `reset`.
    sources: tuple[tuple[str, int], ...] = ()
    refusals: tuple[Refusal, ...] = ()  # of the last command that named each setting
    confirmed: bool = True  # The node has reported this state's revision.
    pending: tuple[str, ...] = ()  # the settings that the node may have with another value
    expires_ns: int = NEVER_NS  # The state must be summed again from this time.

    def after(self, step: Step) -> "State":
        """Return the state with one more command. A refused part changes no setting."""
        usable = step.change.without(step.refusals)
        sources = {"reset": step.batch} if usable.reset else dict(self.sources)
        sources |= dict.fromkeys(usable.settings, step.batch)
        named = SETTINGS if usable.reset else step.change.settings
        standing = (refusal for refusal in self.refusals if refusal.setting not in named)
        return State(
            self.change.then(usable), tuple(sources.items()), (*standing, *step.refusals),
            expires_ns=min(self.expires_ns, step.expires_ns),
        )  # fmt: skip

    def replacing(self, earlier: "State") -> "State":
        """Return this state as the unconfirmed successor of `earlier`."""
        changed = (
            name for name in SETTINGS if getattr(self.change, name) != getattr(earlier.change, name)
        )
        return self.doubting([*earlier.pending, *changed])

    def doubting(self, names: Iterable[str]) -> "State":
        """Return the state as unconfirmed, with these settings pending too."""
        return replace(self, confirmed=False, pending=tuple(sorted({*self.pending, *names})))

    def as_confirmed(self) -> "State":
        return replace(self, confirmed=True, pending=(), expires_ns=NEVER_NS)

    def state_of(self, name: str) -> str | None:
        """Return `pending`, `applied` or a refusal, or None if the setting is not commanded."""
        if name in self.pending:
            return PENDING
        refusals = [refusal for refusal in self.refusals if refusal.setting == name]
        return result_of(refusals) if refusals or name in self.change.settings else None


def summed(steps: Iterable[Step]) -> State:
    """Return the state that some commands add up to, the oldest first."""
    return functools.reduce(State.after, steps, State())


def unreadable(change: Change, setup: Setup) -> list[Refusal]:
    """Return a refusal for each setting that the node's status says it must not be sent.

    A node of an earlier release could not read an acknowledgement that held such a setting.
    """
    refusals = []
    if change.gain_db is not None and not setup.takes_gain:
        refusals.append(Refusal("gain_db", NO_GAIN))
    if not setup.sheds_work:
        refusals += [Refusal(name, NO_SHEDDING) for name in change.shedding_settings]
    return refusals


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


read_state = functools.lru_cache(CACHED_STATES)(msgspec.json.Decoder(State).decode)
read_change = functools.lru_cache(CACHED_STATES)(msgspec.json.Decoder(Change).decode)
read_refusals = functools.lru_cache(CACHED_STATES)(msgspec.json.Decoder(tuple[Refusal, ...]).decode)
