"""What each of readsb's and dump1090's options becomes. None is dropped without a word."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

import msgspec

from coherer_dsp.radios.rtl import FULL_GAIN_DB
from coherer_dsp.radios.tuning import AUTO
from coherer_node.config.settings import Settings
from coherer_node.modes.importing.command_line import READSB, Option

SERVICE_MAP, SERVICE_STATE = "/run/readsb", "/var/lib/coherer"  # as deploy/coherer.service has them
# Each option's setting, and the ports that a dump1090's --net opens without it.
OUTPUT_PORTS = {
    "net-ro-port": ("raw_port", 30002),
    "net-sbs-port": ("sbs_port", 30003),
    "net-bo-port": ("beast_port", 30005),
    "net-beast-reduce-out-port": ("beast_reduce_port", 0),
}
INPUT_PORTS = [30004, 30104]
UUID_FILES = ("/usr/local/share/adsbexchange/adsbx-uuid", "/boot/adsbx-uuid")  # readsb's defaults
SCHEMES = {
    "beast_out": "beast", "raw_out": "raw", "sbs_out": "sbs", "beast_in": "tcp",
    "beast_reduce_out": "beast-reduce", "beast_reduce_plus_out": "beast-reduce-plus",
}  # fmt: skip
TEXTS = {
    "net-bind-address": "output.host", "write-json": "output.map", "uuid-file": "output.uuid_file",
}  # fmt: skip
SWITCHES = {"modeac": "modes.mode_ac", "enable-biastee": "radio.bias_tee"}
# Options, with their values, that ask for what a node does anyway.
ALREADY = {
    ("net", ""), ("quiet", ""), ("fix", ""), ("dcfilter", ""), ("freq", "1090000000"),
    ("write-json-every", "1"), ("json-location-accuracy", "2"), ("range-outline-hours", "24"),
}  # fmt: skip
NO_SETTING = "coherer has no such setting"
NEEDS_A_RADIO = "a node needs a radio, and takes the first RTL-SDR or HackRF; see input.path"
WHY_NOT = {
    "net-only": NEEDS_A_RADIO,
    "net-ri-port": "only Beast is taken in",
    "net-sbs-in-port": "only Beast is taken in",
    "net-json-port": "output.jsonl_port serves JSON, but with other keys",
    "no-fix": "errors are always corrected, as far as decoder.effort says",
    "write-json-every": "the map is written once a second",
    "json-location-accuracy": "the map shows decoder.lat and decoder.lon as they are given",
}


def _number(text: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise ValueError("it is not a number")


def _ports(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not all(re.fullmatch("[0-9]{1,5}", word) and int(word) < 1 << 16 for word in words):
        raise ValueError("it is not a list of ports")
    return list(dict.fromkeys(filter(None, map(int, words))))


class Translation:
    def __init__(self, program: str, options: list[Option]) -> None:
        self.tables: dict[str, dict[str, Any]] = {"input": {}, "radio": {}, "decoder": {}}
        self.left: list[str] = []  # each with the reason
        self.remarks: list[str] = []  # on what is carried over
        self._program, self._options = program, dict[str, Option]()
        connectors = []
        for option in options:
            if not option.name:
                self._leave(option, "it is not an option")
            elif re.search("[$`]", option.value):
                self._leave(option, "its value comes from outside the file")
            elif option.name == "net-connector":
                connectors.append(option)
            else:
                if (earlier := self._options.get(option.name, option)).value != option.value:
                    self._leave(earlier, "a later one overrides it")
                self._options[option.name] = option
        self._timed = bool(self._take("mlat"))  # which puts a time on each raw line
        self._radio()
        self._place()
        self._ports_and_files()
        for option in connectors:
            with self._trying(option):
                self._connector(option)
        self._set("node.state", SERVICE_STATE)
        self._the_rest()

    def _leave(self, option: Option, why: str) -> None:
        self.left.append(f"{option.written}: {why}")

    @contextlib.contextmanager
    def _trying(self, option: Option) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            self._leave(option, str(error).replace("`$.", "`"))

    def _take(self, *names: str) -> list[Option]:
        return [self._options.pop(name) for name in names if name in self._options]

    def _set(self, setting: str, value: Any) -> None:
        """Raises ValueError for a value that the settings would refuse."""
        section, key = setting.split(".")
        self._update(section, {key: value})

    def _update(self, section: str, values: dict[str, Any]) -> None:
        table = self.tables.get(section, {}) | values
        msgspec.convert({section: table}, Settings)
        self.tables[section] = table

    def _radio(self) -> None:
        for option in self._take("device-type"):
            if option.value.lower() in ("rtlsdr", "hackrf"):
                self._set("input.path", option.value.lower())
            else:
                self._leave(option, NEEDS_A_RADIO)
        if self.tables["input"].get("path") == "hackrf":
            self._hackrf()
        else:
            self._rtl_device()
            self._rtl_gain()
        for option in self._take("adaptive-range", "adaptive-burst"):
            self._set("radio.gain_db", AUTO)
            self.remarks.append(
                f"{option.written} became the automatic gain, in place of any other"
            )
        for option in self._take("ppm"):
            with self._trying(option):
                self._set("radio.ppm", int(_number(option.value)))

    def _rtl_device(self) -> None:
        """A number is an index only if there are that many dongles, so 1090 is a serial."""
        for option in self._take("device"):
            with self._trying(option):
                if option.value == "none":
                    raise ValueError(NEEDS_A_RADIO)
                if re.fullmatch("[0-9]", option.value):
                    self._set("radio.device", int(option.value))
                else:
                    self._set("radio.serial", option.value)
                    self.remarks.append("radio.serial must be the whole serial, and not a part")

    def _rtl_gain(self) -> None:
        for option in self._take("gain"):
            with self._trying(option):
                mode, _, limits = option.value.partition(",")
                gain = {"max": str(FULL_GAIN_DB), "agc": "-10"}.get(mode, option.value)
                if mode in ("auto", "auto-verbose"):
                    self._set("radio.gain_db", AUTO)
                    if limits:
                        self._leave(option, "the gain is automatic, but by its own limits")
                elif _number(gain) == -10:
                    self._set("radio.gain_db", AUTO)
                    self.remarks.append(
                        f"{option.written} was the tuner's own AGC, and became the automatic gain"
                    )
                else:
                    self._set("radio.gain_db", min(max(_number(gain), 0.0), FULL_GAIN_DB))

    def _hackrf(self) -> None:
        lna, vga_db, lna_db = (
            ("gain", 48.0, 40.0) if self._program == READSB else ("lna-gain", 50.0, 32.0)
        )
        automatic = False
        for option in self._take(lna, "vga-gain"):
            with self._trying(option):
                if option.name != lna:
                    vga_db = min(max(_number(option.value), 0), 62)
                elif option.value.startswith("auto") or _number(option.value) == -10:
                    automatic = True
                else:
                    lna_db = min(max(_number(option.value), 0), 40)
        self._set("radio.gain_db", AUTO if automatic else float(lna_db + vga_db))
        self.remarks.append("radio.gain_db stands for both the LNA's gain and the VGA's")
        if self._take("enable-amp"):
            self._set("radio.amp", True)

    def _place(self) -> None:
        options = self._take("lat", "lon")
        try:
            self._update("decoder", {option.name: _number(option.value) for option in options})
        except ValueError:
            for option in options:
                self._leave(option, "the place needs a latitude and a longitude, in degrees")

    def _ports_and_files(self) -> None:
        networked = bool(self._options.keys() & {"net", "net-only"})
        usual = networked and self._program != READSB
        if usual and "net-ri-port" not in self._options:
            self.left.append(f"--net-ri-port 30001, which --net opens: {WHY_NOT['net-ri-port']}")
        if self._program == READSB and not networked:
            self.remarks.append("readsb had no --net, so any ports and feeds here were not in use")
        # They listen on every address, and on no port that was not asked for.
        output = {"format": "none", "map": f"/run/{self._program}", "host": "0.0.0.0"}
        self._update("output", output | {"avr_port": 0, "mlat_port": 0})
        for name, (usual_setting, usual_port) in OUTPUT_PORTS.items():
            self._set(f"output.{usual_setting}", 0)
            setting = "avr_port" if usual_setting == "raw_port" and self._timed else usual_setting
            self._set(f"output.{setting}", usual_port * usual)
            for option in self._take(name):
                with self._trying(option):
                    first, *others = _ports(option.value) or [0]
                    self._set(f"output.{setting}", first)
                    if others:
                        rest = ", ".join(map(str, others))
                        raise ValueError(f"a format has one port, so {rest} is not served")
        if usual:
            self._set("output.beast_in_ports", INPUT_PORTS)
        for option in self._take("net-bi-port"):
            with self._trying(option):
                self._set("output.beast_in_ports", _ports(option.value))
        for option in self._take("net-http-port"):
            with self._trying(option):
                self._set("output.http_port", (_ports(option.value) or [0])[0])
        for option in self._take("net-beast-reduce-interval"):
            with self._trying(option):
                self._set("output.reduce_interval_s", min(_number(option.value), 15.0))
        for option in self._take(*TEXTS, *SWITCHES):
            with self._trying(option):
                value = option.value if option.name in TEXTS else True
                self._set((TEXTS | SWITCHES)[option.name], value)

    def _connector(self, option: Option) -> None:
        words = [word for word in option.value.split(",") if word and word != "silent_fail"]
        uuids = [word.removeprefix("uuid=") for word in words if word.startswith("uuid=")]
        words = [word for word in words if not word.startswith("uuid=")]
        if len(words) < 3 or not re.fullmatch(r"[\w.:%-]+", words[0]) or not _ports(words[1]):
            raise ValueError("it is not HOST,PORT,PROTOCOL")
        host, port, protocol, *fallback = words
        if protocol not in SCHEMES:
            raise ValueError(f"coherer has no {protocol}")
        scheme = "avr" if protocol == "raw_out" and self._timed else SCHEMES[protocol]
        if scheme == "beast-reduce" and re.search(r"feed.*\.adsbexchange\.com", host):
            scheme = "beast-reduce-plus"  # readsb sends it the UUID unasked
        url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
        if uuids and scheme == "beast-reduce-plus":
            url += "?" + urlencode({"uuid": uuids.pop()})
        elif scheme == "beast-reduce-plus" and "uuid_file" not in self.tables["output"]:
            if found := next(filter(os.path.isfile, UUID_FILES), None):
                self._set("output.uuid_file", found)
            else:
                self.remarks.append(f"{url} has no UUID; give output.uuid")
        key = "beast_in" if protocol == "beast_in" else "connect"
        self._set(f"output.{key}", list(dict.fromkeys([*self.tables["output"].get(key, []), url])))
        if fallback:
            self._leave(option, f"it is carried over without its fallback, {','.join(fallback)}")
        if uuids:
            self._leave(option, "it is carried over without its UUID, which this format lacks")

    def _the_rest(self) -> None:
        for option in self._options.values():
            closed = option.name.endswith("-port") and option.value == "0"
            if closed or (option.name, option.value) in ALREADY:
                self.remarks.append(f"{option.written} needs no setting")
            else:
                self._leave(option, WHY_NOT.get(option.name, NO_SETTING))
