"""The routes that need no login: logging in and out, joining the fleet, and central's health."""

import re
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse

from coherer_central.fleet import access, roster
from coherer_central.storage import disk
from coherer_central.web import ignored
from coherer_central.web.guards import COOKIE, Bearer, Db, Now, SmallBody
from coherer_central.web.pages.rendering import form_of, page

OWN_PATH = re.compile(r"/(?![/\\]|log(in|out))[!-~]*")  # a path that cannot lead to another site
NO_JOIN_TOKEN = "this needs a join token that has not expired"

router = APIRouter(route_class=ignored.WarningRoute, include_in_schema=False)


class Joining(msgspec.Struct):
    name: str


@router.get("/login")
def login(
    request: Request,
    database: Db,
    now_ns: Now,
    token: str = "",
    after: Annotated[str, Query(alias="next")] = "/",
) -> Response:
    """Log in with a token or a login link, and redirect to `next`, or else show the form."""
    after = after if OWN_PATH.fullmatch(after) else "/"
    if not (cookie := access.log_in(database, token.strip(), now_ns)):
        return page(request, "login", 401 if token else 200, refused=bool(token), after=after)
    if earlier := request.cookies.get(COOKIE):
        access.log_out(database, earlier)
    response, secure = RedirectResponse(after, 303), request.url.scheme == "https"
    response.set_cookie(COOKIE, cookie, access.LOGIN_S, httponly=True, secure=secure)
    return response


@router.post("/login")
def login_form(request: Request, database: Db, now_ns: Now, body: SmallBody) -> Response:
    form = form_of(body)
    return login(request, database, now_ns, form.get("token", ""), form.get("next", "/"))


@router.post("/logout")
def logout(request: Request, database: Db) -> Response:
    response = RedirectResponse("/login", 303)
    if cookie := request.cookies.get(COOKIE):  # another site's form does not bring the cookie
        access.log_out(database, cookie)
        response.delete_cookie(COOKIE)
    return response


@router.post("/api/v1/join")
def join(database: Db, now_ns: Now, bearer: Bearer, body: SmallBody) -> dict[str, Any]:
    """Enrol a node that has a join token, and return the node's own token."""
    holder = bearer and access.holder_of(database, bearer.credentials, now_ns)
    if not (bearer and holder and holder.role is access.Role.JOIN):
        raise HTTPException(401, NO_JOIN_TOKEN)
    try:
        name = msgspec.json.decode(body, type=Joining).name
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"this is not a node's name: {error}") from None
    with database.writing() as db:
        if token := roster.join(db, bearer.credentials, name, now_ns):
            return {"name": name, "token": token}
    raise HTTPException(401, NO_JOIN_TOKEN)  # the token was revoked meanwhile


@router.delete("/api/v1/join")
def withdraw(database: Db, now_ns: Now, bearer: Bearer) -> dict[str, Any]:
    """Take back the enrolment of a node that could not save the token that it was just given."""
    holder = bearer and access.holder_of(database, bearer.credentials, now_ns)
    if not (holder and holder.role is access.Role.NODE):
        raise HTTPException(401, "this needs a node's token")
    with database.writing() as db:
        roster.withdraw(db, holder.name, now_ns)
    return {"name": holder.name}


@router.get("/healthz")
def health(database: Db) -> dict[str, Any]:
    """Report the state of central's disk. The status is 503 if the database does not answer."""
    return {"status": "ok", "disk": "low" if disk.usage(database).warning else "ok"}
