"""`python -m coherer_bench.benchmarks.storage [TARGETS]`: what a node costs central's disk.

A simulated node hears that many aircraft at all times, each for 20 minutes. An hour of its records
goes into SQLite, and each part's bytes are multiplied by the time for which it is kept.
"""

import random
import sys
import tempfile

from coherer_bench.benchmarks.fleet_load import reporting
from coherer_central import maintenance
from coherer_central.ingest.rows import Retention, Rows
from coherer_central.storage import disk, tiers
from coherer_central.storage.database import Database
from coherer_core.buckets import BUCKET_NS, SECOND_NS
from coherer_core.records.kinds import AnyRecord, Point, Positions, Targets

START_NS, HOUR_NS = 1_800_000_000 * SECOND_NS, 3600 * SECOND_NS
FLIGHT_S = 1200
UNPACKED_HOURS = 1.2  # at the most


def _bucket(targets: int, at_s: int, chance: random.Random) -> list[AnyRecord]:
    from_ns, tracks, tallies = START_NS + at_s * SECOND_NS, {}, {}
    for n in range(targets):
        flight, whole_s = divmod(at_s + n * FLIGHT_S // targets, FLIGHT_S)
        own, after_s = random.Random(flight * targets + n), chance.random()
        name, flown_s = f"{own.getrandbits(24):06x}", whole_s + after_s
        lat, lon = (
            round(at + own.uniform(-2e-3, 2e-3) * flown_s + chance.gauss(0, 5e-5), 5)
            for at in (47, 8)
        )
        feet = 25 * round(800 + own.uniform(-0.5, 0.5) * flown_s)
        tracks[name] = [Point(from_ns // 10**6 + int(1000 * after_s), lat, lon, feet)]
        tallies[name] = chance.randrange(10, 90), 0
    return [
        *reporting(1, from_ns),
        Positions(from_ns=from_ns, to_ns=from_ns + BUCKET_NS, protocol="modes", tracks=tracks),
        Targets(from_ns=from_ns, to_ns=from_ns + BUCKET_NS, protocol="modes", tallies=tallies),
    ]


def _megabytes(database: Database) -> float:
    return disk.usage(database).database_bytes / 1e6


def main(targets: int = 100) -> None:
    with tempfile.TemporaryDirectory() as folder:
        database, chance, retention = (
            Database(f"sqlite:///{folder}/db"),
            random.Random(1),
            Retention(),
        )
        empty = _megabytes(database)
        for minute_s in range(0, 3600, 60):
            rows = Rows(retention, START_NS + HOUR_NS)
            for at_s in range(minute_s, minute_s + 60, 5):
                for record in _bucket(targets, at_s, chance):
                    rows.add(1, record)
            with database.writing() as db:
                rows.write(db)
        sizes = [_megabytes(database) - empty]
        for hours in (2, 8):  # by when positions are packed, and the 5 s buckets are gone
            while maintenance.prune(database, retention, START_NS + hours * HOUR_NS):
                pass
            sizes.append(_megabytes(database) - empty)
    fresh, packed, lasting = sizes
    fixed = (fresh - packed) * UNPACKED_HOURS + (packed - lasting) * tiers.KEPT_S[5] / 3600
    whole = fixed + 24 * lasting * retention.position_days
    print(f"{24 * lasting:.1f} MB a day, and {fixed:.0f} MB for the last hours")
    print(f"{whole:.0f} MB for {retention.position_days:g} days")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
