"""Make the links of a page, so that one range and one set of filters follow the operator."""

from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fastapi import Query, Request

from coherer_central.formatting import clock
from coherer_core.buckets import ceiling

FORM_TIME = "%Y-%m-%dT%H:%M:%S"
RANGE, FILTERS = ("last", "start", "end"), ("node", "group", "mission")


def accept_parameters(
    node: Annotated[list[str], Query(default_factory=list)], group: str = "", mission: str = "",
    last: str = "", start: str = "", end: str = "", sort: str = "", page: str = "",
) -> None:  # fmt: skip
    """Declare the parameters that every page takes, if only to hand them on in its links."""


def during(from_ns: int, to_ns: int | None = None) -> dict[str, str]:
    """Return the parameters of a fixed range, or of one that runs on to the present."""
    end = {"end": clock(ceiling(max(to_ns, from_ns + 1), 1), FORM_TIME)} if to_ns else {}
    return {"start": clock(from_ns, FORM_TIME)} | end


class Links:
    """Links from one request's page. A change of None or "" removes a parameter."""

    def __init__(self, request: Request) -> None:
        self.path = request.url.path
        parts = request.scope["raw_path"], request.scope["query_string"]
        self.address: str = b"?".join(filter(None, parts)).decode("latin-1")  # as it was asked for
        self._pairs = [pair for pair in request.query_params.multi_items() if pair[1]]
        self._queries: dict[object, str] = {}  # A map has the same one in a thousand links.

    @property
    def has_range(self) -> bool:
        """Return whether the operator has chosen a range, in place of each page's default."""
        return any(name in RANGE for name, _ in self._pairs)

    def value(self, name: str) -> str:
        return dict(self._pairs).get(name, "")

    def carried(self, *without: str) -> list[tuple[str, str]]:
        """Return the range and the filters, as the hidden fields of a form need them."""
        return [pair for pair in self.own(*without) if pair[0] in RANGE + FILTERS]

    def own(self, *without: str) -> list[tuple[str, str]]:
        """Return the parameters of this page, except for the number of a table's page."""
        return [pair for pair in self._pairs if pair[0] not in (*without, "page")]

    @staticmethod
    def _query(pairs: list[tuple[str, str]], changes: dict[str, Any]) -> str:
        replaced = {*changes, *(RANGE if changes.keys() & RANGE else ())}
        kept = [pair for pair in pairs if pair[0] not in replaced]
        return urlencode([*kept, *(pair for pair in changes.items() if pair[1])], True, ":")

    def to(self, path: str, name: object = None, **changes: Any) -> str:
        """Return a link to another page, or to the page of one `name` under that path."""
        path += "" if name is None else "/" + quote(str(name), safe="")
        if (key := tuple(changes.items())) not in self._queries:
            self._queries[key] = self._query(self.carried(), changes)
        return f"{path}?{self._queries[key]}".removesuffix("?")

    def here(self, **changes: Any) -> str:
        """Return a link to this page, which also keeps its search and its order."""
        return f"?{self._query(self.own(), changes)}"
