"""Decide whether a stream is running, from its folder's lock and its last checkpoint.

The lock shows whether a supervisor is alive. The file `supervisor` holds that supervisor's id,
which shows whether the checkpoint is its own decoder's or is left from an earlier run.
"""

import contextlib
from enum import StrEnum
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from coherer_core.private_files import create_private
from coherer_core.uplink.condition import describe_ending, diagnose, duration
from coherer_core.uplink.status import Source
from coherer_node.state.store import Checkpoint

FILE = "supervisor"
STALLED_S = 5.0  # A working decoder writes a checkpoint at least once a second.


class Holder(msgspec.Struct, frozen=True):
    """The supervisor that locked a state folder last."""

    id: str
    has_decoder: bool  # If not, the decoder and the ledger are on another machine.
    version: Literal[1] = 1


class State(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    STALLED = "stalled"
    STOPPING = "stopping"
    STOPPED = "stopped"


class Liveness(NamedTuple):
    """A stream's state, with sentences that explain the state."""

    state: State
    reason: str
    condition: str | None = None  # only while this machine's decoder is reporting


def note_holder(folder: Path, supervisor_id: str, has_decoder: bool) -> None:
    """Record the supervisor that has just locked the folder. A full disk leaves no record."""
    with contextlib.suppress(OSError):
        (folder / FILE).unlink(missing_ok=True)
        create_private(folder / FILE)
        (folder / FILE).write_bytes(msgspec.json.encode(Holder(supervisor_id, has_decoder)))


def read_holder(folder: Path) -> Holder | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / FILE).read_bytes(), type=Holder)
    return None


def judge(locked: bool, holder: Holder | None, last: Checkpoint, age_s: float) -> Liveness:
    """Return the state of a stream whose last checkpoint is `age_s` seconds old."""
    status = last.status
    if holder and not holder.has_decoder:
        remote = "This machine has the DSP stage. The ledger is on the decoder's machine."
        return Liveness(State.RUNNING if locked else State.STOPPED, remote)
    if holder:
        is_own = holder.id == last.supervisor_id
    else:
        is_own = bool(last.supervisor_id or status.at_ns) and not (locked and status.stopped)
    if not locked:
        if not is_own:
            return Liveness(State.STOPPED, "The node ended before its decoder had started.")
        if status.stopped:
            return Liveness(State.STOPPED, f"{describe_ending(status)}.")
        return Liveness(
            State.STOPPED,
            "The node ended with no last checkpoint, as after a kill, a crash or a power cut.",
        )
    if not is_own:
        return Liveness(State.STARTING, "The decoder is loading or compiling its kernels.")
    if status.stopped:
        why = f", because {status.ended_by}" * bool(status.ended_by)
        return Liveness(State.STOPPING, f"The node is sending its last records{why}.")
    if age_s > STALLED_S:
        return Liveness(
            State.STALLED,
            f"The decoder has written no checkpoint for {duration(round(age_s))}. "
            "It has hung, is being restarted, or cannot write to its disk.",
        )
    condition, reason = diagnose(status, age_s)
    if status.health.source == Source.STOPPING:
        return Liveness(State.STOPPING, reason, condition)
    return Liveness(State.STARTING if status.health.starting else State.RUNNING, reason, condition)
