"""Warn of the parameters of a request that had no effect. The request is still answered."""

from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any

import msgspec
from fastapi import Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute

HEADER = "X-Warning"
# These two limits keep the headers within a proxy's 4 kB.
MAX_WARNINGS = 8
MAX_NAME_CHARACTERS = 40
REPEATABLE = "node"


def warnings(request: Request) -> list[str]:
    """Return the warnings about a request's parameters."""
    found = list(getattr(request.state, "ignored", {}).values())
    more = len(found) - MAX_WARNINGS
    return found[:MAX_WARNINGS] + ([f"{more} more were ignored"] if more > 0 else [])


def _warn(request: Request, name: str, text: str) -> None:
    """Record a parameter's first warning. The name is escaped to ASCII, to be fit for a header."""
    shown = ascii(name)
    shown = shown if len(shown) <= MAX_NAME_CHARACTERS else shown[:MAX_NAME_CHARACTERS] + "..."
    request.state.ignored = getattr(request.state, "ignored", {})
    request.state.ignored.setdefault(name, text.replace("NAME", shown, 1))


def unused(request: Request, names: Iterable[str], why: str) -> None:
    """Warn of parameters that the route takes, but has no use for in this request."""
    for name in names:
        if request.query_params.get(name):
            _warn(request, name, f"the parameter NAME was ignored: {why}")


def check_names(request: Request, known: list[str]) -> None:
    """Warn of parameters that are unknown, or repeated with different values."""
    takes = f"this takes {', '.join(known) or 'none'}"
    for name in request.query_params:
        if name not in known:
            _warn(request, name, f"the unknown parameter NAME was ignored: {takes}")
        elif name != REPEATABLE and len(set(request.query_params.getlist(name))) > 1:
            _warn(request, name, "the parameter NAME was repeated: only the last was used")


def with_warnings(request: Request, response: Response, in_body: bool = True) -> Response:
    """Add each warning to a response as a header, and under `warnings` if the body is JSON."""
    if found := warnings(request):
        for text in found:
            response.headers.append(HEADER, text)
        if in_body and response.headers.get("content-type") == "application/json":
            response.body = msgspec.json.encode(
                msgspec.json.decode(response.body, type=dict[str, msgspec.Raw])
                | {"warnings": found}
            )
            response.headers["content-length"] = str(len(response.body))
    return response


def _parameters(dependant: Dependant) -> Iterator[str]:
    for dependency in dependant.dependencies:
        yield from _parameters(dependency)
    yield from (field.alias for field in dependant.query_params)


class WarningRoute(APIRoute):
    """A route that warns of any parameter that its endpoint's signature does not have."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        known = list(dict.fromkeys(_parameters(self.dependant)))

        async def answer(request: Request) -> Response:
            check_names(request, known)
            # The OpenAPI document is not in the schema itself, and must not gain a key.
            return with_warnings(request, await handler(request), self.include_in_schema)

        return answer
