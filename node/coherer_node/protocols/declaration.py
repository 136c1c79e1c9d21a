"""The types with which a protocol declares itself. docs/extending.md is the guide to them.

A declaration names each of its parts as "MODULE:NAME", so that the part loads only when it is used.
"""

import logging
import operator
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from coherer_core.errors import InputError
from coherer_core.records.gaps import to_word
from coherer_core.records.targets import target_key
from coherer_core.sections import Section

if TYPE_CHECKING:  # It loads Numba, which `--help` cannot wait for.
    from coherer_core.frames.signal import Signal

log = logging.getLogger(__name__)

HTTP = "http"  # the name of the page's port, among those of the formats and the inputs
TABLE_FORMATS = ("csv", "parquet")  # `coherer decode` writes these for every protocol.


def format_rate(rate_hz: float) -> str:
    """Write a sample rate for a person, as in "2.4 Msps"."""
    return f"{rate_hz / 1e6:g} Msps" if rate_hz >= 1e6 else f"{rate_hz / 1e3:g} ksps"


def format_frequency(frequency_hz: float) -> str:
    """Write a frequency for a person, as in "436.5 MHz"."""
    return f"{frequency_hz / 1e6:.10g} MHz"


def url_format(url: str) -> str:
    """Return the format that an entry of `output.connect` asks for."""
    return url.partition("://")[0].removesuffix("+udp")


def port_setting(name: str) -> str:
    """Return the key in `[output]` that gives the port of a format, a map input or the page."""
    return name.replace("-", "_") + "_port"


@dataclass(frozen=True)
class Format:
    """An output format. Its `writer` takes an array of messages, and returns bytes.

    A `reducer` is a class, made with `output.reduce_interval_s`. Its `select(messages)` returns the
    messages to write, and its `slow_down()` is called when a consumer asks for fewer.

    A `dialogue` is a class, made with the station's UUID or None. An outgoing connection starts
    with its `greeting`, and a port's client gets none. Its `hear(data, now_s)` returns whether
    the consumer asks for fewer messages. The result of its `answer(now_s)` precedes each write.
    """

    writer: str
    fields: bool = False  # whether the writer takes parsed messages
    usual_port: int = 0  # the port on which `run` serves the format by default, or 0
    heartbeat: bytes = b""  # the bytes sent on an idle connection
    ending: bytes = rb"\n"  # a pattern that matches once for each message, up to its last byte
    skips: bool = False  # whether the writer leaves some messages out
    binary: bool = False  # Several streams cannot share standard output in a binary format.
    aliases: tuple[str, ...] = ()  # other programs' names for the format, for `output.connect`
    reducer: str | None = None
    dialogue: str | None = None
    description: str = ""  # for the reference
    # Whether the writer takes the result of the parser's `annotate`. It then writes lines of text,
    # and at most one for each message.
    annotated: bool = False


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
    usual_ports: tuple[int, ...] = ()  # the ports on which `run` listens if `output.map` is given


@dataclass(frozen=True, kw_only=True)
class Map:
    """The map of a protocol's targets, which the node keeps as JSON files.

    The page shows the list under the key TARGETS in the tracker's file TARGETS.json. Each entry has
    an `id`, and may have `name`, `lat`, `lon`, `speed` in knots, `course`, and the ages in seconds
    `seen` and `seen_pos`. The node adds stats.json.
    """

    tracker: str  # a subclass of `Tracker`
    targets: str  # a plural noun, such as "ships". The file TARGETS.json lists them.
    other_files: tuple[str, ...] = ()  # the tracker's other files
    read_by: str = ""  # the programs that read the files. Without any, `output.map` is refused.
    state_file: str | None = None  # the file in the state folder that holds `Tracker.kept()`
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


@dataclass(frozen=True, kw_only=True)
class Predecessor:
    """Another decoder that is set up on a machine, and whose place a node can take."""

    service: str  # the name of its systemd service
    settings: str = ""  # its settings, as the text of a node's settings file
    warnings: tuple[str, ...] = ()  # what those settings lose or change
    error: str = ""  # why its settings cannot be read
    is_on: bool = True  # False if its own settings keep it from starting
    has_radio: bool = True  # False if it has no radio, or one that a node cannot use


@dataclass(frozen=True)
class Numbers:
    """The notation of a protocol's targets, if they are numbers of up to 32 bits."""

    pattern: str  # matches a target as a user types it
    base: int  # in which the user types it
    form: str  # the format specification with which a target is written
    example: str
    marked: int = 0  # a flag bit in the number, which is written as a leading ~

    def read(self, text: str) -> int:
        plain = text.strip().removeprefix("~")
        return int(plain, self.base) | self.marked * (plain != text.strip())

    def write(self, number: int) -> str:
        return "~" * bool(number & self.marked) + format(number & ~self.marked, self.form)


class Callsigns(NamedTuple):
    """The form of the callsigns that a user can put on the watch list."""

    pattern: str  # matches a callsign in capitals
    example: str


class Offer(NamedTuple):
    """Bytes that a protocol offers to a public database, with their message's times."""

    captured_ns: int
    clock: int
    form: Callable[[int], dict[str, str]]  # takes the true Unix time in nanoseconds
    withheld_for: str = ""  # a noun phrase for the cause, if the bytes must not be sent


class Coverage(NamedTuple):
    """The facts about a stream's samples that a resolver is given."""

    rate_hz: float
    centres_hz: tuple[float, ...] = ()  # empty if unknown, and several if the captures differ
    guessed: bool = False  # The centre comes from the file's name, so it may be wrong.
    radio: bool = False  # The source can be tuned. With no centre given, the resolver chooses it.
    audio: bool = False  # The samples are a receiver's audio.
    start_ns: int | None = None  # a recording's start, 0 if unknown, or None for live samples
    receiver: tuple[float, float] | None = None  # the station's latitude and longitude


class Resolution(NamedTuple):
    """The settings and the tuning that a resolver has chosen."""

    settings: Any  # the settings that the demodulator, decoder and parser are given
    frequency_hz: float  # the signal's frequency, or 0 if unknown
    centre_hz: float  # the samples' centre frequency
    weights: dict[str, float] = {}  # the weight of each target that the settings list, by name


@dataclass(frozen=True)
class Resolver:
    """The step that reads the files that a protocol's settings name, and finds its frequency.

    `function(settings, coverage)` returns a `Resolution`, or raises InputError. It is called once,
    before the stages start. The resolution's settings have the type `result`, which msgspec must be
    able to encode.

    A decoder whose DSP stage is on another machine knows nothing of the samples. Its settings are
    `for_decoder(settings)`, which reads the fields in `decoder_fields`, or else the defaults.

    `watcher(settings, demodulator)` is given those settings on a thread of a running node's DSP
    stage. It can pass later changes in the files on to the demodulator.
    """

    function: str
    result: type
    for_decoder: str | None = None
    decoder_fields: tuple[str, ...] = ()
    watcher: str | None = None


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """A protocol's declaration, which is all that the node knows of the protocol.

    `settings` becomes a table with the protocol's name, and flags. The demodulator, the decoder,
    the parser and the follower are each given it as `settings`. The end of a numeric field's name
    gives its unit: `_hz`, `_bytes`, `_per_s`, `_s`, `_db` or `_port`. The first three take
    prefixes. For any other field, `about("...", title="FILE")` names the value in the help.

    `columns` names a dict whose values are int, float, bool, str, or list for a list of words. The
    key `b` of a nested dict `a` is `a_b`. Without it, a table has one column of JSON, `fields`. A
    format of the protocol's own called `csv` takes the table's place.

    A `resumable` protocol's parts must have no two arrays that share memory.

    The `scoring` module has `OUTPUT` (a format), `peers(signal)` (other decoders' command lines, by
    name), `read_message(words)` (from a line of truth) and `score(truth, output)`.

    The top of web/static/stream.js lists the exports of a `page`'s script.
    """

    title: str  # the name in help and errors
    frequency_hz: float  # 0 if the resolver gives the frequency
    bandwidth_hz: float  # the width around that frequency that the samples must hold
    usual_rate_hz: float  # the default sample rate
    rates_hz: tuple[float, float]  # the lowest and the highest sample rate
    demodulator: str  # the class that turns samples into frames
    decoder: str  # the class that turns frames into messages
    parser: str  # the class that turns messages into fields
    columns: str | None = None  # a dict of the type of each of the parser's own fields, for tables
    resumable: bool = (
        False  # `pickle` can copy the demodulator, decoder and follower in mid-stream.
    )
    single_settings: tuple[str, ...] = ()  # its settings that cannot serve several recordings
    targets: Numbers | None = None  # None if targets are names
    notices: str | None = None  # a function that reads callsigns and emergencies from messages
    callsigns: Callsigns | None = None  # the callsigns from `notices` that a user can watch
    formats: Mapping[str, Format] = field(default_factory=dict)  # the output formats besides jsonl
    settings: type[Section] | None = None  # the table for the demodulator, decoder and parser
    resolver: Resolver | None = None  # turns that table into other settings for those three parts
    scene: str | None = None  # a simulated scene of busy traffic
    scene_flags: type[Section] | None = None  # the scene's own fields that `synth` can set
    scoring: str | None = None  # a module of rules for scoring, in place of counting equal messages
    map: Map | None = None
    page: str | None = None  # a package whose page.js and page.css add to the node's page
    merger: str | None = None  # a class that reads and checks other receivers' messages
    merger_input: MergerInput | None = None  # A merger without this uses the default protocol's.
    routine: bytes = rb"\s"  # matches the bytes that consumers may send back without a warning
    audio_rates_hz: tuple[float, float] | None = None  # None if audio cannot be decoded
    frame_rate_hz: float | None = None  # the rate of the frames' samples, if it is not the radio's
    max_frame_rate_hz: float | None = None  # the demodulator decimates any faster samples
    frame_format: str | None = None  # the format of the frames' samples, if it is not the radio's
    defaults: Mapping[str, Any] = field(default_factory=dict)  # settings' defaults, by dotted name
    follower: str | None = None  # a class with the members of `messages.Follower`
    # A class, made with the station's callsign and place. Its `offers(messages)` yields `Offer`s.
    submitter: str | None = None
    has_soft_bits: bool = True  # False if a frame's `soft` holds other bytes
    slow_frames: bool = False  # A frame can take a second, so a job holds one for each thread.
    # The frames that cost about as much at `fast` as a job's fixed cost, on any machine. A starved
    # node takes jobs of this size. More keeps more messages there, and delays them.
    least_job_frames: int = 1
    feeds_late: bool = False  # whether messages from the spill go to ports and connections too
    predecessors: str | None = None  # a function that yields each `Predecessor` in a `service.Tree`
    is_default: bool = False  # The first protocol that sets this is used without --protocol.
    name: str = ""  # the entry point's name, which the registry fills in

    @property
    def has_map(self) -> bool:
        """Return whether `output.map` can write the map's files to a folder."""
        return bool(self.map and self.map.read_by)

    @property
    def map_input(self) -> MapInput | None:
        return self.map.input if self.map else None

    @property
    def input_names(self) -> list[str]:
        """Return the names of the inputs on which the protocol receives other programs' data."""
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
        """Return the function that writes a target's number, or None if targets are names."""
        return self.targets.write if self.targets else None

    def writes(self, name: str) -> bool:
        """Return whether the protocol has the named output format."""
        return name == "jsonl" or name in self.formats

    def has_fields(self, name: str) -> bool:
        """Return whether the named format is written from parsed messages."""
        form = self.formats.get(name)
        return name == "jsonl" or bool(form and (form.fields or form.annotated))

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

    def checked_rate(self, rate_hz: float | None, audio: bool = False) -> float:
        """Return the sample rate, or the usual rate for None. Refuse a rate out of range."""
        if rate_hz is None:
            log.info("assuming %s; give --rate if that is wrong", format_rate(self.usual_rate_hz))
            return self.usual_rate_hz
        low, high = self.audio_rates_hz if audio and self.audio_rates_hz else self.rates_hz
        if not low <= rate_hz <= high:
            example = format_rate(self.usual_rate_hz).replace(" ", "")
            raise InputError(
                f"{self.title} needs a sample rate from {format_rate(low)} to {format_rate(high)}, "
                f"not {rate_hz:g} Hz; give a --rate such as {example}"
            )
        return float(rate_hz)

    def fits_in_band(self, centre_hz: float, rate_hz: float) -> bool:
        """Return whether samples with this centre and rate hold the protocol's whole band."""
        return abs(self.frequency_hz - centre_hz) + self.bandwidth_hz / 2 <= rate_hz / 2

    def can_decode(self, signal: "Signal") -> bool:
        """Return whether the protocol's decoder can read frames of the signal.

        The offset and the mirroring are not checked, since no decoder reads them.
        """
        low, high = (self.frame_rate_hz,) * 2 if self.frame_rate_hz else self.rates_hz
        return (
            signal.protocol == self.name
            and low <= signal.rate_hz <= (self.max_frame_rate_hz or high)
            and self.frame_format in (None, signal.sample_format.name.lower())
            and (self.audio_rates_hz is not None or not signal.audio)
        )

    def is_target(self, text: str) -> bool:
        """Return whether the text is a well-formed number or name of a target."""
        if self.targets is None:
            return to_word(text) == text.strip() != ""
        return re.fullmatch(self.targets.pattern, text.strip()) is not None

    def callsign(self, text: str) -> str:
        """Return the text as a callsign in capitals, or an empty string if it is not one."""
        capitals = text.strip().upper()
        fits = self.callsigns and text.isascii() and re.fullmatch(self.callsigns.pattern, capitals)
        return capitals if fits else ""

    def can_watch(self, text: str) -> bool:
        return self.is_target(text) or bool(self.callsign(text))

    def check_watch(self, entries: Iterable[str]) -> None:
        """Refuse a watch list with an entry that is neither a target nor a callsign."""
        for text in entries:
            if not self.can_watch(text):
                raise self._cannot_watch(text)

    def _cannot_watch(self, text: str) -> InputError:
        like = self.targets.example if self.targets else "a name of 1 to 64 printable letters"
        if self.callsigns:
            like += f", and a callsign like {self.callsigns.example}"
        return InputError(f"cannot watch {text!r}: a target in {self.title} looks like {like}")

    def target(self, text: str) -> int:
        """Return the number by which the queue knows a target."""
        if not self.is_target(text):
            raise self._cannot_watch(text)
        return self.targets.read(text) if self.targets else target_key(text)

    def watch_entry(self, text: str) -> str:
        """Return an entry of the watch list, spelt as it is in records."""
        if not self.is_target(text) and (callsign := self.callsign(text)):
            return callsign
        return self.targets.write(self.target(text)) if self.targets else to_word(text)
