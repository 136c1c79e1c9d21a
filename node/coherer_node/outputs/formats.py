"""Format messages, gap records and events as bytes, in any of the output formats."""

import contextlib
import pkgutil
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import msgspec

from coherer_core.errors import InputError
from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap
from coherer_decoder.messages import Observation, annotated, buffer_weight
from coherer_node.config.feeding import requested_formats, station_uuid
from coherer_node.config.plan import Plan
from coherer_node.outputs.backlog import Chunk
from coherer_node.outputs.boundaries import count_messages
from coherer_node.outputs.json_lines import MANY_MESSAGES, encode_lines, json_lines

# The load test's format. Each JSON line has whether a batch is late, and its messages' capture
# times, clocks and targets.
ARRIVALS = "arrivals"

# The keys that a JSON line can have besides the parser's fields.
LINE_MEANINGS = {
    "type": "`message`. A running node also writes lines of the types `gap`, which records a loss, "
    "and `event`, which has a `target` and a `text`.",
    "stream": "The stream's name, if the node has named streams.",
    "late": "True if the message's frame waited on disk during an overload.",
    "remote": "True if another receiver sent the message.",
    "recording": "The recording's name, if several recordings share one output.",
}

Notes = list[Gap] | list[Observation]  # gap records or events, which only JSON lines have

_resolve = cache(pkgutil.resolve_name)


def buffer_places(item: Array | Notes) -> int:
    """Return the places that messages or gap records take in a buffer that counts messages."""
    return len(item) if isinstance(item, list) else buffer_weight(item)


class Formatter:
    """Formats one stream's messages.

    Messages must come in capture order, since a message's fields can depend on earlier messages.
    """

    def __init__(self, plan: Plan, late: bool = False, recording: str | None = None) -> None:
        self._protocol, self._receiver = plan.protocol, plan.settings.decoder.receiver
        self._plan = plan
        self._stream = {"stream": plan.stream} if plan.stream else {}
        self._extra_keys = {"type": "message", **self._stream, **({"late": True} if late else {})}
        self._extra_keys |= {} if recording is None else {"recording": recording}
        self._parser: Any = None
        self._last_annotated: tuple[Array, Array] | None = None  # the last input and output
        self._last_parsed: tuple[Array | None, list[dict[str, Any]]] = None, []
        self._reducers: dict[str, Any] = {}  # by class path, so that formats can share a reducer
        self._reduced: dict[str, tuple[Array, Array]] = {}  # each reducer's last input and output
        # Load the reducers' kernels before any message.
        for name in requested_formats(plan.settings.output):
            if (form := self._protocol.formats.get(name)) and form.reducer:
                self._reducer(form.reducer)

    def annotated(self, messages: Array) -> Array:
        """Return the messages with the parser's annotations, which are cached for other formats."""
        if not self._last_annotated or self._last_annotated[0] is not messages:
            self._parser = self._parser or self._plan.part("parser")(self._receiver)
            self._last_annotated = messages, annotated(self._parser, messages)
        return self._last_annotated[1]

    def fields(self, messages: Array) -> list[dict[str, Any]]:
        """Return the messages' parsed fields, which are cached for other formats to use."""
        if self._last_parsed[0] is not messages:
            with_annotations = self.annotated(messages)  # This makes the parser.
            self._last_parsed = messages, self._parser.parse(with_annotations)
        return self._last_parsed[1]

    def messages(self, name: str, messages: Array) -> bytes:
        """Format messages for standard output."""
        return self._write(name, self._select(name, messages))

    def chunks(self, name: str, messages: Array, singly: bool, remote: bool = False) -> list[Chunk]:
        """Format messages for a feed, as one chunk or, with `singly`, a chunk for each message."""
        messages, form = self._select(name, messages), self._protocol.formats.get(name)
        if not singly:
            data, count = self._write(name, messages, remote), len(messages)
            return [
                Chunk(data, count_messages(name, data, count) if form and form.skips else count)
            ]
        if name == "jsonl" or (form and form.annotated):
            return [Chunk(line, 1) for line in self._write(name, messages, remote).splitlines(True)]
        each = (self._write(name, messages, remote, slice(n, n + 1)) for n in range(len(messages)))
        return [Chunk(data, 1) for data in each if data]

    def dialogue(self, name: str, uuid: str | None = None) -> Callable[[], Any] | None:
        """Return a function that makes the format's dialogue, or None if the format has none.

        The dialogue uses the given UUID, or else the station's. Whoever has a UUID can feed in the
        station's name, so a dialogue is only for a server that the settings name.
        """
        form = self._protocol.formats.get(name)
        if not (form and form.dialogue):
            return None
        with contextlib.suppress(OSError, InputError):  # This was reported at the start.
            uuid = uuid or station_uuid(self._plan.settings.output)
        return partial(pkgutil.resolve_name(form.dialogue), uuid)

    def slow_down(self) -> None:
        """Make every reduced format send fewer messages for a while."""
        for reducer in self._reducers.values():
            reducer.slow_down()

    def _reducer(self, path: str) -> Any:
        if path not in self._reducers:
            interval_s = self._plan.settings.output.reduce_interval_s
            self._reducers[path] = pkgutil.resolve_name(path)(interval_s)
        return self._reducers[path]

    def _select(self, name: str, messages: Array) -> Array:
        """Return the messages that the format's reducer keeps, or all if it has no reducer."""
        form = self._protocol.formats.get(name)
        if not (form and (path := form.reducer)):
            return messages
        if path not in self._reduced or self._reduced[path][0] is not messages:
            self._reduced[path] = messages, self._reducer(path).select(messages)
        return self._reduced[path][1]

    def _write(
        self, name: str, messages: Array, remote: bool = False, part: slice = slice(None)
    ) -> bytes:
        if name == "none":
            return b""
        if name == ARRIVALS:
            columns = (messages[column].tolist() for column in ("captured_ns", "clock", "target"))
            return encode_lines([["late" in self._extra_keys, *columns]])
        if name == "jsonl":
            extra_keys = self._extra_keys | ({"remote": True} if remote else {})
            with_annotations = self.annotated(messages)
            if len(messages) >= MANY_MESSAGES and hasattr(self._parser, "field_lists"):
                return json_lines(extra_keys, messages, self._parser.field_lists(with_annotations))
            return encode_lines([extra_keys | fields for fields in self.fields(messages)])
        form = self._protocol.formats[name]
        write = _resolve(form.writer)
        if form.annotated:
            return write(self.annotated(messages))
        return write(self.fields(messages)[part] if form.fields else messages[part])

    def notes(self, notes: Iterable[Gap | Observation]) -> bytes:
        return encode_lines(list(map(self._note_fields, notes)))

    def _note_fields(self, note: Gap | Observation) -> dict[str, Any]:
        if isinstance(note, Gap):
            return {"type": "gap", **self._stream, **msgspec.to_builtins(note)}
        fields = {"captured_ns": note.captured_ns, "target": note.target, "text": note.event}
        return {"type": "event", **self._stream, **fields, **(note.details or {})}
