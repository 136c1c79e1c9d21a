"""Run `python -m tests.harness.faults`. It needs Linux, a C compiler and the extra `central`."""

import contextlib
import logging
import random
import resource
import shutil
import subprocess
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from coherer_bench.inspection import COHERER
from coherer_node.system.logs import log_to_stderr
from tests.harness.faults import schedule, slack
from tests.harness.faults.bursts import BURSTS, Bursts
from tests.harness.faults.central import Central
from tests.harness.faults.kinds import CENTRAL_FAULTS, NODE_FAULTS
from tests.harness.faults.machine import build_shim
from tests.harness.faults.node import Node
from tests.harness.faults.reconciliation import reconcile
from tests.harness.faults.rounds import run_round
from tests.harness.faults.schedule import KINDS, Injection
from tests.harness.faults.waiting import INTERRUPTED, StuckError

log = logging.getLogger("coherer.faults")

CENTRAL_SPREAD = 0.6  # the share of the nodes' rounds by which central has begun its last fault
MOST_FINDINGS = 50  # that are printed


def inject_at_node(node: Node, rounds: list[list[Injection]]) -> bool:
    """Run a node's rounds, removing each from the list as it begins. Return False if it sticks."""
    try:
        node.start_and_settle()
        while rounds:
            began, faults = time.monotonic(), rounds.pop(0)
            run_round(node, faults)
            names, lasted_s = " + ".join(drawn.name for drawn in faults), time.monotonic() - began
            log.info("%s: %s; %.0f s, %d findings", node.name, names, lasted_s, len(node.findings))
    except StuckError as error:
        node.note([str(error)])
        return False
    except Exception:  # A process may be gone, and the other nodes' findings still count.
        node.note([traceback.format_exc()])
        return False
    finally:
        rounds.clear()
    return True


def inject_at_central(
    central: Central,
    fleet: list[Node],
    faults: list[Injection],
    rounds: list[list[list[Injection]]],
) -> None:
    """Inject central's faults in step with the nodes' rounds, so that they overlap the nodes'."""
    total = sum(map(len, rounds))
    for n, (name, wait_s, size) in enumerate(faults):
        due = CENTRAL_SPREAD * total * n / len(faults)
        while any(rounds) and total - sum(map(len, rounds)) <= due:
            time.sleep(0.1)
        time.sleep(3 * wait_s)
        CENTRAL_FAULTS[name](central, fleet, size)
        log.info("central: %s", name)


def finish(node: Node) -> None:
    node.round.faults = ["the whole run"]
    try:
        node.stop_and_deliver()
        node.note(reconcile(node))
    except StuckError as error:
        node.note([str(error)])


def compile_kernels(folder: Path, traffic: list[Bursts]) -> None:
    """Fill the kernel cache, so that a node that is compiling is not mistaken for a stuck node."""
    (path := folder / "silence.cu8").write_bytes(bytes(1000))
    for protocol in {"ais", *(bursts.protocol for bursts in traffic)}:  # A second stream is AIS.
        flags = "--protocol", protocol, "--rate", f"{BURSTS[protocol].rate_hz:.0f}"
        command = *COHERER, "decode", path, *flags, "--effort", "fast"
        subprocess.run(command, check=True, capture_output=True)


def run(
    folder: Path, rounds: list[list[list[Injection]]], at_central: list[Injection],
    traffic: list[Bursts],
) -> list[Node]:  # fmt: skip
    compile_kernels(folder, traffic)
    central, fleet = Central(folder / "central", build_shim(folder)), []
    for n in range(len(rounds)):
        token, with_side = central.add("node", f"node{n}"), schedule.has_side_stream(n, len(rounds))
        own = schedule.policy(n), with_side, traffic[n % len(traffic)]
        fleet.append(Node(folder / f"node{n}", central, token, *own))
    with contextlib.ExitStack() as cleanup:
        for machine in (central.machine, *(node.machine for node in fleet)):
            cleanup.callback(machine.kill)
        central.start()
        # The threads end first, or one of them could start a node that nothing kills.
        threads = cleanup.enter_context(ThreadPoolExecutor(len(fleet)))
        cleanup.callback(INTERRUPTED.set)
        survived = threads.map(inject_at_node, fleet, rounds)
        try:
            inject_at_central(central, fleet, at_central, rounds)
        except StuckError as error:
            fleet[0].findings.append(f"central: {error}")
        list(threads.map(finish, [n for n, ok in zip(fleet, survived, strict=True) if ok]))
    return fleet


@click.command()
@click.option("--faults", type=click.IntRange(1), help="[default: one of each kind]")
@click.option("--nodes", type=click.IntRange(1, 32), default=3, show_default=True)
@click.option("--seed", type=int, default=1, show_default=True)
@click.option(
    "--only", type=click.Choice(KINDS), multiple=True, metavar="KIND",
    help=f"Inject only this kind of fault. The kinds are: {'; '.join(KINDS)}.",
)  # fmt: skip
@click.option(
    "--protocol", "protocols", type=click.Choice(BURSTS), multiple=True, default=list(BURSTS),
    help="The nodes take these protocols in turn.  [default: all]",
)  # fmt: skip
def main(
    faults: int | None, nodes: int, seed: int, only: tuple[str, ...], protocols: tuple[str, ...]
) -> None:
    """Inject random faults into a fleet, and exit with 1 if an invariant does not hold."""
    log_to_stderr()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # for the idle clients
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    folder = Path(tempfile.mkdtemp(prefix="faults-")).resolve()
    kinds = list(only or KINDS)
    drawn = schedule.draw(kinds, faults or len(kinds), random.Random(seed))
    rounds = schedule.into_rounds([each for each in drawn if each.name in NODE_FAULTS], nodes)
    sizes = Counter(len(each) for own in rounds for each in own)
    at_central = [each for each in drawn if each.name in CENTRAL_FAULTS]
    fleet = run(folder, rounds, at_central, [BURSTS[name] for name in protocols])
    for name, count in sorted(Counter(each.name for each in drawn).items()):
        click.echo(f"{count:>6} {name}")
    click.echo("Rounds: " + ", ".join(f"{sizes[n]} with {n} at once" for n in sorted(sizes)))
    for node in fleet:
        sent, blind_s = len(node.radio.sent_at), node.totals.blind_seconds
        name = f"{node.name} ({node.radio.bursts.protocol}, {node.policy})"
        click.echo(f"{name}: {sent} sent, {node.totals.summary()['frames']}, {blind_s:.0f} s blind")
    click.echo("\n".join(slack.describe([node.slack_use for node in fleet])))
    if findings := [finding for node in fleet for finding in node.findings]:
        raise click.ClickException(
            "\n".join([*findings[:MOST_FINDINGS], f"The logs are in {folder}"])
        )
    shutil.rmtree(folder)
    click.echo(f"The five invariants held through {len(drawn)} faults.")


if __name__ == "__main__":
    main()
