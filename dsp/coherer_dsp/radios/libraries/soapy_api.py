"""SoapySDR's C API, as of version 0.8, with Python's types and exceptions.

The lists and strings that SoapySDR returns are never freed, since a child asks for each only once.
"""

import ctypes
import re
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_size_t, c_void_p
from typing import Any

from coherer_dsp.radios.libraries.exchange import NotInstalledError, Warn, load_library
from coherer_dsp.radios.tuning import RadioError

RECEIVE, CHANNEL = c_int(1), c_size_t(0)
LOG_ERROR, LOG_WARNING = 3, 4  # a lower level is more serious
OLDEST_VERSION = (0, 8)  # setupStream had other arguments before


class Range(ctypes.Structure):
    _fields_ = (("low", c_double), ("high", c_double), ("step", c_double))


class Kwargs(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("keys", POINTER(c_char_p)), ("values", POINTER(c_char_p)))

    @classmethod
    def of(cls, pairs: dict[str, str]) -> "Kwargs":
        texts = c_char_p * len(pairs)
        keys, values = (texts(*map(str.encode, part)) for part in (pairs, pairs.values()))
        return cls(len(pairs), keys, values)

    def pairs(self) -> dict[str, str]:
        return {_text(self.keys[n]): _text(self.values[n]) for n in range(self.size)}


class ArgInfo(ctypes.Structure):
    _fields_ = (
        ("key", c_char_p), ("texts", c_char_p * 4), ("type", c_int), ("range", Range),
        ("option_count", c_size_t), ("options", c_void_p * 2),
    )  # fmt: skip


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


class Api:
    """The loaded library. `fix` says how to install it, and `warn` gets the modules' warnings."""

    def __init__(self, fix: str) -> None:
        self.warn: Warn = lambda _: None
        self._functions, self.logged_error = load_library("SoapySDR", "0.8", fix), ""
        version = self.call("_getAPIVersion", c_char_p)
        if tuple(map(int, re.findall(r"\d+", version))) < OLDEST_VERSION:
            raise NotInstalledError(f"SoapySDR {version} is too old; install version 0.8 or later")

        def log(level: int, text: bytes) -> None:
            if level <= LOG_ERROR:
                self.logged_error = _text(text)
            if level <= LOG_WARNING:
                self.warn(_text(text))

        self._log = ctypes.CFUNCTYPE(None, c_int, c_char_p)(log)
        self.call("_registerLogHandler", None, self._log)

    def function(self, name: str, result: Any) -> Callable[..., Any]:
        """Return the function whose name is "SoapySDR" and `name`, with its result's C type."""
        function = self._functions[f"SoapySDR{name}"]
        function.restype = result
        return function

    def call(self, name: str, result: Any, *arguments: object) -> Any:
        """Call a function, and raise RadioError if a module has thrown an exception in it."""
        value = self.function(name, result)(
            *(each.encode() if isinstance(each, str) else each for each in arguments)
        )
        if name.startswith("Device_") and self._functions.SoapySDRDevice_lastStatus():
            cause = self.last_error()
            raise RadioError(f"SoapySDR's {name.removeprefix('Device_')} failed: {cause}")
        return _text(value) if result is c_char_p else value

    def last_error(self) -> str:
        return _text(self.function("Device_lastError", c_char_p)())

    def items(self, name: str, item: Any, *arguments: object) -> list[Any]:
        """Call a function that returns an array and, in its last argument, the array's length."""
        length = c_size_t()
        array = self.call(name, POINTER(item), *arguments, byref(length))
        return [_text(array[n]) if item is c_char_p else array[n] for n in range(length.value)]

    def drivers(self) -> dict[str, str]:
        """Load the modules. Return each driver's name, with the reason if it cannot be used."""
        self.call("_loadModules", None)
        results = (
            self.call("_getLoaderResult", Kwargs, path).pairs()
            for path in self.items("_listModules", c_char_p)
        )
        # A driver may be installed twice, and the copy that works has no reason.
        return dict(sorted((pair for each in results for pair in each.items()), reverse=True))

    def find(self, arguments: dict[str, str]) -> list[dict[str, str]]:
        found = self.items("Device_enumerate", Kwargs, byref(Kwargs.of(arguments)))
        return [each.pairs() for each in found]


class Channel:
    """The first receiving channel of an open device."""

    def __init__(self, api: Api, arguments: dict[str, str]) -> None:
        self._api = api
        self.device = c_void_p(api.call("Device_make", c_void_p, byref(Kwargs.of(arguments))))

    def call_device(self, name: str, result: Any, *arguments: object) -> Any:
        return self._api.call(f"Device_{name}", result, self.device, *arguments)

    def get(self, name: str, result: Any, *arguments: object) -> Any:
        return self.call_device(name, result, RECEIVE, CHANNEL, *arguments)

    def set(self, name: str, *arguments: object) -> None:
        """Call a function that sets something. Its numbers are doubles."""
        values = (c_double(each) if type(each) in (int, float) else each for each in arguments)  # type: ignore[arg-type]
        self.get(name, c_int, *values)

    def items(self, name: str, item: Any) -> list[Any]:
        return self._api.items(f"Device_{name}", item, self.device, RECEIVE, CHANNEL)

    def setting_keys(self) -> list[str]:
        infos = self._api.items("Device_getSettingInfo", ArgInfo, self.device)
        return [_text(info.key) for info in infos]
