"""Measure how much of central's disk one node's records take.

Usage: python -m coherer_bench.benchmarks.storage [TARGETS]

A simulated node hears TARGETS moving targets at all times, each for 20 minutes. An hour of its
records goes into SQLite. The size of each kind of row is then multiplied by the time for which
central keeps that kind.
"""

import random
import sys
import tempfile

from coherer_bench.benchmarks.fleet_nodes import report_records
from coherer_central import maintenance
from coherer_central.ingest.rows import Retention, Rows
from coherer_central.storage import disk, tiers
from coherer_central.storage.database import Database
from coherer_core.buckets import BUCKET_NS, SECOND_NS
from coherer_core.records.kinds import AnyRecord, Point, Positions, Targets
from coherer_node.protocols.registry import DEFAULT

START_NS, HOUR_NS = 1_800_000_000 * SECOND_NS, 3600 * SECOND_NS
IN_RANGE_S = 1200  # how long each target is heard
UNPACKED_HOURS = 1.2  # the longest that positions stay in central before it packs them
PACKED_AFTER_HOURS = 2  # By then central has packed all of the hour's positions.
PRUNED_AFTER_HOURS = 8  # By then central has deleted the hour's 5 s buckets.

# The tracks are straight lines with noise, since their regularity sets how well they compress.
ORIGIN_DEG = 47, 8
MAX_SPEED_DEG_PER_S = 2e-3
POSITION_NOISE_DEG = 5e-5
ALTITUDE_STEP_FT = 25


def _bucket_records(targets: int, at_s: int, noise: random.Random) -> list[AnyRecord]:
    """Return the node's records for the bucket that starts `at_s` into the hour."""
    from_ns, tracks, tallies = START_NS + at_s * SECOND_NS, {}, {}
    for n in range(targets):
        visit, whole_s = divmod(at_s + n * IN_RANGE_S // targets, IN_RANGE_S)
        # A visit has the same seed in every bucket, and so keeps its name and its velocity.
        course, jitter_s = random.Random(visit * targets + n), noise.random()
        name, elapsed_s = f"{course.getrandbits(24):06x}", whole_s + jitter_s
        position = []
        for origin in ORIGIN_DEG:
            speed = course.uniform(-MAX_SPEED_DEG_PER_S, MAX_SPEED_DEG_PER_S)
            position.append(origin + speed * elapsed_s + noise.gauss(0, POSITION_NOISE_DEG))
        lat, lon = (round(degrees, 5) for degrees in position)
        feet = ALTITUDE_STEP_FT * round(800 + course.uniform(-0.5, 0.5) * elapsed_s)
        tracks[name] = [Point(from_ns // 10**6 + int(1000 * jitter_s), lat, lon, feet)]
        tallies[name] = noise.randrange(10, 90), 0
    return [
        *report_records(1, from_ns),
        Positions(from_ns=from_ns, to_ns=from_ns + BUCKET_NS, protocol=DEFAULT, tracks=tracks),
        Targets(from_ns=from_ns, to_ns=from_ns + BUCKET_NS, protocol=DEFAULT, tallies=tallies),
    ]


def _megabytes(database: Database) -> float:
    return disk.usage(database).database_bytes / 1e6


def main(targets: int = 100) -> None:
    with tempfile.TemporaryDirectory() as folder:
        database = Database(f"sqlite:///{folder}/db")
        noise, retention = random.Random(1), Retention()
        empty_mb = _megabytes(database)
        for minute_s in range(0, 3600, 60):
            rows = Rows(retention, START_NS + HOUR_NS)
            for at_s in range(minute_s, minute_s + 60, 5):
                for record in _bucket_records(targets, at_s, noise):
                    rows.add(1, record)
            with database.writing() as db:
                rows.write(db)
        sizes_mb = [_megabytes(database) - empty_mb]
        for hours in (PACKED_AFTER_HOURS, PRUNED_AFTER_HOURS):
            while maintenance.prune(database, retention, START_NS + hours * HOUR_NS):
                pass
            sizes_mb.append(_megabytes(database) - empty_mb)
    fresh_mb, packed_mb, pruned_mb = sizes_mb
    recent_mb = (fresh_mb - packed_mb) * UNPACKED_HOURS
    recent_mb += (packed_mb - pruned_mb) * tiers.KEPT_S[5] / 3600
    total_mb = recent_mb + 24 * pruned_mb * retention.position_days
    print(f"{24 * pruned_mb:.1f} MB a day, and {recent_mb:.0f} MB for the last hours")
    print(f"{total_mb:.0f} MB for {retention.position_days:g} days")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
