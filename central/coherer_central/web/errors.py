"""Answer an error with JSON for a script, or with a page that explains it."""

from http import HTTPStatus

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from coherer_central.web import ignored
from coherer_central.web.guards import FieldError
from coherer_central.web.pages.links import Links
from coherer_central.web.pages.rendering import page
from coherer_core.errors import InputError

A_TIME = "give a date and a time in UTC, such as 2030-01-31 14:30"
HINTS = {"start": A_TIME, "end": A_TIME, "last": "give a whole number of seconds, such as 3600"}


def respond(request: Request, error: Exception) -> Response:
    """Answer an error. A page has a sentence beside each field that was given a wrong value."""
    status, detail, headers, by_field = 503, "the database is not answering", None, {}
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
        by_field = {error.field: detail} if isinstance(error, FieldError) else {}
    elif isinstance(error, RequestValidationError):
        wrong = {str(each["loc"][-1]): each["msg"] for each in error.errors()}
        status, detail = 400, "; ".join(f"{name}: {text}" for name, text in wrong.items())
        by_field = {name: HINTS.get(name, "this link is damaged") for name in wrong}
    elif isinstance(error, InputError):
        status, detail = 409, str(error)
    if request.url.path.startswith(("/api/", "/metrics", "/openapi", "/healthz")):
        answer: Response = JSONResponse({"detail": detail}, status, headers)
    elif status == 401:
        after = Links(request).address if request.method == "GET" else "/"
        answer = page(request, "login", status, refused=False, after=after)
    else:
        phrase = HTTPStatus(status).phrase
        answer = page(request, "error", status, detail=detail, phrase=phrase, errors=by_field)
    return ignored.with_warnings(request, answer)
