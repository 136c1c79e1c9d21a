"""Work out a recording's sample rate, centre frequency and usable captures, for one protocol."""

import logging
import pkgutil
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from coherer_core.errors import InputError
from coherer_core.frames.signal import Signal
from coherer_dsp.recordings.recording import Recording
from coherer_dsp.recordings.timeline import arrange_captures
from coherer_node.config.settings import Input, Settings
from coherer_node.protocols.declaration import Coverage, Protocol, Resolution, format_rate
from coherer_node.protocols.registry import PROTOCOLS

log = logging.getLogger(__name__)

# A stereo file at a lower rate is taken for audio, unless the protocol accepts IQ at that rate.
MIN_IQ_RATE_HZ = 96e3
USUAL_AUDIO_RATE_HZ = 48e3  # assumed for audio with no header


class Samples(NamedTuple):
    """The description of a source's samples, from which a plan is made."""

    signal: Signal
    recording: Recording  # with only the captures that hold the signal, shifted to one centre
    resolution: Resolution | None  # None unless the protocol has a resolver


def _suggest_protocols(protocol: Protocol, fits: Callable[[Protocol], bool]) -> str:
    """Return advice that names the other protocols that fit the samples, or an empty string.

    A protocol with no fixed frequency fits nearly anything, so it is named only if no other fits.
    """
    others = [other for other in PROTOCOLS.values() if other is not protocol and fits(other)]
    named = [other for other in others if other.frequency_hz] or others
    return " or ".join(f"--protocol {other.name} for {other.title}" for other in named)


def _describe_miss(protocol: Protocol, centre_hz: float, rate_hz: float) -> str:
    """Return the words for a tuning whose band does not hold the protocol's frequency."""
    return (
        f"a centre of {centre_hz / 1e6:g} MHz, which at {format_rate(rate_hz)} leaves out "
        f"{protocol.title} at {protocol.frequency_hz / 1e6:g} MHz"
    )


def _audio_signal(settings: Settings, recording: Recording, rate_hz: float | None) -> Signal:
    """Return the signal of a receiver's audio, or refuse settings that need I and Q."""
    given, protocol = settings.input, PROTOCOLS[settings.input.protocol]
    if protocol.audio_rates_hz is None:
        others = " or ".join(name for name, other in PROTOCOLS.items() if other.audio_rates_hz)
        raise InputError(
            f"{recording.path} is audio, and {protocol.title} needs I and Q; "
            f"give --protocol {others} if it holds that"
        )
    if given.centre_hz is not None or given.swap_iq:
        log.warning("--centre and --swap-iq are ignored, since audio has no I and Q")
    log.info("reading %s as a receiver's audio", recording.path)
    if rate_hz is None:
        log.info(
            "assuming %s; give --rate if that is wrong", format_rate(rate_hz := USUAL_AUDIO_RATE_HZ)
        )
    rate_hz = protocol.checked_rate(rate_hz, audio=True)
    return Signal(given.protocol, recording.sample_format, rate_hz, audio=True)


def _check_stereo(
    given: Input, recording: Recording, rate_hz: float, audio: bool
) -> tuple[bool, Recording]:
    """Return whether a stereo file is audio, and the file with any copy of its signal left out.

    `audio` says that the file is audio in any case. A flag that describes I and Q rules audio out.
    """
    protocol = PROTOCOLS[given.protocol]
    low, high = protocol.audio_rates_hz or (0, 0)
    if not low <= rate_hz <= high or (not audio and (given.format or given.swap_iq)):
        return audio, recording
    from coherer_dsp.recordings.stereo import find_one_signal  # it loads NumPy

    if not (found := find_one_signal(recording)):
        return audio, recording
    # For a protocol with a fixed frequency, each side stands for one of its radio channels.
    if found.other_is_silent and protocol.frequency_hz:
        return True, recording
    log.info(
        "%s holds one signal, so only its %s channel is read",
        recording.path,
        ("left", "right")[found.channel],
    )
    return True, replace(recording, audio_channel=found.channel)


def _checked_rate(protocol: Protocol, rate_hz: float | None, centre_hz: float | None) -> float:
    """Return the sample rate to use. The error for a wrong rate names protocols that accept it."""

    def fits(other: Protocol) -> bool:
        low, high = other.rates_hz
        stated = rate_hz or other.usual_rate_hz
        return low <= stated <= high and (not centre_hz or other.fits_in_band(centre_hz, stated))

    try:
        return protocol.checked_rate(rate_hz)
    except InputError as error:
        hint = _suggest_protocols(protocol, fits) if rate_hz else ""
        raise InputError(f"{error}, or {hint}" if hint else str(error)) from None


def _stated_centres(given: Input, recording: Recording) -> list[float | None]:
    """Return the centre that the user gave, or else each capture's, with None where unknown."""
    stated = [capture.centre_hz for capture in recording.captures] or [recording.centre_hz]
    if given.centre_hz is not None:
        if len(set(stated) - {None}) > 1:
            log.warning("--centre overrides the different frequencies of the captures")
        return [given.centre_hz]
    return stated


def _coverage(given: Input, recording: Recording, rate_hz: float, radio: bool) -> Coverage:
    known = tuple(dict.fromkeys(filter(None, _stated_centres(given, recording))))
    if not known and recording.named_centre_hz and given.centre_hz is None:
        return Coverage(rate_hz, (recording.named_centre_hz,), guessed=True)
    return Coverage(rate_hz, known, radio=radio)


def _resolve(settings: Settings, recording: Recording, coverage: Coverage) -> Resolution | None:
    """Call the protocol's resolver, or return None if the protocol has none."""
    protocol = PROTOCOLS[settings.input.protocol]
    if protocol.resolver is None:
        return None
    own = getattr(settings, protocol.name, None)
    start_ns = None if recording.size is None else recording.start_ns
    coverage = coverage._replace(start_ns=start_ns, receiver=settings.decoder.receiver)
    return pkgutil.resolve_name(protocol.resolver.function)(own, coverage)


def _choose_centre(given: Input, recording: Recording, rate_hz: float) -> float:
    """Return the first known centre whose band holds the protocol's frequency.

    Refuse a recording whose metadata puts every capture elsewhere. Otherwise assume that the
    samples are centred on the protocol's frequency.
    """
    protocol, stated = PROTOCOLS[given.protocol], _stated_centres(given, recording)
    known, named_hz = [hz for hz in stated if hz is not None], recording.named_centre_hz
    centres = known or ([named_hz] if named_hz else [])
    if usable := [hz for hz in centres if protocol.fits_in_band(hz, rate_hz)]:
        return usable[0]
    if centres:
        cause = _describe_miss(protocol, centres[0], rate_hz)
        hint = _suggest_protocols(
            protocol, lambda other: any(other.fits_in_band(hz, rate_hz) for hz in centres)
        )
        if not known:  # A file's name is only a hint: 2.4M may be meant as the rate.
            fix = hint or "--centre and --rate to be sure"
            log.warning("the name gives %s; ignoring that. Give %s", cause, fix)
        elif None not in stated:
            fix = f"{hint}, or " * bool(hint) + "--centre if that is wrong"
            raise InputError(f"the samples have {cause}; give {fix}")
    return protocol.frequency_hz


def describe_samples(settings: Settings, recording: Recording, radio: bool = False) -> Samples:
    """Describe the samples from the settings, the recording's metadata and the protocol.

    The settings override the metadata. `radio` says that the node can tune the source.
    """
    given, protocol = settings.input, PROTOCOLS[settings.input.protocol]
    rate_hz = recording.rate_hz if given.rate_hz is None else given.rate_hz
    is_audio_rate = rate_hz and rate_hz < min(MIN_IQ_RATE_HZ, protocol.rates_hz[0])
    is_stored_audio = recording.settings.get("input", {}).get("audio") is True
    if given.audio and not (recording.channels or is_stored_audio):
        if given.format not in (None, "cs16") or recording.captures or recording.byte_range:
            raise InputError("--audio reads sound files, or 16-bit samples with no header")
        recording = recording.as_audio()
    is_audio = bool(
        given.audio
        or is_stored_audio
        or (recording.channels and rate_hz and (recording.channels == 1 or is_audio_rate))
    )
    if recording.channels == 2 and rate_hz:
        is_audio, recording = _check_stereo(given, recording, rate_hz, is_audio)
    if is_audio:
        signal = _audio_signal(settings, recording, rate_hz)
        coverage = Coverage(signal.rate_hz, audio=True)
        if is_stored_audio and recording.captures:
            recording = arrange_captures(recording, signal.rate_hz, lambda _: 0.0)
        return Samples(signal, recording, _resolve(settings, recording, coverage))
    used_hz = _checked_rate(protocol, rate_hz, given.centre_hz or recording.centre_hz)
    resolution = None
    if protocol.resolver:
        resolution = _resolve(settings, recording, _coverage(given, recording, used_hz, radio))
    if resolution:
        protocol = replace(protocol, frequency_hz=resolution.frequency_hz)
    centre_hz = resolution.centre_hz if resolution else _choose_centre(given, recording, used_hz)

    def shift_hz(capture_hz: float | None) -> float | None:
        """Return a capture's offset from the chosen centre, or None if it misses the signal."""
        if capture_hz is None or given.centre_hz is not None or (resolution and not capture_hz):
            return 0.0
        sign = -1 if given.swap_iq else 1
        return (
            sign * (capture_hz - centre_hz) if protocol.fits_in_band(capture_hz, used_hz) else None
        )

    if recording.captures:
        recording = arrange_captures(recording, used_hz, shift_hz)
    offset_hz = protocol.frequency_hz - centre_hz
    signal = Signal(given.protocol, recording.sample_format, used_hz, offset_hz, given.swap_iq)
    return Samples(signal, recording, resolution)
