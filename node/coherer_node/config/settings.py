"""Each setting, declared once. The TOML file, the flags and the reference come from here.

The `title` in an `about` is the placeholder for the value in the help. A number whose name ends in
its unit needs no title.
"""

import importlib.util
import ipaddress
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import parse_qs, urlsplit

import msgspec
from msgspec import inspect

from coherer_core.efforts import DEFAULT_EFFORT, EffortChoice
from coherer_core.errors import in_words
from coherer_core.records.gaps import Word
from coherer_core.sections import Section, Text, about
from coherer_dsp.radios.tuning import RadioControls
from coherer_node.config.schema import Setting, settings_of
from coherer_node.protocols.declaration import port_setting, url_format
from coherer_node.protocols.registry import (
    DEFAULT,
    FORMATS_BY_NAME,
    MAP_INPUTS,
    MERGER_INPUTS,
    PROTOCOLS,
)
from coherer_queues.queue.rules import Classes, QueueRules, SpillRules

METRICS_PORT = 9109  # the default for `run`

# These are the installed protocols' output formats, and other programs' names for them.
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
    """Raise ValueError unless the URL has one of the schemes, a host and, if asked, a port."""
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


def _check_token(token: str | None) -> None:
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise ValueError("`token` has a space or a character that no token has; copy it again")


def _resolve_alias(url: str) -> str:
    """Return the URL with coherer's name for its format, in place of another program's."""
    scheme, mark, rest = url.partition("://")
    name, plus, transport = scheme.partition("+")
    return ALIASES.get(name, name) + plus + transport + mark + rest


def canonical_uuid(text: str, where: str) -> str:
    """Return a UUID in lower case with hyphens, or raise a ValueError that names `where`.

    The error leaves the text out, since a mistyped UUID is still a secret.
    """
    groups = "-?".join(f"([0-9a-f]{{{digits}}})" for digits in (8, 4, 4, 4, 12))
    if not (match := re.fullmatch(groups, text.strip().strip("{}\"'").lower())):
        raise ValueError(
            f"{where} is not a UUID, which is 32 hex digits in groups of 8-4-4-4-12 "
            "with nothing else"
        )
    return "-".join(match.groups())


def url_uuid(url: str) -> str | None:
    """Return the UUID in a URL's query, or None if the query has none."""
    given = parse_qs(urlsplit(url).query).get("uuid")
    return canonical_uuid(" ".join(given), "the uuid in a URL of `connect`") if given else None


def on_loopback(url: str) -> bool:
    """Return whether the URL's host is a loopback address or `localhost`."""
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _port_field(name: str, description: str, usual: str) -> Field:
    """Return a port's field. `usual` names any ports that `run` opens if the field is unset."""
    default = f" Unset: {usual} for `run`. 0 turns it off." if usual else ""
    meaning = about(description + default, ge=0, le=65535)
    return port_setting(name), Annotated[int, meaning] | None, None


def _protocols_output_fields() -> Iterator[Field]:
    """Yield the fields of `[output]` for the installed protocols' inputs and formats."""
    for name, map_input in MAP_INPUTS.items():
        usual = " and ".join(map(str, map_input.usual_ports))
        description = f"Receive {map_input.content} on this TCP port, if there is a map."
        yield _port_field(name, description, usual)
    for source in MERGER_INPUTS.values():
        title = source.format_title
        taken = f"Receive other receivers' {title} on these TCP ports, for the map and feeds."
        fetched = f"Fetch other receivers' {title} from these URLs, each tcp://HOST:PORT."
        yield source.ports_setting, Annotated[tuple[Port, ...], about(taken, max_length=8)], ()
        urls = Annotated[tuple[Text, ...], about(fetched, title="URL", max_length=32)]
        yield source.urls_setting, urls, ()
    for name in (*FORMATS, "jsonl"):
        usual_port = FORMATS_BY_NAME[name].usual_port if name in FORMATS else 0
        yield _port_field(name, f"Serve {name} on this TCP port.", str(usual_port or ""))


def _extended(base: type[Section], fields: Iterable[Field]) -> Any:
    """Return a subclass of the section with the fields that the installed protocols bring."""
    name = base.__name__.removeprefix("_")
    return msgspec.defstruct(name, fields, bases=(base,), module=__name__, kw_only=True)


class Input(Section, frozen=True):
    """The source of the samples, and their protocol, format and tuning."""

    path: Annotated[
        Text | None,
        about(
            "The source of the samples for `run`: rtlsdr, hackrf, airspy, sdrplay, "
            "soapy:KEY=VALUE,... for any radio of SoapySDR, rtl_tcp://HOST:PORT, "
            "zmq://HOST:PORT, zmq-pull://HOST:PORT, udp://HOST:PORT, a named pipe, or - for "
            "standard input. Unset: the first radio found.",
            title="SOURCE",
        ),
    ] = None
    protocol: Annotated[ProtocolName, about("The kind of signal to decode.")] = DEFAULT
    format: Annotated[
        FormatName | None, about("The sample format, if the source does not give it.")
    ] = None
    rate_hz: Annotated[
        float | None,
        about(
            "The sample rate in Hz, such as 2.4M. Unset: the source's own rate if it has one, or "
            "else the protocol's usual rate."
        ),
    ] = None
    centre_hz: (
        Annotated[
            float,
            about(
                "The centre frequency of the samples in Hz, such as 436.5M, if that is not the "
                "protocol's own frequency.",
                ge=0,
                le=1e11,
            ),
        ]
        | None
    ) = None
    swap_iq: Annotated[bool, about("Each sample has Q before I.")] = False
    audio: Annotated[
        bool,
        about("The samples are a receiver's audio. With no header, they must be 16-bit mono."),
    ] = False


class Record(Section, frozen=True):
    """The rolling recording of a radio's latest samples."""

    folder: Annotated[
        Text | None, about("Keep the latest samples in this folder, as SigMF.", title="FOLDER")
    ] = None
    max_bytes: Annotated[
        int, about("The recorded samples take at most this many bytes.", ge=100_000)
    ] = 1_000_000_000


class Clips(Section, frozen=True):
    """The clips of samples that a node saves around an emergency, an overload or a request."""

    seconds: Annotated[
        float,
        about(
            "Keep this many seconds of samples in memory, and save them as a clip at an emergency, "
            "at the start of an overload, or on request. 0 turns clips off.",
            title="SECONDS",
            ge=0,
            le=900,
        ),
    ] = 0.0
    after_s: Annotated[
        float, about("A clip goes on for this many seconds after its reason.", ge=0, le=900)
    ] = 3.0
    folder: Annotated[
        Text | None,
        about(
            "Save clips in this folder. Unset: `clips` in the state folder, or in the working "
            "folder for a replay that keeps no state.",
            title="FOLDER",
        ),
    ] = None
    max_bytes: Annotated[
        int,
        about("The clips take at most this many bytes. Those of overloads go first.", ge=100_000),
    ] = 2_000_000_000
    max_per_day: Annotated[
        int,
        about(
            "Save at most this many clips in any 24 hours, and at most half of them for overloads.",
            ge=1,
            le=1000,
        ),
    ] = 24


class Link(Section, frozen=True):
    """The link between the two stages, when they run on different machines."""

    listen: Annotated[
        Text | None, about("Run only the decoder, and receive frames at tcp://ADDRESS:PORT.")
    ] = None
    connect: Annotated[
        Text | None, about("Run only the DSP stage, and send frames to tcp://HOST:PORT.")
    ] = None
    key_file: Annotated[
        Text | None, about("This machine's .key_secret file, from `coherer keygen`.")
    ] = None
    peer_key_file: Annotated[Text | None, about("The other machine's .key file.")] = None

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
    """The decoder's effort and limits, and the receiver's position."""

    effort: Annotated[
        EffortChoice,
        about(
            "How hard to work for weak and overlapping signals. Work that does not fit in the CPU "
            "counts as a loss, except under `auto`, which does as much of `max` as fits."
        ),
    ] = DEFAULT_EFFORT
    threads: Annotated[
        int, about("The number of decoding threads. 0 means one for each core.", ge=0, le=256)
    ] = 0
    block_s: (
        Annotated[
            float,
            about(
                "A live node gathers samples for this many seconds before it searches them. A "
                "longer block costs less CPU, and delays messages. Unset: 0.2 at the effort `fast` "
                "or while the node sheds work, and otherwise 0.07.",
                ge=0.005,
                le=0.5,
            ),
        ]
        | None
    ) = None
    max_frames_per_s: (
        Annotated[
            float,
            about("Decode at most this many frames a second, whatever they cost.", gt=0, le=1e12),
        ]
        | None
    ) = None
    max_cpu: (
        Annotated[
            float,
            about(
                "Use at most this many cores, such as 0.5. The node first sheds the work that "
                "gives the fewest messages.",
                title="CORES",
                ge=0.01,
                le=1024,
            ),
        ]
        | None
    ) = None
    watch: Annotated[
        tuple[str, ...],
        about(
            "Drop the frames of these targets or callsigns last.", title="TARGET", max_length=1000
        ),
    ] = ()
    lat: (
        Annotated[
            float,
            about(
                "The receiver's latitude, in degrees north. Central is told the place.",
                title="DEGREES",
                ge=-90,
                le=90,
            ),
        ]
        | None
    ) = None
    lon: (
        Annotated[
            float,
            about("The receiver's longitude, in degrees east.", title="DEGREES", ge=-180, le=180),
        ]
        | None
    ) = None

    def __post_init__(self) -> None:
        if (self.lat is None) != (self.lon is None):
            raise ValueError("give both `lat` and `lon`, or neither")

    @property
    def receiver(self) -> tuple[float, float] | None:
        return None if self.lat is None or self.lon is None else (self.lat, self.lon)


class _Output(Section, frozen=True):
    """The destinations of messages. `Output` adds the ports of the installed protocols."""

    format: Annotated[OutputName, about("The format of messages on standard output.")] = "jsonl"
    host: Annotated[Text, about("The address on which the ports listen.")] = "127.0.0.1"
    http_port: (
        Annotated[int, about("Serve the node's own web page on this TCP port.", ge=0, le=65535)]
        | None
    ) = None
    uuid: Annotated[
        Text | None, about("The UUID by which aggregators know this station.", title="UUID")
    ] = None
    uuid_file: Annotated[Text | None, about("A file that holds the station's UUID.")] = None
    exact_place: Annotated[
        bool,
        about("Show the station's exact place on the map and the page. False rounds it to 0.01°."),
    ] = True
    reduce_interval_s: Annotated[
        float,
        about("A reduced feed repeats a value at most once in this many seconds.", ge=0, le=15),
    ] = 0.25
    connect: Annotated[
        tuple[Text, ...],
        about(
            "Send messages to these URLs, each FORMAT://HOST:PORT or FORMAT+udp://HOST:PORT.",
            title="URL",
            max_length=32,
        ),
    ] = ()
    map: Annotated[
        Text | None,
        about(f"Write the map's files to this folder, for {MAP_READERS}.", title="FOLDER"),
    ] = None
    buffer_bytes: Annotated[
        int,
        about("At most this many bytes wait for each consumer of a feed.", ge=4096, le=2**30),
    ] = 1_000_000

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "connect", tuple(map(_resolve_alias, self.connect)))
        for url in self.connect:
            _check_url(url, (urlsplit(url).scheme or "FORMAT",), "connect", port=True)
            if (form := FORMATS_BY_NAME.get(url_format(url))) and form.dialogue:
                _check_url(url, (url_format(url),), "connect", port=True)  # A UUID needs TCP.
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
    """The node's state folder, metrics, warnings and time limits."""

    mission: Annotated[
        Word, about("A label for the node's reports, by which central filters them.", title="LABEL")
    ] = ""
    state: Annotated[
        Text | None,
        about(
            "The folder for the ledger and the spill. Unset: ~/.local/state/coherer for `run`.",
            title="FOLDER",
        ),
    ] = None
    metrics_port: (
        Annotated[
            int,
            about(
                "Serve Prometheus metrics on this TCP port of 127.0.0.1. "
                f"Unset: {METRICS_PORT} for `run`. 0 turns it off.",
                ge=0,
                le=65535,
            ),
        ]
        | None
    ) = None
    warn_share: Annotated[
        float, about("Warn while more than this fraction of messages is lost.", ge=0, le=1)
    ] = 0.01
    drain_s: Annotated[
        float,
        about("A stopping node decodes its queue for at most this many seconds.", ge=0, le=3600),
    ] = 3.0
    hang_s: Annotated[
        float, about("Restart a stage that makes no progress for this many seconds.", ge=1, le=3600)
    ] = 5.0


class Central(Section, frozen=True):
    """The central server to which the node reports."""

    url: Annotated[
        Text | None,
        about("Report to this central server, such as https://central.example:8700.", title="URL"),
    ] = None
    token: Annotated[
        Text | None,
        about("The node's token for central, from `coherer central add-node`.", title="TOKEN"),
    ] = None
    ca_file: Annotated[
        Text | None, about("Trust the certificates in this PEM file, in place of the usual ones.")
    ] = None

    def __post_init__(self) -> None:
        if (self.url is None) != (self.token is None):
            raise ValueError("give both `url` (--central) and `token`, or neither")
        if self.url is not None:
            _check_url(self.url, ("http", "https"))
        _check_token(self.token)
        if self.ca_file is not None:
            import ssl  # It takes 3 MB, which most nodes can save.

            try:
                ssl.create_default_context(cafile=self.ca_file)
            except OSError as error:
                raise ValueError(f"`ca_file` cannot be used ({in_words(error)})") from None


class Mqtt(Section, frozen=True):
    """The MQTT broker to which the node publishes its records."""

    url: Annotated[
        Text | None,
        about("Publish to this broker: mqtt://USER:PASSWORD@HOST:PORT, or mqtts:// for TLS."),
    ] = None
    topic: Annotated[
        str, about("Every topic starts with this prefix.", pattern=r"^[^#+\x00]{1,200}$")
    ] = "coherer"

    def __post_init__(self) -> None:
        if self.url is not None:
            _check_url(self.url, ("mqtt", "mqtts"))
            if importlib.util.find_spec("paho") is None:
                raise ValueError("`url` needs the mqtt extra: pip install '.[mqtt]'")


class Submit(Section, frozen=True):
    """The public database to which `run` submits messages, if their protocol has one."""

    url: Annotated[
        Text | None,
        about(
            "Submit messages to the database at this URL. It needs --callsign, --lat and --lon.",
            title="URL",
        ),
    ] = None
    callsign: Annotated[
        Text | None, about("The name by which the database knows this station.", title="CALL")
    ] = None
    token: Annotated[
        Text | None, about("The station's API token, if the database needs one.", title="TOKEN")
    ] = None

    def __post_init__(self) -> None:
        if self.url is not None:
            _check_url(self.url, ("http", "https"))
        call = self.callsign
        if call is not None and not (call.strip() and call.isprintable() and len(call) <= 45):
            raise ValueError("`callsign` must be 1 to 45 printable characters")
        _check_token(self.token)


class Outbox(Section, frozen=True):
    """The limits of the outbox, where records wait for central, MQTT and a database."""

    max_bytes: Annotated[int, about("The outbox keeps at most this many bytes.", ge=1_000_000)] = (
        512_000_000
    )
    max_age_s: Annotated[
        float,
        about("The outbox keeps positions and events for this many seconds.", ge=60, le=1e9),
    ] = 72 * 3600.0
    raw: Annotated[
        Literal["off", "drop-oldest", "drop-newest"],
        about("Send raw messages too, and drop them by this policy when the outbox is full."),
    ] = "off"


class _Settings(Section, frozen=True):
    """All of one stream's settings. `Settings` adds a table for each protocol that declares one."""

    version: Annotated[Literal[1], about("The version of this file's format.")] = 1
    input: Input = Input()
    radio: RadioControls = RadioControls()
    record: Record = Record()
    clips: Clips = Clips()
    link: Link = Link()
    decoder: Decoding = Decoding()
    queue: QueueRules = QueueRules()
    classes: Classes = Classes()
    spill: SpillRules = SpillRules()
    output: Output = Output()
    node: Node = Node()
    central: Central = Central()
    mqtt: Mqtt = Mqtt()
    submit: Submit = Submit()
    outbox: Outbox = Outbox()


if TYPE_CHECKING:
    Settings = _Settings
else:
    Settings = _extended(
        _Settings, [(n, p.settings, p.settings()) for n, p in PROTOCOLS.items() if p.settings]
    )


def declared(section: inspect.Type | None = None, prefix: str = "") -> Iterator[Setting]:
    """Yield the settings of a section, or by default all of a node's settings."""
    return settings_of(section or inspect.type_info(Settings), prefix)


DECLARED = {setting.name: setting for setting in declared()}
