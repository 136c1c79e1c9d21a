"""Each setting, declared once. The TOML file, the flags and docs/settings.md come from here."""

import importlib.util
import ipaddress
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple
from urllib.parse import parse_qs, urlsplit

import msgspec
from msgspec import inspect

from coherer_core.efforts import EffortChoice
from coherer_core.records.gaps import Word
from coherer_core.sections import Section, Text, about
from coherer_dsp.radios.tuning import RadioControls
from coherer_node.protocols.declaration import port_setting, url_format
from coherer_node.protocols.registry import (
    DEFAULT,
    FORMATS_BY_NAME,
    MAP_INPUTS,
    MERGER_INPUTS,
    PROTOCOLS,
)
from coherer_queues.queue.rules import Classes, QueueRules, SpillRules

METRICS_PORT = 9109

FORMATS = tuple(dict.fromkeys(name for protocol in PROTOCOLS.values() for name in protocol.formats))
ALIASES = {alias: name for name, form in FORMATS_BY_NAME.items() for alias in form.aliases}
if TYPE_CHECKING:
    ProtocolName = str
    OutputName = str
else:
    ProtocolName = Literal[tuple(PROTOCOLS)]
    OutputName = Literal[("jsonl", *FORMATS, "none")]
FormatName = Literal["cu8", "cs8", "cs16", "cf32"]
Port = Annotated[int, msgspec.Meta(ge=1, le=65535)]
Field = tuple[str, Any, Any]  # a setting's name, type and default
MAP_READERS = ", or ".join(p.map.read_by for p in PROTOCOLS.values() if p.map and p.map.read_by)


def _check_url(url: str, schemes: tuple[str, ...], name: str = "url", port: bool = False) -> None:
    parts = urlsplit(url)
    if (
        parts.scheme not in schemes
        or not parts.hostname
        or parts.port == 0
        or (port and parts.port is None)
        or re.search(r"\s", url)
    ):
        forms = " or ".join(f"{scheme}://HOST{':PORT' * port}" for scheme in schemes)
        raise ValueError(f"`{name}` must be {forms}")


def _with_our_name(url: str) -> str:
    scheme, mark, rest = url.partition("://")
    name, plus, transport = scheme.partition("+")
    return ALIASES.get(name, name) + plus + transport + mark + rest


def canonical_uuid(text: str, where: str) -> str:
    """The error leaves the text out, as a UUID with one slip in it is still a secret."""
    groups = "-?".join(f"([0-9a-f]{{{digits}}})" for digits in (8, 4, 4, 4, 12))
    if not (match := re.fullmatch(groups, text.strip().strip("{}\"'").lower())):
        raise ValueError(
            f"{where} is not a UUID, which is 32 hex digits in groups of 8-4-4-4-12 "
            "with nothing else"
        )
    return "-".join(match.groups())


def url_uuid(url: str) -> str | None:
    given = parse_qs(urlsplit(url).query).get("uuid")
    return canonical_uuid(" ".join(given), "the uuid in a URL of `connect`") if given else None


def on_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _port(name: str, description: str) -> Field:
    meaning = about(f"{description}; 0 is none.", ge=0, le=65535)
    return port_setting(name), Annotated[int, meaning] | None, None


def _protocols_output_fields() -> Iterator[Field]:
    """Yield the fields of `[output]` for the installed protocols' inputs and formats."""
    for name, map_input in MAP_INPUTS.items():
        yield _port(name, f"Take {map_input.content} for the map here")
    for source in MERGER_INPUTS.values():
        title = source.format_title
        taken = f"Take other receivers' {title} on these ports, for the map and feeds."
        fetched = f"Fetch another receiver's {title} from each tcp://HOST:PORT."
        yield source.ports_setting, Annotated[tuple[Port, ...], about(taken, max_length=8)], ()
        yield source.urls_setting, Annotated[tuple[Text, ...], about(fetched, max_length=32)], ()
    for name in (*FORMATS, "jsonl"):
        yield _port(name, f"Serve {name} on this port")


def _extended(base: type[Section], fields: Iterable[Field]) -> Any:
    """Return a subclass of the section with the fields that the installed protocols bring."""
    name = base.__name__.removeprefix("_")
    return msgspec.defstruct(name, fields, bases=(base,), module=__name__, kw_only=True)


class Input(Section, frozen=True):
    path: Annotated[
        Text | None,
        about(
            "What `run` reads: rtlsdr, hackrf, rtl_tcp://HOST:PORT, zmq://HOST:PORT, "
            "zmq-pull://HOST:PORT, udp://HOST:PORT, a named pipe, or - for standard input. "
            "Unset: the first radio."
        ),
    ] = None
    protocol: Annotated[ProtocolName, about("What to decode.")] = DEFAULT
    format: Annotated[
        FormatName | None, about("The samples' format, if the file does not give it.")
    ] = None
    rate_hz: Annotated[float | None, about("Samples a second, if the file does not give it.")] = (
        None
    )

    centre_hz: (
        Annotated[
            float, about("The samples' centre frequency, if not the protocol's.", ge=0, le=1e11)
        ]
        | None
    ) = None
    swap_iq: Annotated[bool, about("Q comes before I.")] = False
    audio: Annotated[
        bool, about("The samples are a receiver's audio: 16-bit mono, if they have no header.")
    ] = False


class Record(Section, frozen=True):
    folder: Annotated[Text | None, about("Keep the latest samples here, as SigMF.")] = None
    max_bytes: Annotated[int, about("The most that they take up.", ge=100_000)] = 1_000_000_000


class Link(Section, frozen=True):
    listen: Annotated[
        Text | None, about("Run only the decoder, and take frames at tcp://ADDRESS:PORT.")
    ] = None
    connect: Annotated[
        Text | None, about("Run only the DSP stage, and send frames to tcp://HOST:PORT.")
    ] = None
    key_file: Annotated[
        Text | None, about("This end's .key_secret file, from `coherer keygen`.")
    ] = None
    peer_key_file: Annotated[Text | None, about("The other end's .key file.")] = None

    def __post_init__(self) -> None:
        if self.listen and self.connect:
            raise ValueError("give `listen` or `connect`, not both")
        if (self.key_file is None) != (self.peer_key_file is None):
            raise ValueError("give both `key_file` and `peer_key_file`, or neither")
        if self.address:
            _check_url(self.address, ("tcp",), "listen" if self.listen else "connect", port=True)
            if not (self.key_file or on_loopback(self.address)):
                raise ValueError(
                    "a link beyond loopback needs `key_file` and `peer_key_file`, "
                    "which 'coherer keygen' makes"
                )

    @property
    def address(self) -> str | None:
        return self.listen or self.connect


class Decoding(Section, frozen=True):
    effort: Annotated[
        EffortChoice,
        about(
            "The most work to spend on hearing more. What does not fit is a loss, except under "
            "`auto`, which does as much of `max` as fits."
        ),
    ] = "balanced"
    threads: Annotated[int, about("Decoding threads; 0 is one for each core.", ge=0, le=256)] = 0
    block_s: (
        Annotated[
            float,
            about(
                "A live node gathers samples for this long: more costs less CPU, and delays "
                "messages. Unset: 0.2 at fast or while it sheds work, and else 0.05.",
                ge=0.005,
                le=0.5,
            ),
        ]
        | None
    ) = None
    max_frames_per_s: (
        Annotated[
            float,
            about("Try at most this many frames a second, whatever they cost.", gt=0, le=1e12),
        ]
        | None
    ) = None
    max_cpu: (
        Annotated[
            float,
            about("Use at most this many cores, and hear the most for that.", ge=0.01, le=1024),
        ]
        | None
    ) = None
    watch: Annotated[
        tuple[str, ...],
        about("Drop the frames of these targets or callsigns last.", max_length=1000),
    ] = ()
    lat: (
        Annotated[float, about("The receiver's latitude, in degrees north.", ge=-90, le=90)] | None
    ) = None
    lon: (
        Annotated[float, about("The receiver's longitude, in degrees east.", ge=-180, le=180)]
        | None
    ) = None

    def __post_init__(self) -> None:
        if (self.lat is None) != (self.lon is None):
            raise ValueError("give both `lat` and `lon`, or neither")

    @property
    def receiver(self) -> tuple[float, float] | None:
        return None if self.lat is None or self.lon is None else (self.lat, self.lon)


class _Output(Section, frozen=True):
    format: Annotated[OutputName, about("How messages are written to standard output.")] = "jsonl"
    host: Annotated[Text, about("The address on which the ports listen.")] = "127.0.0.1"
    http_port: (
        Annotated[int, about("Serve the node's own page here; 0 is none.", ge=0, le=65535)] | None
    ) = None
    uuid: Annotated[Text | None, about("The station's UUID, for the aggregators.")] = None
    uuid_file: Annotated[Text | None, about("A file that holds the station's UUID.")] = None
    reduce_interval_s: Annotated[
        float, about("A reduced feed repeats each value at most this often.", ge=0, le=15)
    ] = 0.25
    connect: Annotated[
        tuple[Text, ...],
        about("Send to each FORMAT://HOST:PORT, or FORMAT+udp://HOST:PORT.", max_length=32),
    ] = ()
    map: Annotated[Text | None, about(f"A folder for the files that {MAP_READERS} read.")] = None
    buffer_bytes: Annotated[int, about("What may wait for each consumer.", ge=4096, le=2**30)] = (
        1_000_000
    )

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "connect", tuple(map(_with_our_name, self.connect)))
        for url in self.connect:
            _check_url(url, (urlsplit(url).scheme or "FORMAT",), "connect", port=True)
            if (form := FORMATS_BY_NAME.get(url_format(url))) and form.dialogue:
                _check_url(url, (url_format(url),), "connect", port=True)  # a UUID needs TCP
                url_uuid(url)
        for source in MERGER_INPUTS.values():
            for url in getattr(self, source.urls_setting):
                _check_url(url, source.url_schemes, source.urls_setting, port=True)
        if self.uuid is not None:
            canonical_uuid(self.uuid, "`uuid`")


if TYPE_CHECKING:
    Output = _Output
else:
    Output = _extended(_Output, _protocols_output_fields())


class Node(Section, frozen=True):
    mission: Annotated[Word, about("A label for all that the node records from now on.")] = ""
    state: Annotated[Text | None, about("The folder for the ledger and the spill.")] = None
    metrics_port: (
        Annotated[
            int,
            about(
                f"Prometheus metrics on 127.0.0.1; 0 is none. Unset: {METRICS_PORT} for `run`.",
                ge=0,
                le=65535,
            ),
        ]
        | None
    ) = None
    warn_share: Annotated[
        float, about("Warn while more than this share of messages is lost.", ge=0, le=1)
    ] = 0.01
    drain_s: Annotated[
        float, about("How long a stop may spend on draining the queue.", ge=0, le=3600)
    ] = 3.0
    hang_s: Annotated[
        float, about("Restart a stage that makes no progress for this long.", ge=1, le=3600)
    ] = 5.0


class Central(Section, frozen=True):
    url: Annotated[
        Text | None, about("The central server, such as https://central.example:8700.")
    ] = None
    token: Annotated[Text | None, about("The node's token, from `coherer central add-node`.")] = (
        None
    )
    ca_file: Annotated[Text | None, about("Certificates to trust, if not the usual ones.")] = None

    def __post_init__(self) -> None:
        if (self.url is None) != (self.token is None):
            raise ValueError("give both `url` (--central) and `token`, or neither")
        if self.url is not None:
            _check_url(self.url, ("http", "https"))
        if self.token is not None and not re.fullmatch(r"[!-~]+", self.token):
            raise ValueError("`token` has a space or a character that no token has")
        if self.ca_file is not None:
            import ssl  # which takes 3 MB

            try:
                ssl.create_default_context(cafile=self.ca_file)
            except OSError as error:
                raise ValueError(f"`ca_file` cannot be used ({error})") from None


class Mqtt(Section, frozen=True):
    url: Annotated[
        Text | None, about("A broker, as mqtt://user:password@host:port or mqtts://.")
    ] = None
    topic: Annotated[str, about("The start of each topic.", pattern=r"^[^#+\x00]{1,200}$")] = (
        "coherer"
    )

    def __post_init__(self) -> None:
        if self.url is not None:
            _check_url(self.url, ("mqtt", "mqtts"))
            if importlib.util.find_spec("paho") is None:
                raise ValueError("`url` needs the mqtt extra: pip install '.[mqtt]'")


class Outbox(Section, frozen=True):
    max_bytes: Annotated[int, about("The most that it keeps.", ge=1_000_000)] = 512_000_000
    max_age_s: Annotated[float, about("How long positions and events wait.", ge=60, le=1e9)] = (
        72 * 3600.0
    )
    raw: Annotated[
        Literal["off", "drop-oldest", "drop-newest"],
        about("Send raw messages too, with this policy."),
    ] = "off"


class _Settings(Section, frozen=True):
    version: Annotated[Literal[1], about("The version of this file's format.")] = 1
    input: Input = Input()
    radio: RadioControls = RadioControls()
    record: Record = Record()
    link: Link = Link()
    decoder: Decoding = Decoding()
    queue: QueueRules = QueueRules()
    classes: Classes = Classes()
    spill: SpillRules = SpillRules()
    output: Output = Output()
    node: Node = Node()
    central: Central = Central()
    mqtt: Mqtt = Mqtt()
    outbox: Outbox = Outbox()


if TYPE_CHECKING:
    Settings = _Settings
else:
    Settings = _extended(
        _Settings, [(n, p.settings, p.settings()) for n, p in PROTOCOLS.items() if p.settings]
    )


class Setting(NamedTuple):
    name: str  # as in "queue.max_frames"
    kind: inspect.Type
    default: Any
    description: str


def declared(section: inspect.Type | None = None, prefix: str = "") -> Iterator[Setting]:
    section = section or inspect.type_info(Settings)
    assert isinstance(section, inspect.StructType)
    for field in section.fields:
        kind, description = field.type, ""
        if isinstance(kind, inspect.StructType):
            yield from declared(kind, f"{prefix}{field.name}.")
            continue
        while isinstance(kind, inspect.Metadata | inspect.UnionType):
            if isinstance(kind, inspect.UnionType):
                kind = kind.types[0]  # the other is None
            else:
                description = (kind.extra_json_schema or {}).get("description", description)
                kind = kind.type
        yield Setting(prefix + field.encode_name, kind, field.default, description)
