"""Sort and page the tables of a page, as its parameters `sort` and `page` ask.

Each parameter names its table: `sort=holes.-seconds` puts the longest holes first, and
`page=holes.2` shows the second page of them.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from coherer_central.web.pages.links import Links

PAGE_ROWS = 50  # More rows save paging, and make a large fleet's pages slower.
MAX_PAGES = 2000  # A page of alerts costs a little for each one before it.


def _comparable(value: Any) -> Any:
    """Return a key by which node2 comes before node10, whatever their case."""
    if not isinstance(value, str):
        return value
    parts = re.split(r"([0-9]{1,18})", value.casefold())
    return [int(part) if n % 2 else part for n, part in enumerate(parts)]


@dataclass(frozen=True)
class Table:
    """The order and the page that the operator asks of one table, and then that page's rows."""

    name: str
    size: int  # the rows of one page
    key: str = ""  # empty for the table's own order
    is_descending: bool = False
    number: int = 1
    count: int = 0  # the rows of all pages
    rows: Sequence[Any] = ()

    @classmethod
    def asked(
        cls, links: Links, name: str, keys: Collection[str], size: int | None = None
    ) -> "Table":
        """Read a table's parameters. `keys` are those by which it can be sorted."""
        sorted_table, _, key = links.value("sort").partition(".")
        key = key if sorted_table == name and key.removeprefix("-") in keys else ""
        page = re.fullmatch(rf"{re.escape(name)}\.([1-9][0-9]{{0,8}})", links.value("page"))
        number = min(int(page[1]), MAX_PAGES) if page else 1
        return cls(name, size or PAGE_ROWS, key.removeprefix("-"), key.startswith("-"), number)

    @property
    def part(self) -> slice:
        return slice((self.number - 1) * self.size, self.number * self.size)

    @property
    def last_number(self) -> int:
        return min(max(self.count - 1, 0) // self.size + 1, MAX_PAGES)

    def within(self, count: int) -> "Table":
        """Return the table with `count` rows in all, on its last page if the list has shrunk."""
        counted = replace(self, count=count)
        return replace(counted, number=min(self.number, counted.last_number))

    def of(self, rows: Sequence[Any]) -> "Table":
        """Return the table with one page of these rows. Rows that lack the key come last."""
        if self.key:
            values = [r[self.key] if isinstance(r, Mapping) else getattr(r, self.key) for r in rows]
            known = [n for n, value in enumerate(values) if value is not None]
            known.sort(key=lambda n: _comparable(values[n]), reverse=self.is_descending)
            unknown = [n for n, value in enumerate(values) if value is None]
            rows = [rows[n] for n in known + unknown]
        table = self.within(len(rows))
        return replace(table, rows=rows[table.part])
