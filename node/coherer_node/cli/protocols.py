"""The command `coherer protocols`, which lists the installed protocols."""

import click

from coherer_node.protocols.declaration import format_frequency, format_rate
from coherer_node.protocols.registry import PACKAGES, PROTOCOLS


@click.command()
def protocols() -> None:
    """List the protocols that are installed."""
    width = max(map(len, PROTOCOLS))
    for name, protocol in PROTOCOLS.items():
        low, high = map(format_rate, protocol.rates_hz)
        frequency = (
            format_frequency(protocol.frequency_hz) if protocol.frequency_hz else "any frequency"
        )
        click.echo(
            f"{name:<{width}}  {protocol.title} on {frequency}, "
            f"at {low} to {high}; writes {', '.join(['jsonl', *protocol.formats])}; "
            f"from {PACKAGES[name]}"
        )
