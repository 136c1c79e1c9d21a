"""`python -m coherer_bench.faults`. It needs Linux, a C compiler and the extra `central`."""

import contextlib
import logging
import random
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from coherer_bench.faults.central import Central
from coherer_bench.faults.harm import CENTRAL_FAULTS, NODE_FAULTS
from coherer_bench.faults.machine import build_shim
from coherer_bench.faults.node import Node, StuckError
from coherer_node.console import log_to_stderr

log = logging.getLogger("coherer.faults")

POLICIES = ("spill", "snr", "spill", "throttle", "drop-oldest", "drop-newest")  # by node
CENTRAL_SHARE = 0.15  # of the faults
MOST_IN_A_ROUND = 4

Fault = tuple[str, float, float]  # its name, the wait before it and its size


def draw(names: list[str], count: int, chance: random.Random) -> list[Fault]:
    """From shuffled decks, so that a short run has every kind."""
    decks = [
        name for _ in range(count // len(names) + 1) for name in chance.sample(names, len(names))
    ]
    return [(name, 0.7 * chance.random(), chance.random()) for name in decks[:count]]


def _rounds(faults: list[Fault]) -> Iterator[list[Fault]]:
    while faults:
        count = 1 + int(faults[0][2] * 1000) % MOST_IN_A_ROUND
        yield faults[:count]
        faults = faults[count:]


def harm_node(node: Node, faults: list[Fault]) -> None:
    try:
        node.start()
        node.until("the radio's first samples", lambda: node.hearing)
        for each in _rounds(faults):
            with node.audited():
                for name, wait_s, size in each:
                    time.sleep(wait_s)
                    node.round.faults.append(name)
                    NODE_FAULTS[name](node, size)
                    node.await_messages()
            log.info(
                "%s: %s; %d findings so far",
                node.name,
                ", ".join(node.round.faults),
                len(node.findings),
            )
    except StuckError as error:
        node.note(iter([f"5: {error}"]))


def harm_central(central: Central, faults: list[Fault]) -> None:
    for name, wait_s, size in faults:
        time.sleep(6 * wait_s)
        CENTRAL_FAULTS[name](central, size)


def run(folder: Path, at_nodes: list[list[Fault]], at_central: list[Fault]) -> list[Node]:
    shim = build_shim(folder)
    central, nodes = Central(folder / "central", shim), []
    for n in range(len(at_nodes)):
        name, policy = f"node{n}", POLICIES[n % len(POLICIES)]
        nodes.append(Node(folder / name, shim, policy, central.port, central.add("node", name)))
    with contextlib.ExitStack() as held:
        for machine in (central.machine, *(node.machine for node in nodes)):
            held.callback(machine.kill)
        central.start()
        threads = ThreadPoolExecutor(len(nodes))
        harming = threads.map(harm_node, nodes, at_nodes)
        harm_central(central, at_central)
        list(harming)
        for node in nodes:
            node.round.faults = ["the whole run"]
            node.stop()
            node.note(central.check(node.name, node.totals))
    return nodes


@click.command()
@click.option("--faults", type=click.IntRange(1), default=25, show_default=True)
@click.option("--nodes", type=click.IntRange(1, 32), default=2, show_default=True)
@click.option("--seed", type=int, default=1, show_default=True)
def main(faults: int, nodes: int, seed: int) -> None:
    """Hurt a fleet at random. Exits with 1 if an invariant does not hold."""
    log_to_stderr()
    chance, folder = random.Random(seed), Path(tempfile.mkdtemp(prefix="faults-")).resolve()
    at_central = draw(list(CENTRAL_FAULTS), round(CENTRAL_SHARE * faults), chance)
    at_nodes = draw(list(NODE_FAULTS), faults - len(at_central), chance)
    fleet = run(folder, [at_nodes[n::nodes] for n in range(nodes)], at_central)
    for name, count in sorted(Counter(fault[0] for fault in at_nodes + at_central).items()):
        click.echo(f"{count:>6} {name}")
    for node in fleet:
        sent, blind_s = len(node.radio.sent_at), node.totals.blind_seconds
        click.echo(
            f"{node.name}: {sent} sent, {node.totals.summary()['frames']}, {blind_s:.0f} s blind"
        )
    if findings := [finding for node in fleet for finding in node.findings]:
        raise click.ClickException("\n".join([*findings[:50], f"The logs are in {folder}"]))
    shutil.rmtree(folder)
    click.echo(f"The five invariants held through {faults} faults.")


if __name__ == "__main__":
    main()
