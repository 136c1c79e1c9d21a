"""Synthetic Mode S traffic for the fleet simulation, in which every frame's message is known."""

import random
from typing import NamedTuple

import numpy as np

from coherer_core.buckets import Span
from coherer_core.frames.batch import Batch
from coherer_core.frames.header import CLEAN, FRAME, FrameClass
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_decoder.messages import Observation, message_type
from coherer_node.pipeline.worker import JobResult
from tests.harness.fleet_sim.node import Node
from tests.harness.fleet_sim.truth import BUCKET

SIGNAL = Signal("modes", SampleFormat.CU8, 2.4e6)
MESSAGE = message_type(14)
MISSIONS = ("", "survey", "night watch")
SHARED = 0xABC000  # This target is in range of every node.
BETWEEN = 0xABD000  # The target that is numbered n past this is in range of nodes n and n + 1.
MOORED = 0xABE000  # This target lies still, in range of every second node, and sends seldom.
MOORED_EVERY_NS = 8 * BUCKET
NOISE = 1 << 24  # the target of a frame that holds no message
MOST_NOISE_FRAMES = 5  # in a step
FLOOD = 70  # extra messages in each step of an overload, which is more than a queue holds
FLOODER = 0xF00D00  # the target that sends them
WRONG_GUESS = 1 << 23  # the bit in which the header of an unidentifiable frame has the wrong target


class Habit(NamedTuple):
    """How a target sends, and how strong it is."""

    chance: float  # of sending in a step
    most_messages: int  # in a step
    identifiable_share: float = 1.0  # of its frames; a node drops the others with no trace


HABITS = (
    Habit(1.0, 6), Habit(0.8, 3), Habit(0.5, 2), Habit(0.05, 1), Habit(1.0, 3, 0.0),
    Habit(1.0, 4, 0.4),
)  # fmt: skip
STRONG = 0  # the index in HABITS of the target whose holes must get definite answers
# Time is cut into spells, and a target is out of range for this share of them.
AWAY_SHARE, SPELL_NS = 0.3, 20 * BUCKET

Burst = tuple[int, int, bool]  # a capture time, a target, and whether the frame is identifiable


def targets_of(node_number: int) -> list[int]:
    return [0x400000 + 16 * node_number + n for n in range(len(HABITS))]


def is_strong(target: int) -> bool:
    return target != SHARED and target % 16 == STRONG


def callsign(target: int) -> str:
    return f"SIM{target % 9973}"


def place_of(node_number: int) -> tuple[float, float] | None:
    """Return a node's place. The fleet lies across the date line, and every fourth has no place."""
    if node_number % 4 == 3:
        return None
    return -17 + node_number / 50, (179.6, -179.7, 179.9)[node_number % 4]


def position(target: int, at_ns: int) -> tuple[float, float, int]:
    """Return a target's latitude, longitude and altitude. Most fly a circle in an hour."""
    angle = (target != MOORED) * at_ns / 1e9 * 2 * np.pi / 3600 + target
    lon = (float(np.cos(angle)) + 360) % 360 - 180
    return round(-17 + float(np.sin(angle)) / 2, 5), round(lon, 5), 30_000


def _sent(target: int, habit: Habit, step_ns: int) -> list[Burst]:
    """Return a target's bursts, timed from the step's start. Every node gets the same answer."""
    chance = random.Random(step_ns + target)
    away = random.Random(step_ns // SPELL_NS * NOISE + target).random() < AWAY_SHARE
    count = chance.randint(1, habit.most_messages) * (chance.random() < habit.chance and not away)
    return [
        (chance.randrange(BUCKET), target, chance.random() < habit.identifiable_share)
        for _ in range(count)
    ]


def batch_of(bursts: list[Burst], first_seq: int, mission: str) -> Batch:
    """Make a frame of each burst. The field `channel` carries the true mission, and
    `offset_hz` the true target.

    Each frame's chance is 0 or 1, so the node's estimate of its loss must be exact.
    """
    frames = np.zeros(len(bursts), FRAME)
    frames["seq"] = frames["sample"] = first_seq + np.arange(len(bursts))
    columns = np.array(bursts, np.int64).reshape(-1, 3).T
    frames["captured_ns"], frames["offset_hz"], is_identifiable = columns
    real = frames["offset_hz"] != NOISE
    frames["target"] = columns[1] ^ WRONG_GUESS * (real & (is_identifiable == 0))
    frames["chance"], frames["flags"] = real, CLEAN * (real & (is_identifiable == 1))
    frames["snr_db"] = np.where(real, 8 + frames["captured_ns"] % 17, 4)
    frames["frame_class"] = np.where(real, FrameClass.POSITION, FrameClass.OTHER)
    frames["channel"] = MISSIONS.index(mission)
    return Batch(SIGNAL, frames, np.zeros(0, np.int8), np.zeros(0, np.uint8))


class Air:
    """The traffic in range of one node."""

    step_ns, longest_opening_steps = BUCKET, 0

    def __init__(self, node_number: int) -> None:
        self._number, self._targets = node_number, targets_of(node_number)

    def capture(self, node: Node, span: Span, first_seq: int) -> Batch:
        chance, now_ns = node.chance, node.central.now_ns
        senders = [*zip(self._targets, HABITS, strict=True), (SHARED, HABITS[1])]
        senders += [(BETWEEN + n, HABITS[2]) for n in (self._number - 1, self._number) if n >= 0]
        bursts = [burst for target, habit in senders for burst in _sent(target, habit, now_ns)]
        if self._number % 2 == 0 and now_ns % MOORED_EVERY_NS == 0:
            bursts.append((BUCKET // 2, MOORED, True))
        extra = [NOISE] * chance.randint(0, MOST_NOISE_FRAMES)
        extra += [FLOODER] * FLOOD * node.overloaded
        bursts += [(chance.randrange(BUCKET), target, True) for target in extra]
        timed = [(span.from_ns + at_ns, *rest) for at_ns, *rest in sorted(bursts)]
        return batch_of(timed, first_seq, node.mission)

    def decode(self, batch: Batch) -> JobResult:
        real = np.flatnonzero(batch.frames["offset_hz"] != NOISE)
        messages = np.zeros(len(real), MESSAGE)
        messages["frame"] = real
        for field, source in (("target", "offset_hz"), ("captured_ns", "captured_ns")):
            messages[field] = batch.frames[source][real]
        latest = dict(messages[["target", "captured_ns"]].tolist())
        observations = [
            Observation(f"{target:06x}", at_ns, position(target, at_ns), callsign(target), "")
            for target, at_ns in latest.items()
        ]
        return JobResult(messages, None, observations, cpu_s=0.0)
