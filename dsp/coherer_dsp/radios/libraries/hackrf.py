"""Read a HackRF through libhackrf."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_uint32, c_uint64, c_void_p

from coherer_dsp.radios.gain_rule import nearest
from coherer_dsp.radios.libraries.exchange import Opened, Sink, corrected_centre_hz, load_library
from coherer_dsp.radios.programs import IN_USE
from coherer_dsp.radios.tuning import RadioError, Tuning

USUAL_GAIN_DB = 72
STEPS_DB = tuple(map(float, range(0, 103, 2)))
FILTERS_MHZ = (1.75, 2.5, 3.5, 5, 5.5, 6, 7, 8, 9, 10, 12, 14, 15, 20)  # the MAX2837's filters
USUAL_FILTER_SHARE = 0.75  # libhackrf chooses a filter of this share of the sample rate
POLL_S = 0.25  # the time between checks for overruns and for unplugging
STREAMING = 1  # the answer of hackrf_is_streaming while samples come
ABSENT = "no such HackRF is plugged in; check its cable, and radio.serial if that is set"
STOPPED = "the radio has stopped sending; check its USB cable and power"
# libusb's error texts, each with the cause and the fix that the operator is given.
ADVICE = {
    "Access denied": (
        "no permission to open the HackRF; install hackrf's udev rules, and join the group plugdev"
    ),
    "Resource busy": IN_USE,
    "No such device": ABSENT,
}


class DeviceList(ctypes.Structure):
    """The first fields of hackrf_device_list_t."""

    _fields_ = (
        ("serials", POINTER(c_char_p)), ("boards", c_void_p), ("indexes", c_void_p),
        ("count", c_int),
    )  # fmt: skip


class Transfer(ctypes.Structure):
    """The first fields of hackrf_transfer."""

    _fields_ = (("device", c_void_p), ("buffer", c_void_p), ("size", c_int), ("filled", c_int))


class CoprocessorState(ctypes.Structure):
    """hackrf_m0_state, in which the firmware counts overruns as shortfalls."""

    _fields_ = (("before", c_uint32 * 4), ("shortfalls", c_uint32), ("after", c_uint32 * 5))


def gains_db(total_db: float) -> tuple[int, int]:
    """Split a gain between the LNA (0 to 40 dB, by 8) and the VGA (0 to 62 dB, by 2)."""
    lna_db = min(8 * int(total_db / 16), 40)
    return lna_db, min(2 * round((total_db - lna_db) / 2), 62)


def filter_hz(tuning: Tuning) -> int:
    """Return the usual baseband filter, widened for the signal as far as the sample rate allows."""
    allowed = [round(mhz * 1e6) for mhz in FILTERS_MHZ if mhz * 1e6 <= tuning.rate_hz]
    usual = [hz for hz in allowed if hz <= USUAL_FILTER_SHARE * tuning.rate_hz] or allowed
    return max(usual[-1], next((hz for hz in allowed if hz >= tuning.bandwidth_hz), allowed[-1]))


class Library:
    """libhackrf, with the serial of each radio. The serial is empty if it may not be read."""

    def __init__(self) -> None:
        self.functions = load_library("hackrf", "0", "run: sudo apt install hackrf")
        self.functions.hackrf_error_name.restype = c_char_p
        self.functions.hackrf_device_list.restype = POINTER(DeviceList)
        self.call("init")
        self.devices = self.functions.hackrf_device_list()
        listed = self.devices.contents if self.devices else DeviceList()
        self.serials = [
            (listed.serials[n] or b"").decode(errors="replace") for n in range(listed.count)
        ]

    def call(self, name: str, *arguments: object) -> None:
        if code := getattr(self.functions, f"hackrf_{name}")(*arguments):
            cause = self.functions.hackrf_error_name(code).decode(errors="replace")
            advice = (fix for words, fix in ADVICE.items() if words in cause)
            raise RadioError(next(advice, f"hackrf_{name}() failed: {cause}"))


class HackRf:
    def __init__(self, serial: str | None) -> None:
        """Open the first HackRF, or the first whose serial ends in `serial`."""
        self._library, self._device = Library(), c_void_p()
        serials, ending = self._library.serials, (serial or "").lower()
        matching = [n for n, listed in enumerate(serials) if listed.endswith(ending)]
        if not matching:
            if "" in serials:  # Opening that radio shows whether permission is lacking.
                self._open(serials.index(""))
                self.close()
            raise RadioError(ABSENT)
        self._open(matching[0])
        self._serial = serials[matching[0]]

    def _open(self, index: int) -> None:
        self._library.call("device_list_open", self._library.devices, index, byref(self._device))

    def _call(self, name: str, *arguments: object) -> None:
        self._library.call(name, self._device, *arguments)

    def start(self, tuning: Tuning, gain_db: float | None, sink: Sink) -> Opened:
        def take(transfer: "ctypes._Pointer[Transfer]") -> int:
            sink.add_samples(ctypes.string_at(transfer[0].buffer, transfer[0].filled))
            return 0

        controls = tuning.controls
        self._call("set_sample_rate", c_double(tuning.rate_hz))
        self._call("set_baseband_filter_bandwidth", filter_hz(tuning))
        # An earlier program may have left the radio waiting for a trigger. Old firmware has none.
        self._library.functions.hackrf_set_hw_sync_mode(self._device, 0)
        self._call("set_freq", c_uint64(round(corrected_centre_hz(tuning))))
        self._call("set_amp_enable", controls.amp)
        self._call("set_antenna_enable", bool(controls.bias_tee))
        self.set_gain(gain_db := nearest(STEPS_DB, USUAL_GAIN_DB if gain_db is None else gain_db))
        self._callback = ctypes.CFUNCTYPE(c_int, POINTER(Transfer))(take)
        self._call("start_rx", self._callback, None)
        return Opened(self._serial, STEPS_DB, gain_db)

    def run(self, sink: Sink) -> None:
        functions, state, counted = self._library.functions, CoprocessorState(), 0
        # Libraries and firmware from before 2022 do not count overruns.
        read_state = getattr(functions, "hackrf_get_m0_state", None)
        while not sink.stop.wait(POLL_S):
            if functions.hackrf_is_streaming(self._device) != STREAMING:
                raise RadioError(STOPPED)
            if read_state and not read_state(self._device, byref(state)):
                sink.add_overruns(max(state.shortfalls - counted, 0))
                counted = state.shortfalls

    def set_gain(self, gain_db: float) -> None:
        lna_db, vga_db = gains_db(gain_db)
        self._call("set_lna_gain", lna_db)
        self._call("set_vga_gain", vga_db)

    def close(self) -> None:
        """Stop the radio. Its firmware then turns the bias tee off."""
        self._library.functions.hackrf_close(self._device)
