"""Post one form at a time to a public database, and interpret its answer."""

import contextlib
import re
import ssl
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import NamedTuple

import httpx

from coherer_core.errors import in_words
from coherer_node.config.settings import Submit
from coherer_node.outbox.to_central import QUOTED_BYTES, TIMEOUT_S

READ_BYTES = 4096  # of an answer. A database says far less.
LONGEST_RETRY_S = 3600.0  # A server's Retry-After is limited to this.
REFUSALS = 400, 409, 413, 422  # the statuses with which a database refuses one message
# Databases answer a success with nothing, a word or JSON. A portal answers with a page or prose.
SUCCESS = re.compile(r'$|"?(ok|success|created|accepted)|[{\[]', re.I)
FAILURE = re.compile(r'error|\{\s*"errors?"\s*:\s*["\[{][^"\]}]', re.I)


class Verdict(Enum):
    """The meaning of an answer for the message that was posted."""

    ACCEPTED = auto()
    REFUSED = auto()  # The database will never take this message.
    DOUBTFUL = auto()  # Either the message or the server is at fault.
    UNDELIVERED = auto()  # The message is not at fault.


class Answer(NamedTuple):
    """The result of one post."""

    verdict: Verdict
    text: str = ""  # why the message was not accepted
    retry_s: float = 0.0  # the wait that the server asks for
    date_s: float | None = None  # the server's Unix time


def _judge(status: int, body: str) -> tuple[Verdict, str]:
    is_page = body.startswith("<")
    said = f"it answered {status} {'' if is_page else body[:QUOTED_BYTES]}".rstrip()
    if 200 <= status < 300:
        if FAILURE.match(body):
            return Verdict.DOUBTFUL, said
        if SUCCESS.match(body) or status == httpx.codes.CREATED:
            return Verdict.ACCEPTED, ""
        return (
            Verdict.UNDELIVERED,
            "the answer is not a database's; a captive portal may be in the way",
        )
    if 300 <= status < 400:
        return Verdict.UNDELIVERED, f"{said}, a redirection; check the URL, or for a captive portal"
    if status in (401, 403):
        return Verdict.UNDELIVERED, f"{said}; check submit.token"
    if status in REFUSALS:  # A page comes from a proxy or a portal, and may be for every message.
        return Verdict.DOUBTFUL if is_page else Verdict.REFUSED, said
    return (
        Verdict.DOUBTFUL if status == httpx.codes.INTERNAL_SERVER_ERROR else Verdict.UNDELIVERED,
        said,
    )


class ToDatabase:
    """A transport that posts a form to the URL in the settings, and follows no redirection."""

    def __init__(self, settings: Submit) -> None:
        self._url = settings.url or ""
        headers = {"Accept": "application/json, */*;q=0.1", "Accept-Encoding": "identity"}
        if settings.token:
            headers["Authorization"] = f"Token {settings.token}"
        self._client = httpx.Client(
            headers=headers, verify=ssl.create_default_context(), timeout=TIMEOUT_S
        )

    def __call__(self, form: dict[str, str]) -> Answer:
        body, date_s = b"", None
        try:
            with self._client.stream("POST", self._url, data=form) as response:
                for part in response.iter_raw():
                    if len(body := body + part) > READ_BYTES:
                        break
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            return Answer(Verdict.UNDELIVERED, in_words(error))
        with contextlib.suppress(ValueError, OverflowError):
            date_s = parsedate_to_datetime(response.headers.get("Date", "")).timestamp()
        asked = response.headers.get("Retry-After", "")
        retry_s = min(float(asked), LONGEST_RETRY_S) if asked.isdecimal() else 0.0
        text = body.decode("utf-8-sig", "replace").strip()
        return Answer(*_judge(response.status_code, text), retry_s, date_s)
