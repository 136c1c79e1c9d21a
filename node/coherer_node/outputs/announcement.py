"""The log line with which a stream starts, which names its input and its outputs."""

import re
import socket
from collections.abc import Iterator, Sequence

from coherer_dsp.radios.drivers import driver_for
from coherer_node.config.plan import Plan
from coherer_node.outputs.destinations import Destination, fetched_receivers
from coherer_node.protocols.declaration import HTTP, format_frequency, format_rate

Listeners = Sequence[tuple[str, socket.socket]]


def _without_secrets(address: str) -> str:
    """Remove a URL's user and everything after its port. A file's path is unchanged."""
    return re.sub(r"^([\w-]+://)(?:[^/?#]*@)?([^/?#]*).*", r"\1\2", address, flags=re.DOTALL)


def _address(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _describe_input(plan: Plan) -> str:
    """Describe the stream's input."""
    settings, protocol = plan.settings, plan.protocol
    effort = f", effort {'auto' if plan.auto_effort else settings.decoder.effort}"
    if settings.link.listen:
        return f"taking {protocol.title} frames at {_without_secrets(settings.link.listen)}{effort}"
    path, gain = plan.recording.path, ""
    driver = driver_for(path) if plan.tuning else None
    if driver and "gain_db" in driver.controls:
        given: float | str | None = settings.radio.gain_db
        gain = f", gain {given:g} dB" if isinstance(given, float | int) else f", gain {given}"
        gain = ", default gain" if given is None else gain
    frequency = f" on {format_frequency(plan.frequency_hz)}" if plan.frequency_hz else ""
    return (
        f"{'replaying' if plan.replay else 'receiving'} {protocol.title}{frequency} "
        f"at {format_rate(plan.signal.rate_hz)} from "
        f"{'standard input' if path == '-' else _without_secrets(path)}{gain}"
        + ("" if settings.link.connect else effort)
    )


def _describe_outputs(plan: Plan, listeners: Listeners) -> Iterator[str]:
    """Yield a phrase for each kind of port, connection or folder that the stream uses."""
    output = plan.settings.output
    if plan.settings.link.connect:
        yield f"sending frames to {_without_secrets(plan.settings.link.connect)}"
        return
    ports = [(name, f"{name} on {_address(sock)}") for name, sock in listeners if name != HTTP]
    input_ports = [text for name, text in ports if name in plan.protocol.input_names]
    places_by_verb = {
        "serving": [text for _, text in ports if text not in input_ports],
        "sending": [Destination.of(url).name for url in output.connect],
        "taking": input_ports + [receiver.name for receiver in fetched_receivers(plan)],
        "map files in": [output.map] if output.map else [],
        "page at": [f"http://{_address(sock)}/" for name, sock in listeners if name == HTTP],
    }
    yield from (f"{verb} {', '.join(places)}" for verb, places in places_by_verb.items() if places)


def announcement(plan: Plan, listeners: Listeners) -> str:
    """Return the stream's opening line, or an empty string for a replay that serves nothing."""
    serving = list(_describe_outputs(plan, listeners))
    if plan.replay and not serving:
        return ""
    line = "; ".join([_describe_input(plan), *(serving or ["serving no port"])])
    return f"{plan.stream}: {line}" if plan.stream else line
