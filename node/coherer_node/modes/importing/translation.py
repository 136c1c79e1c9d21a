"""Translate readsb's and dump1090's options to settings, and report each one that is left out."""

import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

import msgspec

from coherer_dsp.radios.rtl import AGC_GAIN_DB, FULL_GAIN_DB
from coherer_dsp.radios.tuning import AUTO
from coherer_node.config.settings import Settings
from coherer_node.modes.importing.command_line import FA, MUTABILITY, READSB, Option
from coherer_node.service.sandbox import STATE
from coherer_node.service.tree import Tree

AGC_GAIN = -10  # the value of --gain that turns on the tuner's own AGC
# Each program turns that AGC on from this gain too. dump1090-fa takes the nearest step.
AGC_FROM_DB = {READSB: 52.0, FA: (FULL_GAIN_DB + AGC_GAIN_DB) / 2, MUTABILITY: math.inf}
HACKRF_MAX_LNA_DB, HACKRF_MAX_VGA_DB = 40, 62
# Each program's option for a HackRF's LNA gain, and its default LNA and VGA gains in dB.
READSB_HACKRF, DUMP1090_HACKRF = ("gain", 40.0, 48.0), ("lna-gain", 32.0, 50.0)
MAX_REDUCE_INTERVAL_S = 15.0  # the limit of `output.reduce_interval_s`
# Each option's setting, and the port that dump1090's --net opens if the option is absent.
OUTPUT_PORTS = {
    "net-ro-port": ("raw_port", 30002),
    "net-sbs-port": ("sbs_port", 30003),
    "net-bo-port": ("beast_port", 30005),
    "net-beast-reduce-out-port": ("beast_reduce_port", 0),
}
INPUT_PORTS = [30004, 30104]  # the Beast inputs that dump1090's --net opens
UUID_FILES = ("/usr/local/share/adsbexchange/adsbx-uuid", "/boot/adsbx-uuid")  # readsb's defaults
# The scheme of the URL for each protocol of --net-connector.
SCHEMES = {
    "beast_out": "beast", "raw_out": "raw", "sbs_out": "sbs", "beast_in": "tcp",
    "beast_reduce_out": "beast-reduce", "beast_reduce_plus_out": "beast-reduce-plus",
}  # fmt: skip
# The settings for options whose values carry over unchanged, and for options with no value.
TEXT_SETTINGS = {
    "net-bind-address": "output.host", "write-json": "output.map", "uuid-file": "output.uuid_file",
}  # fmt: skip
SWITCH_SETTINGS = {"modeac": "modes.mode_ac", "enable-biastee": "radio.bias_tee"}
# These options, with these values, ask for behaviour that a node always has.
BUILT_IN = {
    ("net", ""), ("quiet", ""), ("fix", ""), ("dcfilter", ""), ("freq", "1090000000"),
    ("write-json-every", "1"), ("range-outline-hours", "24"),
}  # fmt: skip
NO_SETTING = "coherer has no such setting"
NEEDS_A_RADIO = "a node needs a radio, and takes the first RTL-SDR or HackRF; see input.path"
# The reason for leaving an option out, where there is more to say than NO_SETTING.
REASONS = {
    "net-only": NEEDS_A_RADIO,
    "net-ri-port": "a node receives only Beast from other programs",
    "net-sbs-in-port": "a node receives only Beast from other programs",
    "net-json-port": "output.jsonl_port serves JSON, but with other keys",
    "no-fix": "errors are always corrected, and decoder.effort sets how hard the node tries",
    "write-json-every": "the map is written once a second",
}


def _number(text: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise ValueError("it is not a number")


def _ports(text: str) -> list[int]:
    """Return the distinct ports in a list, leaving out 0."""
    words = text.replace(",", " ").split()
    if not all(re.fullmatch("[0-9]{1,5}", word) and int(word) < 1 << 16 for word in words):
        raise ValueError("it is not a list of ports")
    return list(dict.fromkeys(filter(None, map(int, words))))


class Translation:
    """The settings that correspond to a program's options. The constructor does all the work."""

    def __init__(self, program: str, options: list[Option], tree: Tree) -> None:
        self.tables: dict[str, dict[str, Any]] = {"input": {}, "radio": {}, "decoder": {}}
        self.omitted: list[str] = []  # the options that were left out, each with the reason
        self.remarks: list[str] = []  # notes on the options that were carried over
        self.changes: list[str] = []  # the options that work differently in a node
        self._tree = tree
        self._program, self._options = program, dict[str, Option]()
        connectors = []
        for option in options:
            if not option.name:
                self._omit(option, "it is not an option")
            elif re.search("[$`]", option.value):
                self._omit(option, "its value comes from outside the file")
            elif option.name == "net-connector":
                connectors.append(option)
            else:
                if (earlier := self._options.get(option.name, option)).value != option.value:
                    self._omit(earlier, "a later option overrides it")
                self._options[option.name] = option
        self._raw_has_time = bool(self._take("mlat"))  # --mlat puts a time on each raw line.
        self._translate_radio()
        self._translate_position()
        self._translate_outputs()
        for option in connectors:
            with self._omit_on_error(option):
                self._translate_connector(option)
        self._set("node.state", STATE)
        self._report_remaining()

    def _omit(self, option: Option, reason: str) -> None:
        self.omitted.append(f"{option.written}: {reason}")

    @contextlib.contextmanager
    def _omit_on_error(self, option: Option) -> Iterator[None]:
        """Report the option as left out if the body raises ValueError, with that as the reason."""
        try:
            yield
        except ValueError as error:
            self._omit(option, str(error).replace("`$.", "`"))

    def _take(self, *names: str) -> list[Option]:
        """Return those of the named options that were given, and mark them as handled."""
        return [self._options.pop(name) for name in names if name in self._options]

    def _set(self, setting: str, value: Any) -> None:
        """Set a setting by its dotted name. Raise ValueError if a node would refuse the value."""
        section, key = setting.split(".")
        self._update(section, {key: value})

    def _update(self, section: str, values: dict[str, Any]) -> None:
        table = self.tables.get(section, {}) | values
        msgspec.convert({section: table}, Settings)
        self.tables[section] = table

    def _translate_radio(self) -> None:
        self.has_radio = "net-only" not in self._options
        for option in self._take("device-type"):
            if option.value.lower() in ("rtlsdr", "hackrf"):
                self._set("input.path", option.value.lower())
            elif option.value.lower() in ("soapy", "soapysdr"):
                devices = "".join(device.value for device in self._take("device"))
                self._set("input.path", f"soapy:{devices}")
            else:
                self._omit(option, NEEDS_A_RADIO)
                self.has_radio = False
        if (path := self.tables["input"].get("path", "")) == "hackrf":
            self._translate_hackrf()
        elif path.startswith("soapy:"):
            for option in self._take("gain"):
                with self._omit_on_error(option):
                    automatic = option.value.startswith("auto") or _number(option.value) == AGC_GAIN
                    self._set("radio.gain_db", AUTO if automatic else _number(option.value))
        else:
            self._translate_rtl_device()
            self._translate_rtl_gain()
        for option in self._take("adaptive-range", "adaptive-burst"):
            if (first_db := self.tables["radio"].get("gain_db")) != AUTO:
                fixed = f"; for a fixed gain, set radio.gain_db = {first_db}" * (
                    first_db is not None
                )
                self.changes.append(f"{option.written} became the automatic gain{fixed}")
            self._set("radio.gain_db", AUTO)
        for option in self._take("ppm"):
            with self._omit_on_error(option):
                self._set("radio.ppm", int(_number(option.value)))

    def _translate_rtl_device(self) -> None:
        """Translate --device. A single digit is an index, and anything else is a serial.

        The old programs take a number for an index only if that many dongles are plugged in.
        """
        for option in self._take("device"):
            with self._omit_on_error(option):
                if option.value == "none":
                    self.has_radio = False
                    raise ValueError(NEEDS_A_RADIO)
                if re.fullmatch("[0-9]", option.value):
                    self._set("radio.device", int(option.value))
                else:
                    self._set("radio.serial", option.value)
                    self.changes.append(f"{option.written} must now be the dongle's whole serial")

    def _translate_rtl_gain(self) -> None:
        """Translate --gain. The tuner's own AGC acts as one more step above the highest gain.

        `max` is that step in PiAware's settings, and the highest ordinary one in mutability's.
        """
        highest_db = FULL_GAIN_DB if self._program == MUTABILITY else AGC_GAIN_DB
        for option in self._take("gain"):
            with self._omit_on_error(option):
                mode, _, limits = option.value.lower().partition(",")
                gain = {"max": str(highest_db), "agc": str(AGC_GAIN)}.get(mode, option.value)
                if mode in ("auto", "auto-verbose"):
                    self._set("radio.gain_db", AUTO)
                    if limits:
                        self._omit(option, "the gain is automatic, but within coherer's own limits")
                elif _number(gain) == AGC_GAIN or _number(gain) >= AGC_FROM_DB[self._program]:
                    self._set("radio.gain_db", AGC_GAIN_DB)
                    self.remarks.append(
                        f"{option.written} is the tuner's extra step, of about {AGC_GAIN_DB} dB"
                    )
                else:
                    self._set("radio.gain_db", min(max(_number(gain), 0.0), FULL_GAIN_DB))

    def _translate_hackrf(self) -> None:
        """Translate a HackRF's LNA and VGA gains to one gain, which is their sum."""
        lna, lna_db, vga_db = READSB_HACKRF if self._program == READSB else DUMP1090_HACKRF
        automatic = False
        for option in self._take(lna, "vga-gain"):
            with self._omit_on_error(option):
                if option.name != lna:
                    vga_db = min(max(_number(option.value), 0), HACKRF_MAX_VGA_DB)
                elif option.value.startswith("auto") or _number(option.value) == AGC_GAIN:
                    automatic = True
                else:
                    lna_db = min(max(_number(option.value), 0), HACKRF_MAX_LNA_DB)
        self._set("radio.gain_db", AUTO if automatic else float(lna_db + vga_db))
        self.remarks.append("radio.gain_db stands for both the LNA's gain and the VGA's")
        if self._take("enable-amp"):
            self._set("radio.amp", True)

    def _translate_position(self) -> None:
        options = self._take("lat", "lon")
        try:
            self.set_position({option.name: option.value for option in options})
        except ValueError:
            for option in options:
                self._omit(option, "the position needs a latitude and a longitude, in degrees")
        if self._program != READSB:  # The dump1090s show the exact place only if asked to.
            self._set("output.exact_place", False)
        for option in self._take("json-location-accuracy"):
            self._set("output.exact_place", option.value in ("2", "exact"))
            if option.value not in ("1", "approximate", "2", "exact"):
                self._omit(option, "the map shows the position, rounded to 0.01 degrees")

    def set_position(self, texts: dict[str, str]) -> None:
        """Set `lat` and `lon`, or raise ValueError. The old programs take 0, 0 for no position."""
        degrees = {name: _number(text) for name, text in texts.items()}
        if any(degrees.values()):
            self._update("decoder", degrees)

    def _translate_outputs(self) -> None:
        networked = bool(self._options.keys() & {"net", "net-only"})
        opens_usual_ports = networked and self._program != READSB
        if opens_usual_ports and "net-ri-port" not in self._options:
            self.omitted.append(f"--net-ri-port 30001, which --net opens: {REASONS['net-ri-port']}")
        if self._program == READSB and not networked:
            self.changes.append("readsb had no --net, so any ports and feeds here were not in use")
        # The old programs listen on every address, and only on the ports that were asked for.
        output = {"format": "none", "map": f"/run/{self._program}", "host": "0.0.0.0"}
        self._update("output", output | {"avr_port": 0, "mlat_port": 0})
        for name, (usual_setting, usual_port) in OUTPUT_PORTS.items():
            self._set(f"output.{usual_setting}", 0)
            setting = (
                "avr_port" if usual_setting == "raw_port" and self._raw_has_time else usual_setting
            )
            self._set(f"output.{setting}", usual_port * opens_usual_ports)
            for option in self._take(name):
                with self._omit_on_error(option):
                    first, *others = _ports(option.value) or [0]
                    self._set(f"output.{setting}", first)
                    if others:
                        rest = ", ".join(map(str, others))
                        raise ValueError(f"a format has one port, so {rest} is not served")
        if opens_usual_ports:
            self._set("output.beast_in_ports", INPUT_PORTS)
        for option in self._take("net-bi-port"):
            with self._omit_on_error(option):
                self._set("output.beast_in_ports", _ports(option.value))
        for option in self._take("net-http-port"):
            with self._omit_on_error(option):
                self._set("output.http_port", (_ports(option.value) or [0])[0])
        for option in self._take("net-beast-reduce-interval"):
            with self._omit_on_error(option):
                interval_s = min(_number(option.value), MAX_REDUCE_INTERVAL_S)
                self._set("output.reduce_interval_s", interval_s)
        for option in self._take(*TEXT_SETTINGS, *SWITCH_SETTINGS):
            with self._omit_on_error(option):
                value = option.value if option.name in TEXT_SETTINGS else True
                self._set((TEXT_SETTINGS | SWITCH_SETTINGS)[option.name], value)

    def _translate_connector(self, option: Option) -> None:
        """Translate a --net-connector to a URL in `output.connect` or `output.beast_in`."""
        words = [word for word in option.value.split(",") if word and word != "silent_fail"]
        uuids = [word.removeprefix("uuid=") for word in words if word.startswith("uuid=")]
        words = [word for word in words if not word.startswith("uuid=")]
        if len(words) < 3 or not re.fullmatch(r"[\w.:%-]+", words[0]) or not _ports(words[1]):
            raise ValueError("it is not HOST,PORT,PROTOCOL")
        host, port, protocol, *fallback = words
        if protocol not in SCHEMES:
            raise ValueError(f"coherer has no {protocol}")
        scheme = "avr" if protocol == "raw_out" and self._raw_has_time else SCHEMES[protocol]
        if scheme == "beast-reduce" and re.search(r"feed.*\.adsbexchange\.com", host):
            scheme = "beast-reduce-plus"  # readsb always sends this host the UUID.
        url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
        if uuids and scheme == "beast-reduce-plus":
            url += "?" + urlencode({"uuid": uuids.pop()})
        elif scheme == "beast-reduce-plus" and "uuid_file" not in self.tables["output"]:
            if found := next((f for f in UUID_FILES if self._tree.path(f).is_file()), None):
                self._set("output.uuid_file", found)
            else:
                self.changes.append(f"{url} has no UUID; give output.uuid")
        key = "beast_in" if protocol == "beast_in" else "connect"
        self._set(f"output.{key}", list(dict.fromkeys([*self.tables["output"].get(key, []), url])))
        if fallback:
            self._omit(option, f"it is carried over without its fallback, {','.join(fallback)}")
        if uuids:
            self._omit(option, "it is carried over without its UUID, which this format lacks")

    def _report_remaining(self) -> None:
        """Report each option that no other step has handled."""
        for option in self._options.values():
            closed = option.name.endswith("-port") and option.value == "0"
            if closed or (option.name, option.value) in BUILT_IN:
                self.remarks.append(f"{option.written} needs no setting")
            else:
                self._omit(option, REASONS.get(option.name, NO_SETTING))
