import random

import sqlalchemy as sa

from coherer_central.storage.database import Database
from coherer_central.storage.upserts import LARGEST_SUM, upsert

RULES = {
    "add": ("count", "amount"), "peak": ("most",), "least": ("fewest",), "union": ("mask",),
    "replace": ("class",), "fill": ("name",),
}  # fmt: skip
TEXTS = "", "a", 'it\'s "100%s" {} \\ ? :name', "Zürich \U0001f6f0"


def test_rows_written_together_equal_rows_written_one_by_one(db_url):
    table = sa.Table(
        "sums", sa.MetaData(), sa.Column("key", sa.Text, primary_key=True),
        *(sa.Column(name, sa.BigInteger) for name in ("count", "most", "fewest", "mask")),
        sa.Column("amount", sa.Double), sa.Column("class", sa.Text), sa.Column("name", sa.Text),
    )  # fmt: skip
    chance = random.Random(1)
    rows = [
        {name: chance.choice(TEXTS) for name in ("key", "class", "name")}
        | {name: chance.randrange(2**62) for name in ("most", "fewest")}
        | {"count": chance.randrange(2**59), "amount": chance.randrange(99) / 8}
        | {"mask": 1 << chance.randrange(40), "not a column": 1}
        for _ in range(30)
    ]
    database, found = Database(db_url), []
    with database.writing() as db:
        table.create(db)
        for size in (1, 7, 30):
            db.execute(table.delete())
            for first in range(0, len(rows), size):
                upsert(db, table, rows[first : first + size], **RULES)
            found.append({row["key"]: dict(row) for row in db.execute(table.select()).mappings()})
    database.engine.dispose()
    assert found[0] == found[1] == found[2]
    assert {key: row["count"] for key, row in found[0].items()} == {
        key: min(sum(row["count"] for row in rows if row["key"] == key), LARGEST_SUM)
        for key in TEXTS
    }
