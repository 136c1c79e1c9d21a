"""`coherer demo`, `doctor`, `synth` and `bench`."""

import math
import sys
import tempfile
import typing
from pathlib import Path

import click
import msgspec

from coherer_core.efforts import EFFORTS
from coherer_core.errors import InputError
from coherer_core.records.reasons import Policy
from coherer_node.cli import flags
from coherer_node.config.settings import FormatName, declared
from coherer_node.protocols.registry import DEFAULT, PROTOCOLS

SYNTH_FLAGS = ("seconds", "protocol", "rate", "format", "snr", "seed", "help")


class Number(click.FloatRange):
    """A range that also refuses NaN."""

    def convert(
        self, value: typing.Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail("nan is not a number.", param, ctx)
        return number


protocol = click.option(
    "--protocol",
    type=click.Choice(list(PROTOCOLS)),
    default=DEFAULT,
    show_default=True,
)
rate = click.option("--rate", type=float, help="Samples a second.  [default: the protocol's usual]")


def _rate(protocol: str, rate_hz: float | None) -> float:
    known = PROTOCOLS[protocol]
    return known.rate(known.usual_rate_hz if rate_hz is None else rate_hz)


@click.command()
@click.option(
    "--seconds", type=Number(1, 300), default=24, show_default=True, help="How long it plays."
)
@click.option("--map", "map_folder", help="Also write tar1090's files to this folder.")
@click.option(
    "--protocol", type=click.Choice(["modes", "satellite"]), default="modes", show_default=True
)
def demo(seconds: float, map_folder: str | None, protocol: str) -> int:
    """Show a node and central at work on a simulated sky."""
    from coherer_bench.demo.playing import run_demo
    from coherer_bench.demo.shows import SHOWS

    if map_folder and protocol != "modes":
        raise InputError("satellites have no map; leave --map out")
    return run_demo(SHOWS[protocol](), seconds, map_folder)


@click.command()
@flags.config_file
@flags.flags(flags.RADIO | flags.LIVE)
def doctor(config: Path | None, **given: typing.Any) -> int:
    """Check that `run` would work here with these settings.

    Stop the node first, since this opens its radio and its ports. A failure exits with 1.
    """
    from coherer_bench.doctor import examine

    failed = False
    for finding in examine(flags.load_streams(config, given)):
        click.echo(f"{finding.verdict:<5}{finding.subject:<9}{finding.text}")
        failed |= finding.verdict == "FAIL"
    return int(failed)


def scene_flags(command: flags.Command) -> flags.Command:
    """Those of every protocol. One that is taken gets its protocol's name before it."""
    options: dict[str, typing.Any] = {}
    for name, known in PROTOCOLS.items():
        sections = [msgspec.inspect.type_info(known.scene_flags)] if known.scene_flags else []
        for setting in (s for section in sections for s in declared(section, f"{name}.")):
            flag = setting.name.partition(".")[2].replace("_", "-")
            flag = f"{name}-{flag}" if flag in (*SYNTH_FLAGS, *options) else flag
            options[flag] = flags.option(flag, setting, f"{known.title}: ")
    for option in reversed(options.values()):
        command = option(command)
    return command


def _scene_fields(protocol: str, given: dict[str, typing.Any]) -> dict[str, typing.Any]:
    known, own = PROTOCOLS[protocol], {}
    for name, value in given.items():
        owner, _, field = name.partition("__")
        if value not in (None, ()):
            if owner != protocol:
                flag = field.replace("_", "-")
                raise InputError(f"--{flag} is not for {known.title}; leave it out")
            own[field] = value
    try:
        chosen = msgspec.convert(own, known.scene_flags) if known.scene_flags else None
    except msgspec.ValidationError as error:
        raise InputError(f"wrong flag: {str(error).replace('`$.', '`')}") from None
    return msgspec.structs.asdict(chosen) if chosen else {}


@click.command()
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--seconds", type=Number(0.001, 86_400), default=10, show_default=True)
@protocol
@rate
@click.option(
    "--format",
    "format_name",
    type=click.Choice(typing.get_args(FormatName)),
    help="If not OUT's ending.",
)
@click.option(
    "--snr", type=Number(-20, 60), nargs=2, metavar="LOW HIGH",
    help="The farthest and the nearest target's SNR, in dB.  [default: the protocol's]",
)  # fmt: skip
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
@scene_flags
def synth(
    out: Path, seconds: float, protocol: str, rate: float | None, format_name: str | None,
    snr: tuple[float, float] | None, seed: int, **given: typing.Any,
) -> None:  # fmt: skip
    """Write a simulated recording, and its truth.

    OUT.truth gets a line for each message sent: its start in seconds, its hex and its SNR.
    """
    from coherer_bench.sim.scenes import busy_scene
    from coherer_bench.sim.truth import write_scene
    from coherer_dsp.recordings.recording import FORMATS

    sample_format = FORMATS.get(format_name or out.suffix.lower()[1:])
    if sample_format is None:
        raise InputError(
            f"cannot tell a format from the name {out}; end it in .cu8, or give --format"
        )
    own = _scene_fields(protocol, given) | ({"snr_db": snr} if snr else {})
    scene = busy_scene(protocol, seconds=seconds, rate_hz=_rate(protocol, rate), seed=seed, **own)
    try:
        sent = write_scene(scene.render(), out, sample_format)
        if write_beside := getattr(scene, "write_beside", None):
            write_beside(out)
    except OSError as error:
        raise InputError(
            f"cannot write {out}: {error.strerror}; check the path and the disk"
        ) from None
    click.echo(f"{out}: {scene.seconds:g} s, {sent:,} messages", err=True)


@click.command()
@click.argument("scene", type=click.Path(path_type=Path), required=False)
@protocol
@rate
@click.option(
    "--mode", help="Satellites: such as afsk1200-ax25.  [default: that in SCENE.yml, or find it]"
)
@click.option(
    "--effort", "efforts", type=click.Choice(EFFORTS), multiple=True, help="Only these efforts."
)
@click.option(
    "--rounds",
    type=click.IntRange(1, 100),
    default=5,
    show_default=True,
    help="Timed runs of each.",
)
@click.option(
    "--live-seconds",
    type=Number(0, 86_400),
    default=15,
    show_default=True,
    help="Run each as a live Mode S station for this long; 0 is not at all.",
)
@click.option(
    "--curve",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also draw messages against CPU, under each policy, in this SVG file.",
)
@click.option(
    "--curve-seconds",
    type=Number(0.1, 3600),
    default=6,
    show_default=True,
    help="The length of each of the curve's replays.",
)
@click.option(
    "--policy",
    "policies",
    type=click.Choice([policy.value for policy in Policy]),
    multiple=True,
    help="Only these policies in the curve.",
)
def bench(
    scene: Path | None, protocol: str, rate: float | None, mode: str | None,
    efforts: tuple[str, ...], rounds: int, live_seconds: float, curve: Path | None,
    curve_seconds: float, policies: tuple[str, ...],
) -> None:  # fmt: skip
    """Compare messages and CPU with each peer on PATH.

    SCENE is a recording with a SCENE.truth beside it. Without one, busy traffic is simulated.
    The peers are dump1090-mutability, dump1090-fa, readsb, stream1090, AIS-catcher and
    Dire Wolf's atest.
    The live run takes cu8 at 2.4 Msps, and is at fast unless --effort says otherwise.
    """
    from coherer_bench.benchmarks import cpu_curve, live_cost, peers
    from coherer_bench.sim.scenes import busy_scene, read_truth, scoring
    from coherer_bench.sim.truth import write_scene
    from coherer_core.frames.signal import Signal
    from coherer_dsp.recordings.identification import identify_recording

    rate, arrange = _rate(protocol, rate), getattr(scoring(protocol), "contest", None)
    if mode and not arrange:
        raise InputError(f"--mode is not for {PROTOCOLS[protocol].title}; leave it out")
    if curve:
        if efforts:
            raise InputError("the curve needs every effort; leave --effort out")
        try:
            curve.open("a").close()
        except OSError as error:
            raise InputError(f"cannot write {curve}: {error.strerror}; check the path") from None
    with tempfile.TemporaryDirectory() as folder:
        if scene is None:
            scene = Path(folder, "busy.cu8")
            busy = busy_scene(protocol, rate_hz=rate, **({"mode": mode} if mode else {}))
            mode = getattr(busy, "mode", None)
            write_scene(busy.render(), scene)
        signal = Signal(protocol, identify_recording(str(scene)).sample_format, rate)
        sent = len(read_truth(scene, protocol))
        contest = arrange(scene, signal, mode) if arrange else None
        commands = peers.contestants(signal, efforts or EFFORTS, contest)
        click.echo(f"running {', '.join(commands)}", err=True)
        results = peers.compare(scene, protocol, commands, rounds, contest)
        click.echo(peers.table(results, sent))
        if curve:
            curves = cpu_curve.measure(
                scene, signal, contest.flags if contest else [], results, max(sent, 1),
                [*map(Policy, policies)] or [*Policy], curve_seconds,
                lambda text: click.echo(text, err=True),
            )  # fmt: skip
            cpu_curve.draw(curves, PROTOCOLS[protocol].title, curve)
            click.echo(f"\n{cpu_curve.table(curves)}")
        if live_seconds and signal == live_cost.SIGNAL and sys.platform == "linux":
            stations = live_cost.contestants(efforts or EFFORTS[:1]).items()
            costs = [live_cost.measure(*station, scene, live_seconds) for station in stations]
            click.echo(f"\n{live_cost.table(costs)}")
