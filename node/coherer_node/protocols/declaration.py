"""All that coherer knows of a protocol. Each part is named as MODULE:NAME, and loads on use."""

import logging
import operator
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from coherer_core.errors import InputError
from coherer_core.records.gaps import word
from coherer_core.records.targets import target_key
from coherer_core.sections import Section

if TYPE_CHECKING:  # it loads Numba, which `--help` cannot wait for
    from coherer_core.frames.signal import Signal

log = logging.getLogger(__name__)

HTTP = "http"  # the name of the page's port, among those of the formats and the inputs


def sps(rate_hz: float) -> str:
    return f"{rate_hz / 1e6:g} Msps" if rate_hz >= 1e6 else f"{rate_hz / 1e3:g} ksps"


def mhz(frequency_hz: float) -> str:
    return f"{frequency_hz / 1e6:.10g} MHz"


def url_format(url: str) -> str:
    """The format that an entry of `output.connect` asks for."""
    return url.partition("://")[0].removesuffix("+udp")


def port_setting(name: str) -> str:
    """Return the key in `[output]` that gives the port of a format, a map input or the page."""
    return name.replace("-", "_") + "_port"


@dataclass(frozen=True)
class Format:
    """A way to write messages. Its writer takes their array or, with `fields`, their fields.

    A `reducer` is a class, made with `output.reduce_interval_s`. Its `select(messages)` returns
    those to write, and its `slow_down()` is called when a consumer asks for fewer.

    A `dialogue` is a class, made with the station's UUID or None. A file starts with its
    `identity`, and a TCP connection with its `greeting`. Its `hear(data, now_s)` returns whether
    the consumer asks for fewer messages, and its `answer(now_s)` goes before each write.
    """

    writer: str
    fields: bool = False
    usual_port: int = 0
    heartbeat: bytes = b""  # for an idle connection
    ending: bytes = rb"\n"  # a pattern that matches once for each message, up to its last byte
    skips: bool = False  # whether the writer has nothing for some messages
    binary: bool = False  # so that several streams cannot share standard output
    aliases: tuple[str, ...] = ()  # other programs' names for it, which `output.connect` takes
    reducer: str | None = None
    dialogue: str | None = None


@dataclass(frozen=True, kw_only=True)
class MapInput:
    """A port on which other programs send data that only the map shows.

    The input brings the setting `output.NAME_port` and the flag `--NAME-port`. For each connection
    the node makes `reader(tracker, client)`, where `client` is the sender's address. The reader's
    `read(data, now_s)` takes the next bytes, and returns a warning for the log or an empty string.
    """

    name: str
    content: str  # a plural noun for help and errors, such as "multilateration results"
    reader: str
    usual_ports: tuple[int, ...] = ()  # on which `run` listens if `output.map` is given


@dataclass(frozen=True, kw_only=True)
class Map:
    """The map of a protocol's targets, which the node keeps as JSON files."""

    tracker: str  # a subclass of `Tracker`
    targets: str  # a plural noun, such as "ships". The file TARGETS.json lists them.
    other_files: tuple[str, ...] = ()  # the tracker's other files
    read_by: str = ""  # the programs that read the files. Without any, `output.map` is refused.
    state_file: str | None = None  # the file in the state folder that holds `Tracker.kept()`
    duty_cycle: float = 1.0  # a message's mean power over its peak power, for stats.json
    min_counted_bytes: int = 0  # stats.json leaves out shorter messages
    input: MapInput | None = None


@dataclass(frozen=True, kw_only=True)
class MergerInput:
    """The names under which a node takes other receivers' messages for the protocol's `merger`.

    The node listens on `output.NAME_ports`, and fetches from the URLs in `output.NAME`.
    """

    name: str  # ends in "-in"
    format_title: str  # the format that the other receivers send, for help and warnings

    @property
    def urls_setting(self) -> str:
        return self.name.replace("-", "_")

    @property
    def ports_setting(self) -> str:
        return f"{self.urls_setting}_ports"

    @property
    def url_schemes(self) -> tuple[str, str]:
        return "tcp", self.name.removesuffix("-in")


@dataclass(frozen=True)
class Numbers:
    """Targets that are numbers of up to 32 bits."""

    pattern: str  # of one as a user types it
    base: int
    form: str  # with which `format` writes one
    example: str
    marked: int = 0  # a bit that sets a number apart, and is written as ~ before the rest

    def read(self, text: str) -> int:
        plain = text.strip().removeprefix("~")
        return int(plain, self.base) | self.marked * (plain != text.strip())

    def write(self, number: int) -> str:
        return "~" * bool(number & self.marked) + format(number & ~self.marked, self.form)


class Callsigns(NamedTuple):
    pattern: str  # of one in capitals
    example: str


class Coverage(NamedTuple):
    """What is known of a stream's samples before its protocol's frequency is."""

    rate_hz: float
    centres_hz: tuple[float, ...] = ()  # none if unknown, and several if its captures differ
    guessed: bool = False  # the centre is from a file's name, so it may be something else
    radio: bool = False  # with no centre, the resolver chooses where it is tuned
    audio: bool = False
    start_ns: int | None = None  # of a recording, or 0 if that is unknown. None if they are live.
    receiver: tuple[float, float] | None = None  # the station's latitude and longitude


class Resolution(NamedTuple):
    settings: Any  # what the three parts are given
    frequency_hz: float  # 0 if unknown
    centre_hz: float  # of the samples
    weights: dict[str, float] = {}  # of every target that the settings name, by its name


@dataclass(frozen=True)
class Resolver:
    """For a protocol whose settings name files, or give its frequency.

    `function(settings, coverage)` returns a `Resolution`, or raises InputError. It is called once,
    before the stages start. Its settings are of the type `result`, which msgspec can encode.
    """

    function: str
    result: type


@dataclass(frozen=True, kw_only=True)
class Protocol:
    title: str
    frequency_hz: float  # 0 if its resolver gives it
    bandwidth_hz: float  # of the samples, that it cannot do without
    usual_rate_hz: float
    rates_hz: tuple[float, float]
    demodulator: str
    decoder: str
    parser: str
    targets: Numbers | None = None  # without it, targets are names
    notices: str | None = None  # a function that reads callsigns and emergencies from messages
    callsigns: Callsigns | None = None  # if `notices` gives them, so that they can be watched
    formats: Mapping[str, Format] = field(default_factory=dict)  # besides jsonl
    settings: type[Section] | None = None  # its own table, which its three parts are given
    resolver: Resolver | None = None  # what turns that table into what they are given instead
    scene: str | None = None  # busy simulated traffic
    scene_flags: type[Section] | None = None  # the scene's own fields that `synth` can set
    scoring: str | None = None  # a module, if counting equal messages will not do
    map: Map | None = None
    page: str | None = None  # a package whose page.js and page.css add to the node's page
    merger: str | None = None  # a class that reads and checks other receivers' messages
    merger_input: MergerInput | None = None  # if a merger names none, the default protocol's
    routine: bytes = rb"\s"  # a pattern of what consumers may send back without a warning
    audio_rates_hz: tuple[float, float] | None = None  # if it can be read from a receiver's audio
    frame_rate_hz: float | None = None  # if its frames do not carry the radio's own samples
    frame_format: str | None = None  # likewise: the one sample format that its kernels read
    defaults: Mapping[str, Any] = field(default_factory=dict)  # of settings, by dotted name
    follower: str | None = None  # a class with the members of `messages.Follower`
    has_soft_bits: bool = True  # or else its frames have other bytes in their place
    slow_frames: bool = False  # one can take a second, so a job holds one for each thread
    feeds_late: bool = False  # whether the spill's messages go to its ports and connections too
    is_default: bool = False  # the first protocol that sets it is used without --protocol
    name: str = ""  # that of its entry point

    @property
    def has_map(self) -> bool:
        """Return whether `output.map` can write the map's files to a folder."""
        return bool(self.map and self.map.read_by)

    @property
    def map_input(self) -> MapInput | None:
        return self.map.input if self.map else None

    @property
    def input_names(self) -> list[str]:
        return [each.name for each in (self.map_input, self.merger_input) if each]

    @property
    def port_settings(self) -> dict[str, str]:
        """Return the key in `[output]` for each port that a stream can open, by the port's name."""
        names = *self.formats, "jsonl", *self.input_names, HTTP
        settings = {name: port_setting(name) for name in names}
        if self.merger_input:
            settings[self.merger_input.name] = self.merger_input.ports_setting
        return settings

    @property
    def target_form(self) -> Callable[[int], str] | None:
        return self.targets.write if self.targets else None

    def writes(self, name: str) -> bool:
        return name == "jsonl" or name in self.formats

    def has_fields(self, name: str) -> bool:
        """Whether the format is written from parsed messages."""
        return name == "jsonl" or (name in self.formats and self.formats[name].fields)

    def load(self, part: str) -> Any:
        """Import the part that a field names. A dot reaches a nested field: "map.tracker"."""
        if (path := operator.attrgetter(part)(self)) is None:
            raise InputError(f"{self.title} has no {part}")
        try:
            return pkgutil.resolve_name(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"cannot load the {part} of {self.title} ({error}); check its package"
            ) from error

    def rate(self, rate_hz: float | None, audio: bool = False) -> float:
        if rate_hz is None:
            log.info("assuming %s; give --rate if that is wrong", sps(self.usual_rate_hz))
            return self.usual_rate_hz
        low, high = self.audio_rates_hz if audio and self.audio_rates_hz else self.rates_hz
        if not low <= rate_hz <= high:
            raise InputError(
                f"{self.title} needs a sample rate from {sps(low)} to {sps(high)}, not "
                f"{rate_hz:g} Hz; give --rate in Hz, such as {self.usual_rate_hz:.0f}"
            )
        return float(rate_hz)

    def covered(self, centre_hz: float, rate_hz: float) -> bool:
        return abs(self.frequency_hz - centre_hz) + self.bandwidth_hz / 2 <= rate_hz / 2

    def takes(self, signal: "Signal") -> bool:
        """Whether its decoder can read the frames of such a signal.

        No decoder reads the offset or the mirroring, so any will do.
        """
        low, high = (self.frame_rate_hz,) * 2 if self.frame_rate_hz else self.rates_hz
        return (
            signal.protocol == self.name
            and low <= signal.rate_hz <= high
            and self.frame_format in (None, signal.sample_format.name.lower())
            and (self.audio_rates_hz is not None or not signal.audio)
        )

    def is_target(self, text: str) -> bool:
        if self.targets is None:
            return word(text) == text.strip() != ""
        return re.fullmatch(self.targets.pattern, text.strip()) is not None

    def callsign(self, text: str) -> str:
        """In capitals, or empty if the text can be no callsign."""
        capitals = text.strip().upper()
        fits = self.callsigns and text.isascii() and re.fullmatch(self.callsigns.pattern, capitals)
        return capitals if fits else ""

    def can_watch(self, text: str) -> bool:
        return self.is_target(text) or bool(self.callsign(text))

    def check_watch(self, entries: Iterable[str]) -> None:
        for text in entries:
            if not self.can_watch(text):
                raise self._cannot_watch(text)

    def _cannot_watch(self, text: str) -> InputError:
        like = self.targets.example if self.targets else "a name of 1 to 64 printable letters"
        if self.callsigns:
            like += f", and a callsign like {self.callsigns.example}"
        return InputError(f"cannot watch {text!r}: a target in {self.title} looks like {like}")

    def target(self, text: str) -> int:
        """The number by which the queue knows it."""
        if not self.is_target(text):
            raise self._cannot_watch(text)
        return self.targets.read(text) if self.targets else target_key(text)

    def written(self, text: str) -> str:
        """An entry of the watch list as records have it."""
        if not self.is_target(text) and (callsign := self.callsign(text)):
            return callsign
        return self.targets.write(self.target(text)) if self.targets else word(text)
