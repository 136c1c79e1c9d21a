"""Make a stream's plan: all that its two stages need to know, checked before either starts."""

import dataclasses
import functools
import logging
import pkgutil
from collections.abc import Collection
from typing import Any

import msgspec

from coherer_core.errors import InputError
from coherer_core.frames.signal import Signal
from coherer_dsp.radios import drivers
from coherer_dsp.radios.libraries.exchange import list_ranges
from coherer_dsp.radios.libraries.soapy_address import is_soapy
from coherer_dsp.radios.tuning import Tuning
from coherer_dsp.recordings.identification import identify_recording
from coherer_dsp.recordings.recording import FORMATS, Recording
from coherer_dsp.schedule import Step
from coherer_node.config.feeding import check_inputs, check_uuid, requested_formats
from coherer_node.config.paths import stream_folder
from coherer_node.config.recorded import with_recorded
from coherer_node.config.settings import METRICS_PORT, Input, Settings
from coherer_node.config.signal import describe_samples
from coherer_node.config.submitting import check_submit
from coherer_node.protocols.declaration import Protocol, Resolution, format_rate
from coherer_node.protocols.registry import PROTOCOLS

log = logging.getLogger(__name__)

# A radio is tuned off the signal by its driver's usual offset if the sample rate is at least
# MIN_RATE_PER_OFFSET times that. A lower rate would put the signal near the band's edge, so the
# offset is then a fraction of the rate, midway between the DC spike and that edge.
MIN_RATE_PER_OFFSET = 3
NARROW_OFFSET_SHARE = 0.25


class LoadSchedule(msgspec.Struct, frozen=True):
    """The schedule of a load test's replay.

    During such a replay, standard output has only each message's times and target.
    """

    steps: tuple[Step, ...]
    loop_samples: int  # the length of the part that is looped, from the recording's start
    slower: float = 1.0  # The node runs as on a machine whose cores are this many times slower.


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """A stream's settings, input and signal. The supervisor sends the plan to each stage."""

    settings: Settings
    recording: Recording  # For a radio, this holds the address, sample format and rate.
    signal: Signal
    resolution: Resolution | None = None  # Its settings are built-in types, for encoding.
    tuning: Tuning | None = None  # None unless the input is a radio
    stream: str | None = None  # the stream's name, if the node has named streams
    replay: bool = False
    auto_effort: bool = False  # The user chose `auto`, and `settings` has `max` in its place.
    speed: float = 1.0  # of a replay, as a multiple of real time
    loops: int = 1
    load: LoadSchedule | None = None  # A load test gives this in place of `speed` and `loops`.
    state: str | None = None  # the stream's state folder
    metrics_port: int = 0  # 0 for no metrics
    page_streams: dict[str, str] = {}  # the protocol of each stream on the node's page, by name
    node_protocols: tuple[str, ...] = ()  # of all the streams that the node decodes

    @property
    def protocol(self) -> Protocol:
        return PROTOCOLS[self.signal.protocol]

    @property
    def frequency_hz(self) -> float:
        """Return the frequency that lies at the signal's offset, or 0 if it is unknown."""
        return (self.resolution or self.protocol).frequency_hz

    @property
    def sets_gain(self) -> bool:
        """Return whether the input is a radio whose gain the node can set."""
        driver = self.tuning and drivers.driver_for(self.tuning.address)
        return bool(driver and "gain_db" in driver.controls)

    @property
    def submits(self) -> bool:
        """Return whether the stream submits its messages to a public database."""
        return self.settings.submit.url is not None and not self.replay

    @property
    def has_page(self) -> bool:
        return bool(self.settings.output.http_port or self.page_streams)

    @property
    def keeps_map(self) -> bool:
        """Return whether the stream tracks its targets, for a folder or for the node's page."""
        return bool(self.settings.output.map or (self.has_page and self.protocol.map))

    @property
    def fetched_urls(self) -> tuple[str, ...]:
        """Return the URLs of the other receivers whose messages the stream fetches."""
        source = self.protocol.merger_input
        return getattr(self.settings.output, source.urls_setting) if source else ()

    def part(self, name: str) -> Any:
        """Return a factory for one of the protocol's classes, such as "decoder" or "follower".

        The factory passes on the protocol's own settings, or those that its resolver returned.
        """
        protocol = self.protocol
        own = {"settings": getattr(self.settings, protocol.name)} if protocol.settings else {}
        if protocol.resolver and self.resolution:
            own = {"settings": msgspec.convert(self.resolution.settings, protocol.resolver.result)}
        return functools.partial(protocol.load(name), **own)

    @property
    def frame_signal(self) -> Signal:
        """Return the signal of the samples that frames carry, which may not be the radio's."""
        return self.protocol.load("demodulator").frame_signal(self.signal)


def _check_outputs(settings: Settings) -> None:
    """Refuse a watch list, format, map or input that the stream's protocol does not support."""
    protocol, output = PROTOCOLS[settings.input.protocol], settings.output
    protocol.check_watch(settings.decoder.watch)
    for name in requested_formats(output):
        if not protocol.writes(name):
            raise InputError(
                f"{protocol.title} has no output {name!r}; use "
                + ", ".join(["jsonl", *protocol.formats])
            )
    if output.map and not protocol.has_map:
        raise InputError(f"{protocol.title} has no files for a map; leave output.map out")
    check_inputs(protocol, output)
    check_uuid(protocol, output)


def _warn_ignored(section: str, values: msgspec.Struct, used: Collection[str], why: str) -> None:
    """Warn of each setting in a section that differs from its default and is not in `used`."""
    ignored = [
        f"{section}.{field.name}"
        for field in msgspec.structs.fields(values)
        if field.name not in used and getattr(values, field.name) != field.default
    ]
    if ignored:
        log.warning("ignoring %s: %s", ", ".join(ignored), why)


def changed(settings: Settings, table: str, **changes: object) -> Settings:
    """Return the settings with changes to one of their tables."""
    section = msgspec.structs.replace(getattr(settings, table), **changes)
    return msgspec.structs.replace(settings, **{table: section})


def with_settings(plan: Plan, table: str, **changes: object) -> Plan:
    """Return the plan with changes to one table of its settings, which are not checked."""
    return msgspec.structs.replace(plan, settings=changed(plan.settings, table, **changes))


def with_auto_effort(plan: Plan, given: Settings) -> Plan:
    """Return the plan with automatic effort, if the settings that the user gave ask for it."""
    return msgspec.structs.replace(plan, auto_effort=given.decoder.effort == "auto")


def make_plan(settings: Settings, source: str | Recording, radio: bool = False) -> Plan:
    """Return the plan for a path, or for a `Recording` that describes a radio's samples.

    `radio` says that the node can tune the source. The effort `auto` becomes `max`, which suits
    samples that can wait. For a live source, pass the plan to `with_auto_effort`.
    """
    if settings.decoder.effort == "auto":
        settings = changed(settings, "decoder", effort="max")
    if isinstance(source, str):
        if source.startswith("udp://"):
            raise InputError(f"{source} is not a recording; use 'coherer run --input {source}'")
        if settings.input.path not in (None, source):
            log.warning("ignoring input.path: %s is read instead", source)
        _warn_ignored("radio", settings.radio, (), "a file or a pipe has no radio to set")
        source = identify_recording(source, settings.input.format, settings.input.audio)
    _check_outputs(settings := with_recorded(settings, source))
    signal, recording, resolution = describe_samples(settings, source, radio)
    if resolution:
        resolution = resolution._replace(settings=msgspec.to_builtins(resolution.settings))
    return Plan(settings=settings, recording=recording, signal=signal, resolution=resolution)


def _avoid_dc_spike(plan: Plan, address: str, usual_offset_hz: float) -> Plan:
    """Return the plan with the radio tuned below the signal, to keep the DC spike off it."""
    protocol, rate_hz = plan.protocol, plan.signal.rate_hz
    if plan.settings.input.centre_hz is not None:
        offset_hz, fix = plan.signal.offset_hz, "leave --centre out"
    else:
        has_room = rate_hz >= MIN_RATE_PER_OFFSET * usual_offset_hz
        offset_hz = usual_offset_hz if has_room else NARROW_OFFSET_SHARE * rate_hz
        fix = "give a higher --rate"
    # A spike within one bandwidth of the signal would pass the demodulator's filter.
    if abs(offset_hz) < protocol.bandwidth_hz or not protocol.fits_in_band(
        protocol.frequency_hz - offset_hz, rate_hz
    ):
        log.warning("the DC spike of %s lies on the signal, and costs messages; %s", address, fix)
        return plan
    signal = msgspec.structs.replace(plan.signal, offset_hz=offset_hz)
    return msgspec.structs.replace(plan, signal=signal)


def _with_usable_rates(driver: drivers.Driver, address: str, given: Input) -> drivers.Driver:
    """Return a SoapySDR radio's driver with only the rates that suit the protocol.

    A wrong rate is refused here, since the protocol would suggest a rate that the radio may lack.
    """
    protocol = PROTOCOLS[given.protocol]
    lowest, highest = protocol.rates_hz
    clipped = ((max(low, lowest), min(high, highest)) for low, high in driver.rates_hz)
    if not (rates_hz := tuple((low, high) for low, high in clipped if low <= high)):
        raise InputError(
            f"{address} cannot receive {protocol.title}, which needs at least "
            f"{format_rate(lowest)}; its sample rates are {list_ranges(driver.rates_hz)}"
        )
    if given.rate_hz is not None:
        drivers.check_rate(rates_hz, address, given.rate_hz)
    return dataclasses.replace(driver, rates_hz=rates_hz)


def _plan_radio(settings: Settings, address: str, driver: drivers.Driver) -> Plan:
    """Return the plan for an input that has a driver, with the tuning that opens it."""
    given, protocol = settings.input, PROTOCOLS[settings.input.protocol]
    if is_soapy(address):
        driver = _with_usable_rates(driver, address, given)
    sample_format = FORMATS[given.format] if given.format else driver.sample_format
    if driver.rates_hz and sample_format is not driver.sample_format:
        raise InputError(f"{address} gives {driver.sample_format.name.lower()}; leave --format out")
    if driver.is_local and given.swap_iq:
        log.warning("ignoring input.swap_iq: %s gives I before Q", address)
        given = msgspec.structs.replace(given, swap_iq=False)
        settings = msgspec.structs.replace(settings, input=given)
    if given.audio and not driver.carries_audio:
        raise InputError(f"{address} gives I and Q; leave --audio out")
    rate_hz = driver.default_rate_hz(protocol.usual_rate_hz)
    plan = make_plan(settings, Recording(address, sample_format, rate_hz), bool(driver.rates_hz))
    if driver.offset_hz and not plan.resolution:
        plan = _avoid_dc_spike(plan, address, driver.offset_hz)
    offset_hz, used_hz = plan.signal.offset_hz, plan.signal.rate_hz
    needed_hz = 2 * abs(offset_hz) + max(protocol.usual_rate_hz, protocol.bandwidth_hz)
    tuning = Tuning(
        address, plan.frequency_hz - offset_hz, used_hz, settings.radio,
        bandwidth_hz=used_hz if plan.resolution else needed_hz, audio=plan.signal.audio,
        sample_format=sample_format, absence=driver.absence if given.rate_hz is None else "",
    )  # fmt: skip
    drivers.check_tuning(driver, tuning)
    _warn_ignored("radio", settings.radio, driver.controls, f"{address} has no such control")
    return msgspec.structs.replace(plan, tuning=tuning)


def plan_without_input(settings: Settings) -> Plan:
    """Return a plan that opens no input, and assumes the protocol's usual samples.

    A protocol with a resolver gets its default settings, since the user's depend on the samples.
    """
    protocol = PROTOCOLS[settings.input.protocol]
    if protocol.resolver and protocol.settings:
        settings = msgspec.structs.replace(settings, **{protocol.name: protocol.settings()})
    return make_plan(settings, Recording("", FORMATS["cu8"], protocol.usual_rate_hz))


def _plan_input(settings: Settings) -> Plan:
    """Return the plan for the source that `input.path` names, or else for the first radio."""
    given, protocol = settings.input, PROTOCOLS[settings.input.protocol]
    if settings.link.listen:  # Each batch that arrives describes its own samples.
        for section in ("input", "radio", "record"):
            why = "with link.listen, the samples are read at the other end"
            _warn_ignored(section, getattr(settings, section), ("protocol",), why)
        plan = plan_without_input(settings)
        if (resolver := protocol.resolver) and protocol.settings:
            own = getattr(settings, protocol.name)
            _warn_ignored(protocol.name, own, resolver.decoder_fields, why)
            if resolver.for_decoder and plan.resolution:
                found = msgspec.to_builtins(pkgutil.resolve_name(resolver.for_decoder)(own))
                resolution = plan.resolution._replace(settings=found)
                return msgspec.structs.replace(plan, resolution=resolution)
        return plan
    address = given.path or drivers.find_radio()
    if not (driver := drivers.driver_for(address)):
        return make_plan(settings, address)
    driver = drivers.as_plugged_in(driver, address, settings.radio.serial)
    return _plan_radio(settings, address, driver)


def with_found_radio(plan: Plan) -> Plan | None:
    """Return the plan for a SoapySDR radio that was absent, or None if it is still absent."""
    address, settings = plan.recording.path, plan.settings
    driver = drivers.as_plugged_in(drivers.ANY_SOAPY_RADIO, address, settings.radio.serial)
    if driver.absence:
        return None
    found = _plan_radio(settings, address, driver)
    names = "recording", "signal", "resolution", "tuning"
    return msgspec.structs.replace(plan, **{name: getattr(found, name) for name in names})


def plan_stream(settings: Settings, stream: str | None, number: int = 0) -> Plan:
    """Return the plan for one stream of `coherer run`.

    A named stream has its own state folder. The stream's `number` is added to the metrics port.
    """
    check_submit(settings)
    node = settings.node
    port = METRICS_PORT if node.metrics_port is None else node.metrics_port
    return msgspec.structs.replace(
        with_auto_effort(_plan_input(settings), settings),
        stream=stream,
        state=str(stream_folder(node.state, stream)),
        metrics_port=port and min(port + number, 65535),
    )


def plan_streams(streams: dict[str | None, Settings]) -> list[Plan]:
    """Return every stream's plan. Refuse streams that share an input or binary standard output."""
    plans: list[Plan] = []
    sources: dict[object, str | None] = {}
    for number, (name, settings) in enumerate(streams.items()):
        try:
            plans.append(plan := plan_stream(settings, name, number))
        except InputError as error:
            raise InputError(f"stream {name}: {error}" if name else str(error)) from None
        radio = settings.radio
        source = settings.link.listen or (plan.recording.path, radio.serial or radio.device or 0)
        if plan.recording.size is None and sources.setdefault(source, name) != name:
            raise InputError(
                f"the streams {sources[source]} and {name} have the same input; "
                "give each its own input.path or radio.serial"
            )
        form = plan.protocol.formats.get(settings.output.format)
        if len(streams) > 1 and form and form.binary:
            raise InputError(
                f"several streams cannot share standard output in {settings.output.format}; "
                "use a port"
            )
    decoding = [plan for plan in plans if not plan.settings.link.connect]
    if any(plan.settings.output.http_port for plan in decoding):
        page_streams = {plan.stream or "": plan.signal.protocol for plan in decoding}
        plans = [msgspec.structs.replace(plan, page_streams=page_streams) for plan in plans]
    protocols = tuple(plan.signal.protocol for plan in decoding)
    return [msgspec.structs.replace(plan, node_protocols=protocols) for plan in plans]
