"""Add to each minute's tally the 5 s buckets in which its target was heard or dropped."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

WHOLE_MINUTE = "4095"  # twelve bits


def upgrade() -> None:
    for name, default in (
        ("identifiable", "0"), ("heard_mask", WHOLE_MINUTE), ("dropped_mask", WHOLE_MINUTE)
    ):  # fmt: skip
        column = sa.Column(name, sa.BigInteger, nullable=False, server_default=default)
        op.add_column("tallies", column)
    # The masks of recent minutes can be rebuilt from the 5 s tallies that are still kept.
    for mask, count in (("heard_mask", "messages"), ("dropped_mask", "dropped")):
        op.execute(
            f"""
            UPDATE tallies SET {mask} = COALESCE((
                SELECT SUM(CASE WHEN fine.{count} > 0
                    THEN 1 << CAST((fine.start_ns - tallies.start_ns) / 5000000000 AS INTEGER)
                    ELSE 0 END)
                FROM tallies AS fine
                WHERE fine.target = tallies.target AND fine.tier_s = 5
                    AND fine.start_ns BETWEEN tallies.start_ns AND tallies.start_ns + 55000000000
                    AND fine.node = tallies.node AND fine.mission = tallies.mission
                HAVING SUM(fine.{count}) = tallies.{count}
            ), {WHOLE_MINUTE})
            WHERE tier_s = 60 AND start_ns >= (SELECT MIN(start_ns) FROM tallies WHERE tier_s = 5)
            """
        )
