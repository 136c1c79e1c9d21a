"""Made-up traffic: who sends when, and the frames that a node makes of it."""

import random

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import CLEAN, FRAME, FrameClass
from coherer_core.frames.signal import SampleFormat, Signal
from tests.harness.fleet_sim.truth import BUCKET

SIGNAL = Signal("modes", SampleFormat.CU8, 2.4e6)
MISSIONS = ("", "survey", "night watch")
SHARED = 0xABC000  # in range of every node. The others are in range of one.
NOISE = 1 << 24
FLOOD = 70  # messages in a step, which is more than a queue holds
# For each of a node's targets: its chance of sending in a step, and its most messages if it does.
HABITS = ((1.0, 6), (0.8, 3), (0.5, 2), (0.05, 1))
AWAY_SHARE, SPELL_NS = 0.3, 20 * BUCKET  # of spells in which a target sends nothing

Burst = tuple[int, int]  # its capture time, and its target


def targets_of(node: int) -> list[int]:
    return [0x400000 + 16 * node + n for n in range(len(HABITS))]


def callsign(target: int) -> str:
    return f"SIM{target % 9973}"


def _sent(target: int, habit: tuple[float, int], step_ns: int) -> list[Burst]:
    """The same for whoever listens. Times are from the step's start."""
    chance = random.Random(step_ns + target)
    away = random.Random(step_ns // SPELL_NS * NOISE + target).random() < AWAY_SHARE
    count = chance.randint(1, habit[1]) * (chance.random() < habit[0] and not away)
    return [(chance.randrange(BUCKET), target) for _ in range(count)]


def bursts(node: int, step_ns: int, flooded: bool, chance: random.Random) -> list[Burst]:
    own = targets_of(node)
    senders = [*zip(own, HABITS, strict=True), (SHARED, HABITS[1])]
    found = [burst for target, habit in senders for burst in _sent(target, habit, step_ns)]
    found += [(chance.randrange(BUCKET), NOISE) for _ in range(chance.randrange(6))]
    found += [(chance.randrange(BUCKET), own[0]) for _ in range(FLOOD * flooded)]
    return sorted(found)


def batch_of(found: list[Burst], first_seq: int, mission: str) -> Batch:
    """A chance is 0 or 1, so an estimate must be exact. `channel` holds the true mission."""
    frames = np.zeros(len(found), FRAME)
    frames["seq"] = frames["sample"] = first_seq + np.arange(len(found))
    frames["captured_ns"], frames["target"] = ([burst[n] for burst in found] for n in (0, 1))
    real = frames["target"] != NOISE
    frames["chance"], frames["flags"] = real, CLEAN * real
    frames["snr_db"] = np.where(real, 8 + frames["captured_ns"] % 17, 4)
    frames["frame_class"] = np.where(real, FrameClass.POSITION, FrameClass.OTHER)
    frames["channel"] = MISSIONS.index(mission)
    return Batch(SIGNAL, frames, np.zeros(0, np.int8), np.zeros(0, np.uint8))


def position(target: int, at_ns: int) -> tuple[float, float, int]:
    """Each flies a circle in an hour."""
    angle = at_ns / 1e9 * 2 * np.pi / 3600 + target
    return 47 + float(np.sin(angle)) / 2, 8 + float(np.cos(angle)), 30_000
