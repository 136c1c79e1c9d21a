"""Read any radio that has a module for SoapySDR."""

import contextlib
import ctypes
import math
from collections.abc import Callable
from ctypes import byref, c_bool, c_char_p, c_double, c_int, c_long, c_longlong, c_size_t, c_void_p

from coherer_core.frames.signal import SampleFormat
from coherer_dsp.radios.gain_rule import nearest
from coherer_dsp.radios.libraries.exchange import (
    ANY,
    NotInstalledError,
    Offer,
    Opened,
    Ranges,
    Sink,
    Warn,
    corrected_centre_hz,
    covers,
    list_ranges,
)
from coherer_dsp.radios.libraries.soapy_address import arguments_of
from coherer_dsp.radios.libraries.soapy_api import CHANNEL, RECEIVE, Api, Channel, Kwargs, Range
from coherer_dsp.radios.libraries.soapy_gains import OVERALL, Span, gains_of
from coherer_dsp.radios.tuning import RadioError, Tuning

# The endings of Debian's packages soapysdr-module-*, by driver.
PACKAGES = {
    "airspy": "airspy", "audio": "audio", "bladerf": "bladerf", "hackrf": "hackrf", "lime": "lms7",
    "miri": "mirisdr", "osmosdr": "osmosdr", "redpitaya": "redpitaya", "remote": "remote",
    "rfspace": "rfspace", "rtlsdr": "rtlsdr", "uhd": "uhd", "xtrx": "xtrx",
}  # fmt: skip
# What to build from source for the modules that Debian 12 lacks.
SOURCES = {
    "sdrplay": "SDRplay's API from sdrplay.com, then https://github.com/pothosware/SoapySDRPlay3",
    "airspyhf": "libairspyhf-dev, then https://github.com/pothosware/SoapyAirspyHF",
    "plutosdr": "libiio-dev, then https://github.com/pothosware/SoapyPlutoSDR",
}
BIAS_TEE_KEYS = ("biastee", "biasT_ctrl", "biastee_rx", "bias_tx")  # each module has its own name
TIMEOUT, CORRUPTION, OVERFLOW = -1, -3, -4  # readStream's codes, after which the stream goes on
END_ABRUPT = 1 << 3  # readStream's flag for samples that an overflow follows
READ_TIMEOUT_S = 0.1
IDLE_S = 0.002  # the rest after a read that gave nothing, which no module's buffer is too short for
CHUNK_S = 0.02  # Longer chunks wake the node less often, and delay every sample more.
MAX_RATE_ERROR = 1e-4  # A radio that rounds the sample rate by more has not taken that rate.
MAX_LISTED_STEPS = 50  # a range of rates with more steps is treated as continuous


def _how_to_install(driver: str | None) -> str:
    if driver in SOURCES:
        return f"run: sudo apt install libsoapysdr-dev cmake g++, and install {SOURCES[driver]}"
    return f"run: sudo apt install soapysdr-module-{PACKAGES.get(driver or '', 'all')}"


def load(driver: str | None) -> Api:
    """Load SoapySDR and its modules. Refuse if `driver`, or for None every driver, is missing."""
    api = Api(_how_to_install(driver))
    drivers = api.drivers()
    if reason := drivers.get(driver or ""):
        raise NotInstalledError(f"SoapySDR cannot use its {driver} module: {reason}")
    if driver in drivers or (drivers and not driver):
        return api
    named = f" for the driver {driver}" * bool(driver)
    others = f" (it has {', '.join(sorted(drivers))})" * bool(drivers)
    logged = f" ({' '.join(api.logged_error.split())})" * bool(api.logged_error)
    raise NotInstalledError(
        f"SoapySDR has no module{named}{others}; {_how_to_install(driver)}{logged}"
    )


def _plain_serial(serial: str) -> str:
    """Remove the ways in which a maker's tool and its module write one serial differently."""
    return serial.lower().removeprefix("0x").lstrip("0")


def _choose(found: list[dict[str, str]], serial: str | None) -> dict[str, str]:
    """Return the arguments that open the wanted radio."""
    serials = [each["serial"] for each in found if "serial" in each]
    if serial is None:
        return found[0] if found else {}
    if not serials:
        return {"serial": serial}
    for same in (str, _plain_serial):
        for each in found:
            if "serial" in each and same(each["serial"]) == same(serial):
                return each
    raise RadioError(
        f"no such radio has the serial {serial}; plug it in, or set radio.serial to one that is "
        f"plugged in: {', '.join(dict.fromkeys(serials))}"
    )


def _ranges(stated: list[Range]) -> Ranges:
    """Return sorted ranges, in which a single value is a range from itself to itself."""
    ranges: set[tuple[float, float]] = set()
    for each in stated:
        steps = (each.high - each.low) / each.step if each.step > 0 else math.inf
        if steps > MAX_LISTED_STEPS:
            ranges.add((each.low, each.high))
        else:
            ranges.update((each.low + n * each.step,) * 2 for n in range(int(steps) + 1))
    return tuple(sorted(ranges))


class SoapyRadio:
    def __init__(self, address: str, serial: str | None, warn: Warn) -> None:
        self._given, self._warn = arguments_of(address), warn
        self._stream: c_void_p | None = None
        self._powered: list[str] = []  # the keys of the bias tees that were turned on
        self._api = api = load(self._given.get("driver"))
        api.warn = warn  # Warnings from the loading would be about other radios' modules.
        serial = self._given.pop("serial", serial)
        api.logged_error, found = "", api.find(self._given)
        if "driver" not in self._given:  # a sound card is no radio, unless it is asked for
            found = [each for each in found if each["driver"] != "audio"]
        self._arguments = self._given | _choose(found, serial)
        if "driver" not in self._arguments:
            raise RadioError("SoapySDR finds no radio; plug one in, or check its cable")
        # SoapySDR opens the first radio that the module lists for these arguments.
        first = api.find(self._arguments)[:1] if len(found) > 1 else []
        if first and first[0].get("serial") != self._arguments.get("serial"):
            raise RadioError("the module cannot choose a radio by its serial; unplug the others")
        try:  # Some modules can open a radio that they cannot find, such as one on a network.
            self._channel = Channel(api, self._arguments)
        except RadioError as error:
            fix = (
                "the radio cannot be opened; check"
                if found
                else "no such radio is found; check its cable,"
            )
            cause = api.logged_error or str(error).partition(": ")[2]
            raise RadioError(
                f"{fix} that no other program uses it, and that you are in the group plugdev "
                f"({cause})"
            ) from None

    def _module_format(self) -> tuple[SampleFormat, float]:
        """Return the format to ask of the module, and the factor that gives it a full scale.

        The radio's own format is the cheapest. Radios such as the Pluto leave 12 bits at the low
        end of 16, where clipping would go unseen.
        """
        full_scale = c_double()
        native = self._channel.get("getNativeStreamFormat", c_char_p, byref(full_scale))
        offered = self._channel.items("getStreamFormats", c_char_p)
        usable = [name for name in (native, "CF32", *offered) if name in offered]
        name = next((name for name in usable if name in SampleFormat.__members__), "CF32")
        if name == native == "CS16" and full_scale.value >= 1:
            return SampleFormat.CS16, max(2**15 // full_scale.value, 1)
        return SampleFormat[name], 1

    def offer(self) -> Offer:
        return Offer(
            self._arguments["driver"],
            self._module_format()[0],
            _ranges(self._channel.items("getSampleRateRange", Range)) or ANY,
            tuple((r.low, r.high) for r in self._channel.items("getFrequencyRange", Range)) or ANY,
        )

    def _set_rate(self, tuning: Tuning) -> None:
        """Set the sample rate, and check it. Some modules ignore a rate that the radio lacks."""
        channel, rate_hz, rates_hz = self._channel, tuning.rate_hz, self.offer().rates_hz
        if not covers(rates_hz, rate_hz):
            raise RadioError(
                f"the radio cannot sample at {rate_hz:.0f} Hz; "
                f"start the node again with a --rate of {list_ranges(rates_hz)}"
            )
        channel.set("setSampleRate", rate_hz)
        taken_hz = channel.get("getSampleRate", c_double)
        if taken_hz and abs(taken_hz / rate_hz - 1) > MAX_RATE_ERROR:
            raise RadioError(
                f"the radio samples at {taken_hz:.0f} Hz in place of {rate_hz:.0f}; "
                f"give --rate {taken_hz:.0f}"
            )
        needed_hz = min(tuning.bandwidth_hz, rate_hz)
        if 0 < channel.get("getBandwidth", c_double) < needed_hz:
            filters = _ranges(channel.items("getBandwidthRange", Range))
            wide = [max(low, needed_hz) for low, high in filters if high >= needed_hz]
            if wide and wide[0] <= rate_hz:  # a wider filter would let in aliases
                channel.set("setBandwidth", wide[0])

    def _tune(self, tuning: Tuning) -> None:
        channel, ppm = self._channel, tuning.controls.ppm
        if antenna := self._given.get("antenna"):
            if antenna not in (antennas := channel.items("listAntennas", c_char_p)):
                raise RadioError(
                    f"the radio has no antenna {antenna}; give one of: {', '.join(antennas)}"
                )
            channel.set("setAntenna", antenna)
        corrects = ppm and channel.get("hasFrequencyCorrection", c_bool)
        centre_hz = tuning.centre_hz if corrects else corrected_centre_hz(tuning)
        channel.set("setFrequency", centre_hz, byref(Kwargs()))
        if corrects:  # This comes second, since setting the frequency clears the correction.
            channel.set("setFrequencyCorrection", ppm)

    def _write_settings(self, bias_tee: bool | None) -> None:
        """Write the module's own settings that the address gives, and set the bias tee."""
        keys = self._channel.setting_keys()
        values = {key: self._given[key] for key in keys if key in self._given}
        bias_tees = [key for key in BIAS_TEE_KEYS if key in keys]
        if bias_tee and not bias_tees:
            self._warn("ignoring radio.bias_tee: the radio's module has no such control")
        for key in bias_tees:
            if bias_tee is not None or key not in values:
                values[key] = "true" if bias_tee else "false"
        self._powered = [key for key in bias_tees if values[key] != "false"]
        for key, value in values.items():
            self._channel.call_device("writeSetting", c_int, key, value)

    def _set_first_gain(self, wanted_db: float | None, amp: bool) -> float:
        def span(name: str, *stage: str) -> Span:
            stated = channel.get(name, Range, *stage)
            return Span(stated.low, stated.high, stated.step)

        channel = self._channel
        stages = {n: span("getGainElementRange", n) for n in channel.items("listGains", c_char_p)}
        self._gains = gains_of(self._arguments["driver"], span("getGainRange"), stages, amp)
        if channel.get("hasGainMode", c_bool):  # The radio's own AGC would spoil the levels.
            channel.set("setGainMode", False)
        wanted_db = self._gains.usual_db if wanted_db is None else wanted_db
        self.set_gain(gain_db := nearest(self._gains.steps_db, wanted_db))
        if wanted_db > gain_db + 1 and gain_db == self._gains.steps_db[-1]:
            self._warn(f"the radio's gain range ends at {gain_db:g} dB, so that gain is used")
        return gain_db

    def set_gain(self, gain_db: float) -> None:
        for stage, value in self._gains.split(gain_db).items():
            if stage == OVERALL:
                self._channel.set("setGain", value)
            else:
                self._channel.set("setGainElement", stage, value)

    def start(self, tuning: Tuning, gain_db: float | None, sink: Sink) -> Opened:
        channel = self._channel
        self._set_rate(tuning)
        self._tune(tuning)
        self._write_settings(tuning.controls.bias_tee)
        gain_db = self._set_first_gain(gain_db, tuning.controls.amp)
        self._format, self._scale = self._module_format()
        self._wanted_format = tuning.sample_format
        self._stream = c_void_p(
            channel.call_device(
                "setupStream", c_void_p, RECEIVE, self._format.name, byref(CHANNEL), c_size_t(1),
                byref(Kwargs()),
            )
        )  # fmt: skip
        self._chunk_samples = math.ceil(CHUNK_S * tuning.rate_hz)
        self._read_samples = max(channel.call_device("getStreamMTU", c_size_t, self._stream), 1)
        self._check(
            channel.call_device("activateStream", c_int, self._stream, 0, c_longlong(), c_size_t())
        )
        return Opened(self._arguments.get("serial", ""), self._gains.steps_db, gain_db)

    def _check(self, code: int) -> None:
        if code < 0:
            api = self._api
            cause = api.last_error() or api.logged_error or api.call("_errToStr", c_char_p, code)
            raise RadioError(f"the radio's stream has failed ({cause}); check its cable and power")

    def _converter(self) -> Callable[[ctypes.Array[ctypes.c_char], int], bytes]:
        """Return a function that gives a buffer's first samples in the format of the plan."""
        source, target, scale = self._format, self._wanted_format, self._scale
        if source is target and scale == 1:
            return lambda buffer, count: ctypes.string_at(buffer, count * source.sample_bytes)
        convert = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_size_t, c_double)(
            self._api.call("Converter_getFunction", c_void_p, source.name, target.name)
        )

        def converted(buffer: ctypes.Array[ctypes.c_char], count: int) -> bytes:
            result = ctypes.create_string_buffer(count * target.sample_bytes)
            convert(buffer, result, count, scale)
            return result.raw

        return converted

    def run(self, sink: Sink) -> None:
        size, convert, held = self._format.sample_bytes, self._converter(), 0
        buffer = ctypes.create_string_buffer((self._chunk_samples + self._read_samples) * size)
        read, flags, time_ns = self._api.function("Device_readStream", c_int), c_int(), c_longlong()
        count, timeout_us = c_size_t(self._read_samples), c_long(round(READ_TIMEOUT_S * 1e6))
        while not sink.stop.is_set():
            flags.value, end = 0, c_void_p(ctypes.addressof(buffer) + held * size)
            code = read(
                self._channel.device, self._stream, byref(end), count, byref(flags), byref(time_ns),
                timeout_us,
            )  # fmt: skip
            held += max(code, 0)
            if held and (held >= self._chunk_samples or code <= 0):
                sink.add_samples(convert(buffer, held))
                held = 0
            if code in (OVERFLOW, CORRUPTION) or flags.value & END_ABRUPT:
                sink.add_overruns(1)
            elif code in (0, TIMEOUT):  # Some modules return at once after an unplugging.
                sink.stop.wait(IDLE_S)
            else:
                self._check(code)

    def close(self) -> None:
        """Turn off the bias tee, and release the radio as far as its module still answers."""
        calls: list[tuple[object, ...]] = [("writeSetting", key, "false") for key in self._powered]
        if stream := self._stream:
            calls += [("deactivateStream", stream, 0, c_longlong()), ("closeStream", stream)]
        for name, *arguments in [*calls, ("unmake",)]:
            with contextlib.suppress(RadioError):
                self._channel.call_device(str(name), c_int, *arguments)
