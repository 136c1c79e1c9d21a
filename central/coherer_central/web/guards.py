"""The checks on every request: an operator's token, a valid range and a bounded body."""

from dataclasses import replace
from typing import Annotated

from fastapi import Depends, HTTPException, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from coherer_central.fleet import node_state, roster
from coherer_central.fleet.access import PERSON_ROLES, Holder, Role, holder_of, logged_in
from coherer_central.fleet.commanding import members_of
from coherer_central.history.selection import Selection
from coherer_central.storage.database import Database
from coherer_central.storage.tiers import HOUR_NS
from coherer_core.buckets import BUCKET_NS, Span, ceiling
from coherer_core.errors import InputError

COOKIE = "coherer_operator"
PROXY_SCHEMES = "basic", "digest", "negotiate", "ntlm"  # by which a proxy may check a browser too
MAX_FORM_BYTES = 64 << 10
# The earliest time is in 1973. Any recent time that is given in a larger unit falls below it.
EARLIEST_NS, LATEST_NS = 10**17, 2**62


class FieldError(HTTPException):
    """A wrong value of one parameter, which a page explains beside that parameter's field."""

    def __init__(self, status_code: int, field: str, detail: str) -> None:
        super().__init__(status_code, detail)
        self.field = field


def _database(request: Request) -> Database:
    return request.app.state.database


async def _now(request: Request) -> int:
    return request.app.state.clock()


Db = Annotated[Database, Depends(_database)]
Now = Annotated[int, Depends(_now)]  # read once for each request
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def offers_token(request: Request) -> bool:
    """Return whether a request has a token in its header. Its cookie then counts for nothing."""
    header = request.headers.get("authorization")
    return header is not None and header.partition(" ")[0].lower() not in PROXY_SCHEMES


def sender(request: Request, now_ns: int) -> Holder | None:
    """Return the holder of a request's token or else of its login, or None if that is not valid."""
    if not hasattr(request.state, "sender"):
        database, found = _database(request), None
        if offers_token(request):
            scheme, _, token = request.headers["authorization"].partition(" ")
            if scheme.lower() == "bearer":
                found = holder_of(database, token.strip(), now_ns)
        elif cookie := request.cookies.get(COOKIE):
            found = logged_in(database, cookie, now_ns)
        request.state.sender = found
    return request.state.sender


def operator(request: Request, bearer: Bearer, now_ns: Now) -> str:
    """Return the name of the person who made a request, or refuse it with 401 or 403."""
    if (holder := sender(request, now_ns)) is None:
        cause = ", and the one given is not valid" * offers_token(request)
        raise HTTPException(
            401, f"this needs an operator's token{cause}", {"WWW-Authenticate": "Bearer"}
        )
    if holder.role not in PERSON_ROLES:
        raise HTTPException(403, f"a {holder.role}'s token cannot read")
    if request.method != "GET" and holder.role is not Role.OPERATOR:
        raise HTTPException(403, "this token is read-only")
    # A browser sends the cookie with another site's form too, so check where the form came from.
    if request.method != "GET" and not bearer:
        origin = request.headers.get("origin", "").partition("://")[2]
        if (
            origin != request.headers.get("host")
            and request.headers.get("sec-fetch-site") != "same-origin"
        ):
            raise HTTPException(403, "this form came from another site")
    return holder.name


Operator = Annotated[str, Depends(operator)]


async def read_body(request: Request, limit: int) -> bytes:
    """Read a request's body, or refuse it with 413 once it exceeds `limit` bytes."""
    too_large = HTTPException(413, f"the body is over {limit} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > limit:
            raise too_large
    return bytes(body)


async def _small_body(request: Request) -> bytes:
    return await read_body(request, MAX_FORM_BYTES)


SmallBody = Annotated[bytes, Depends(_small_body)]


def named_node(name: str, database: Db, now_ns: Now) -> node_state.Node:
    with database.reading() as db:
        if node := node_state.named(db, name, now_ns):
            return node
    raise HTTPException(404, f"there is no node called {name!r}")


NamedNode = Annotated[node_state.Node, Depends(named_node)]


def select(
    database: Database,
    from_ns: int | None,
    to_ns: int | None,
    names: list[str],
    mission: str | None,
    now_ns: int,
    group: str = "",
) -> Selection:
    """Check a range, node names and a group, whose nodes add to those, and return the selection.

    The default range is the last hour. A `from_ns` of 0 means the beginning of the history.
    """
    for label, value in (("from_ns", from_ns), ("to_ns", to_ns)):
        if value and not EARLIEST_NS <= value <= LATEST_NS:
            looks = (
                "seconds, milliseconds or microseconds" if 0 < value < EARLIEST_NS else "no time"
            )
            raise HTTPException(
                400, f"{label} must be in Unix nanoseconds, and {value} looks like {looks}"
            )
    to_ns = ceiling(now_ns) + BUCKET_NS if to_ns is None else to_ns
    from_ns = max(to_ns - HOUR_NS, 0) if from_ns is None else from_ns
    if from_ns >= to_ns:
        raise FieldError(400, "end", "the range must end after it starts")
    with database.reading() as db:
        try:
            members = roster.ids_of(db, names)
        except InputError as error:
            raise FieldError(404, "node", str(error)) from None
        if group and not (in_group := db.scalars(members_of(group)).all()):
            raise FieldError(404, "group", f"there is no group called {group!r}")
        members = node_state.with_streams(db, *{*members, *(in_group if group else ())})
    return Selection(Span(from_ns, to_ns), now_ns, members, mission)


Names = Annotated[
    list[str],
    Query(alias="node", default_factory=list, description="A node; repeatable. Default: all."),
]
Time = Annotated[int | None, Query(description="Unix nanoseconds of capture.")]
Mission = Annotated[str | None, Query(description="Only the records with this mission's label.")]


def _selection(
    database: Db,
    now_ns: Now,
    names: Names,
    from_ns: Time = None,
    to_ns: Time = None,
    mission: Mission = None,
    protocol: Annotated[str | None, Query(description="Only this protocol's targets.")] = None,
    group: Annotated[str, Query(description="This group's nodes, beside any `node`.")] = "",
) -> Selection:
    chosen = select(database, from_ns, to_ns, names, mission, now_ns, group)
    return replace(chosen, protocol=protocol)


Chosen = Annotated[Selection, Depends(_selection)]
