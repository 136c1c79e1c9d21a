"""The addresses of `output.connect` and `output.beast_in`, under names that hold no secret."""

from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qs, urlsplit

from coherer_node.config.settings import url_uuid
from coherer_node.protocols.declaration import BEAST_IN
from coherer_node.protocols.registry import FORMATS_BY_NAME


@dataclass(frozen=True)
class Destination:
    name: str
    format: str
    udp: bool
    host: str
    port: int
    ignored: str  # a warning, if the URL has parts that mean nothing
    uuid: str | None = field(default=None, repr=False)

    @classmethod
    def of(cls, url: str, incoming: bool = False) -> Self:
        parts = urlsplit(url)
        format_name, _, udp = (BEAST_IN if incoming else parts.scheme).partition("+")
        host, port = parts.hostname or "", parts.port or 0
        name = f"{f'{BEAST_IN} from' if incoming else f'{parts.scheme} to'} {host[:253]}:{port}"
        form = FORMATS_BY_NAME.get(format_name)
        uuid = url_uuid(url) if form and form.dialogue else None
        extras = {
            "user": "@" in parts.netloc,
            "path": parts.path.strip("/"),
            "query": parse_qs(parts.query, True).keys() - {"uuid"} if uuid else parts.query,
            "fragment": parts.fragment,
        }
        # Their text is left out, as it may hold a password or a key.
        given = " and ".join(f"the {part}" for part, text in extras.items() if text)
        used = f"{'tcp' if incoming else 'FORMAT'}://HOST:PORT{'?uuid=UUID' * bool(uuid)}"
        ignored = f"ignoring {given} in the URL of {name}: only {used} is used"
        return cls(name, format_name, bool(udp), host, port, ignored if given else "", uuid)
