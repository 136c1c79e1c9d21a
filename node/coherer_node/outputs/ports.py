"""Open a stream's listening ports. The supervisor holds them, so they outlast a stage's restart."""

import logging
import socket
from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

from coherer_core.errors import InputError, in_words
from coherer_node.config.plan import Plan
from coherer_node.config.settings import on_loopback

log = logging.getLogger(__name__)

BACKLOG = 256  # the connections that may wait to be accepted, as while the decoder restarts


def _given_ports(plan: Plan) -> Iterator[tuple[str, int]]:
    """Yield the name and number of each port that the settings give. A port of 0 is turned off."""
    for name, setting in plan.protocol.port_settings.items():
        if isinstance(given := getattr(plan.settings.output, setting), tuple):
            yield from ((name, port) for port in dict.fromkeys(given))
        elif given is not None:
            yield name, given


def _claimed_ports(plan: Plan) -> set[int | None]:
    """Return the ports that the settings give, or at which they expect a local receiver."""
    settings = plan.settings
    urls = filter(None, [settings.link.listen, *filter(on_loopback, plan.fetched_urls)])
    given = [] if settings.link.connect else [port for _, port in _given_ports(plan)]
    return {*given, plan.metrics_port, *(urlsplit(url).port for url in urls)}


def wanted_ports(
    plan: Plan, usual: bool, others: Iterable[Plan] = ()
) -> list[tuple[str, int, bool]]:
    """Return the name and number of each port to open, and whether the settings asked for it.

    With `usual`, the formats' usual ports are included, except any that this stream or one of the
    `others` has asked for.
    """
    protocol, given = plan.protocol, list(_given_ports(plan))
    usual_ports = [(name, form.usual_port) for name, form in protocol.formats.items()]
    if (map_input := protocol.map_input) and plan.settings.output.map:
        usual_ports += [(map_input.name, port) for port in map_input.usual_ports]
    claimed = _claimed_ports(plan).union(*map(_claimed_ports, others))
    wanted = [(name, port, True) for name, port in given]
    wanted += [
        (name, port, False)
        for name, port in usual_ports
        if usual and name not in dict(given) and port not in claimed
    ]
    order = list(protocol.port_settings)
    wanted.sort(key=lambda entry: order.index(entry[0]))
    return [entry for entry in wanted if entry[1] and not plan.settings.link.connect]


def listen_on(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=BACKLOG)


def _decoder_settings(plan: Plan) -> list[str]:
    """Return the given settings that only have an effect on the decoder's machine."""
    fetched = [source.urls_setting] if (source := plan.protocol.merger_input) else []
    names = ["connect", *fetched, "map", *plan.protocol.port_settings.values()]
    return [f"output.{name}" for name in names if getattr(plan.settings.output, name)]


def listen(plan: Plan, usual: bool, others: Iterable[Plan] = ()) -> list[tuple[str, socket.socket]]:
    """Open the stream's ports, and return each socket with its name.

    If a usual port is in use, it is left out with a warning. If a port that the settings asked for
    is in use, InputError is raised.
    """
    host, listening = plan.settings.output.host, []
    if plan.settings.link.connect and (unused := _decoder_settings(plan)):
        log.warning(
            "ignoring %s: with link.connect, feeds and the map belong to the decoder's machine",
            ", ".join(unused),
        )
    for name, port, asked in wanted_ports(plan, usual, others):
        try:
            listening.append((name, listen_on(host, port)))
        except (OSError, UnicodeError) as error:
            cause = (
                f"cannot listen on port {port} of {host}: {in_words(error)}; "
                "stop the program that uses it, "
                f"or change output.{plan.protocol.port_settings[name]}"
            )
            if asked:
                raise InputError(cause) from None
            log.warning("%s", cause)
    return listening
