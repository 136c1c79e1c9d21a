"""The URLs to which a stream connects, under names that hold no secret."""

from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qs, urlsplit

from coherer_node.config.plan import Plan
from coherer_node.config.settings import url_uuid
from coherer_node.protocols.registry import FORMATS_BY_NAME

MAX_HOST_CHARACTERS = 253  # the longest name that DNS allows


@dataclass(frozen=True)
class Destination:
    """The parts of a URL to which a stream connects. `name` is safe to log and to report."""

    name: str
    format: str
    incoming: bool  # whether the node fetches messages there, instead of sending them
    udp: bool
    host: str
    port: int
    ignored: str  # a warning that names the URL's unused parts, or an empty string
    uuid: str | None = field(default=None, repr=False)

    @classmethod
    def of(cls, url: str, input_name: str = "") -> Self:
        """Parse a URL of `output.connect`, or a URL from which the named input fetches."""
        parts = urlsplit(url)
        format_name, _, udp = (input_name or parts.scheme).partition("+")
        host, port = parts.hostname or "", parts.port or 0
        direction = f"{input_name} from" if input_name else f"{parts.scheme} to"
        name = f"{direction} {host[:MAX_HOST_CHARACTERS]}:{port}"
        form = FORMATS_BY_NAME.get(format_name)
        uuid = url_uuid(url) if form and form.dialogue else None
        extras = {
            "user": "@" in parts.netloc,
            "path": parts.path.strip("/"),
            "query": parse_qs(parts.query, True).keys() - {"uuid"} if uuid else parts.query,
            "fragment": parts.fragment,
        }
        # The warning leaves out the text of these parts, which may hold a password or a key.
        given = " and ".join(f"the {part}" for part, text in extras.items() if text)
        used = f"{'tcp' if input_name else 'FORMAT'}://HOST:PORT{'?uuid=UUID' * bool(uuid)}"
        ignored = f"ignoring {given} in the URL of {name}: only {used} is used" if given else ""
        return cls(name, format_name, bool(input_name), bool(udp), host, port, ignored, uuid)


def fetched_receivers(plan: Plan) -> list[Destination]:
    """Return the other receivers from which the stream fetches messages."""
    source = plan.protocol.merger_input
    return [Destination.of(url, source.name) for url in plan.fetched_urls] if source else []
