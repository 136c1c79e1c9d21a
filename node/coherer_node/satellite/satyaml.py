"""Read SatYAML, the format in which gr-satellites describes a satellite."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml

from coherer_core.errors import InputError
from coherer_core.records.gaps import to_word
from coherer_dsp.satellite.contents import Contents
from coherer_dsp.satellite.downlink import MAX_BAUD, MIN_BAUD, Mode
from coherer_dsp.satellite.framings import Framing, framings
from coherer_dsp.satellite.layouts import RS_BYTES, RS_PARITY_BYTES, Layout
from coherer_dsp.satellite.mode_names import tone_fields
from coherer_node.satellite.satyaml_contents import read_contents

MAX_FILE_BYTES = 1 << 16  # This is twenty times the largest known file.
MAX_DEPTH = 16
MAX_VALUES = 20_000  # An alias counts as all the values that it stands for.
MAX_FILES = 2000
SUFFIXES = ".yml", ".yaml"
MODULATIONS = {"FSK": "fsk", "GFSK": "fsk", "MSK": "fsk", "GMSK": "fsk"}
MODULATIONS |= {"AFSK": "afsk", "BPSK": "bpsk", "DBPSK": "dbpsk"}
MODULATIONS |= {"BPSK Manchester": "bpsk-manchester", "DBPSK Manchester": "dbpsk-manchester"}
CONVOLUTIONAL = "CCSDS", "NASA-DSN", "CCSDS uninverted", "NASA-DSN uninverted"
KEYS = {  # the SatYAML key of each field of `Mode`, for errors
    "deviation_hz": "deviation",
    "af_carrier_hz": "af_carrier",
    "frame_size": "frame size",
    "interleaving": "RS interleaving",
}
MIN_FREQUENCY_HZ, MAX_FREQUENCY_HZ = 1e6, 1e11


class Transmitter(NamedTuple):
    frequency_hz: float  # 0 if the file does not give it
    mode: Mode
    contents: Contents = Contents()


class Satellite(NamedTuple):
    name: str
    transmitters: list[Transmitter]
    unsupported: list[str]  # each unsupported transmitter's name, with the cause
    norad: int | None = None  # the satellite's catalogue number


def _check_size(data: bytes) -> None:
    """Refuse a document that is too deep or too large, before any of its values is built."""
    values, opened, anchored = 0, [], dict[str | None, int]()
    for event in yaml.parse(data, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchored[anchor] = values - before
        elif isinstance(event, yaml.AliasEvent):
            values += anchored.get(event.anchor, 0)
        values += 1
        if len(opened) > MAX_DEPTH:
            raise ValueError(f"it is nested over {MAX_DEPTH} deep")
        if values > MAX_VALUES:
            raise ValueError(f"it has over {MAX_VALUES} values, counting those of its aliases")


class _Loader(yaml.SafeLoader):
    """Keeps every scalar as text, since YAML 1.1 reads 436.5e6 as text, and the name 0123 as 83."""

    yaml_implicit_resolvers = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}  # merge keys


def _load(path: Path) -> Any:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"it is over {MAX_FILE_BYTES >> 10} kB")
    try:
        _check_size(data)
        return yaml.load(data, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"{error.problem}{line}") from None
    except yaml.reader.ReaderError:
        raise ValueError("it is not UTF-8 text") from None
    # PyYAML raises these, as for `!!bool maybe`.
    except (LookupError, AttributeError, TypeError):
        raise ValueError("a value does not fit its tag") from None


def _text(table: dict[Any, Any], key: str, default: str | None = None) -> str:
    """Return a key's value. Case is ignored, or a slip in it would silently give the default."""
    value = next((v for name, v in table.items() if str(name).lower() == key.lower()), "")
    if isinstance(value, dict | list):
        raise ValueError(f"`{key}` must be one value")
    if (text := str(value).strip()) not in ("", "~", "null"):
        return text
    if default is None:
        raise ValueError(f"`{key}` is missing")
    return default


def _number(table: dict[Any, Any], key: str, default: str | None = None) -> float:
    text = _text(table, key, default)
    with contextlib.suppress(ValueError):
        return float(text)
    raise ValueError(f"`{key}` must be a number, not {to_word(text)!r}")


def _choice(
    table: dict[Any, Any], key: str, known: Iterable[str], default: str | None = None
) -> str:
    text = _text(table, key, default)
    for choice in known:
        if choice.lower() == text.lower():
            return choice
    raise ValueError(f"coherer does not support the {key} {to_word(text)!r}")


def _is(table: dict[Any, Any], key: str, yes: str, no: str, default: str) -> bool:
    return _choice(table, key, (yes, no), default) == yes


# For each field of `Mode` that may be a framing's option: its reader, which is given the default.
OPTIONS: dict[str, Callable[[dict[Any, Any], Any], Any]] = {
    "frame_size": lambda table, default: _number(table, "frame size", str(default or 223)),
    "interleaving": lambda table, _: _number(table, "RS interleaving", "1"),
    "dual_basis": lambda table, _: _is(table, "RS basis", "dual", "conventional", "dual"),
    "differential": lambda table, _: _is(table, "precoding", "differential", "none", "none"),
    "convolutional": lambda table, _: _choice(table, "convolutional", CONVOLUTIONAL, "CCSDS"),
    "randomised": lambda table, _: _is(table, "scrambler", "CCSDS", "none", "CCSDS"),
}


def _options(table: dict[Any, Any], framing: Framing) -> dict[str, Any]:
    fields = {name: OPTIONS[name](table, framing.defaults.get(name)) for name in framing.options}
    size, depth = fields.get("frame_size", 0), fields.get("interleaving", 0)
    if depth >= 1 and (size % depth or size / depth > RS_BYTES - RS_PARITY_BYTES):
        raise ValueError(f"a `frame size` of {size:g} does not fit `RS interleaving` {depth:g}")
    return {**framing.defaults, **fields, "framing": framing.name}


def _mode(table: dict[Any, Any], described: Sequence[Layout]) -> Mode:
    by_name = {
        name: framing for framing in framings(described).values() for name in framing.satyaml
    }
    framing = by_name[_choice(table, "framing", by_name)]
    modulation = MODULATIONS[_choice(table, "modulation", MODULATIONS)]
    if not MIN_BAUD <= (baud := _number(table, "baudrate")) <= MAX_BAUD:
        raise ValueError(
            f"coherer does not support the baud rate {baud:g}, only {MIN_BAUD:g} to {MAX_BAUD:g}"
        )
    fields = _options(table, framing) | {"modulation": modulation, "baud": baud}
    if modulation in ("fsk", "afsk"):
        fields["deviation_hz"] = _number(table, "deviation", "0") or None
    if modulation == "afsk":
        fields["af_carrier_hz"] = _number(table, "af_carrier", "1700")
        fields |= tone_fields(*framing.tones_hz) if framing.tones_hz else {}
    try:
        return msgspec.convert(fields, Mode, strict=False)
    except msgspec.ValidationError as error:
        field = next(field for field in KEYS if field in str(error))
        raise ValueError(f"coherer does not support the {KEYS[field]} {fields[field]:g}") from None


def _transmitter(table: Any, described: Sequence[Layout]) -> Transmitter:
    if not isinstance(table, dict):
        raise ValueError("a transmitter must have keys such as `framing`")
    mode, frequency_hz = _mode(table, described), _number(table, "frequency", "0")
    if frequency_hz and not MIN_FREQUENCY_HZ <= frequency_hz <= MAX_FREQUENCY_HZ:
        raise ValueError(f"`frequency` must be in Hz, such as 436.5e+6, not {frequency_hz:g}")
    return Transmitter(frequency_hz, mode)


def read_satellite(path: Path, described: Sequence[Layout] = ()) -> Satellite:
    """Read one file. An unsupported transmitter is listed in `unsupported`, and is no error."""
    try:
        document = _load(path)
        tables = document.get("transmitters") if isinstance(document, dict) else None
        if not (tables and isinstance(tables, dict)):
            raise ValueError("it has no `transmitters`, each under its name")
        norad = _text(document, "norad", "")
        number = int(norad) if norad.isdecimal() and len(norad) < 10 else None
        satellite = Satellite(to_word(_text(document, "name")) or "unknown", [], [], number)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check --satellite") from None
    except ValueError as error:
        raise InputError(f"{path} is not SatYAML: {error}; see docs/satellites.md") from None
    for name, table in tables.items():
        try:
            found = _transmitter(table, described)
            contents = read_contents(document, table, satellite.name)
            satellite.transmitters.append(found._replace(contents=contents))
        except ValueError as error:
            satellite.unsupported.append(f"{to_word(str(name))!r}: {error}")
    return satellite


def _files(path: Path) -> list[Path]:
    try:
        if not path.is_dir():
            return [path]
        visible = (file for file in path.iterdir() if not file.name.startswith("."))
        files = sorted(f for f in visible if f.suffix.lower() in SUFFIXES and f.is_file())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check --satellite") from None
    if not 0 < len(files) <= MAX_FILES:
        raise InputError(f"{path} has {len(files)} .yml files; give a folder with 1 to {MAX_FILES}")
    return files


def read_satellites(paths: Iterable[str], described: Sequence[Layout] = ()) -> Iterator[Satellite]:
    """Read the satellites in some files and folders. A file that is named twice is read once."""
    files = {file.absolute(): file for path in paths for file in _files(Path(path))}
    return (read_satellite(file, described) for file in files.values())
