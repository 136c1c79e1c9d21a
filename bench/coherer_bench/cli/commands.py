"""The commands `coherer demo`, `doctor`, `synth` and `bench`."""

import math
import sys
import tempfile
import typing
from pathlib import Path

import click
import msgspec

from coherer_bench.demo.shows import SHOWS
from coherer_core.efforts import DEFAULT_EFFORT, EFFORTS
from coherer_core.errors import InputError
from coherer_core.records.reasons import Policy
from coherer_node.cli import flags
from coherer_node.cli.help_pages import GroupedCommand
from coherer_node.config.settings import FormatName, declared
from coherer_node.protocols.registry import DEFAULT, PROTOCOLS

SYNTH_FLAGS = ("seconds", "protocol", "rate", "format", "snr", "seed", "help")


class NumberRange(click.FloatRange):
    """A range of floats that also refuses NaN, which Click's own range lets through."""

    def convert(
        self, value: typing.Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail("nan is not a number.", param, ctx)
        return number


def _protocol_option(names: list[str]) -> typing.Callable[[flags.Command], flags.Command]:
    return click.option(
        "--protocol",
        type=click.Choice(names),
        default=DEFAULT,
        show_default=True,
        help="The kind of signal.",
    )


# This is the node's own --rate. Its value is passed as `input__rate_hz`.
_rate_option = flags.flags({"rate": "input.rate_hz"})


def _checked_rate(protocol: str, rate_hz: float | None) -> float:
    """Return the sample rate if the protocol can use it, or the protocol's usual rate for None."""
    declaration = PROTOCOLS[protocol]
    return declaration.checked_rate(declaration.usual_rate_hz if rate_hz is None else rate_hz)


@click.command(cls=GroupedCommand, examples=["coherer demo --seconds 60"])
@click.option(
    "--seconds",
    type=NumberRange(1, 300),
    metavar="SECONDS",
    help="The length of the demo, in seconds. Unset: under a minute, as suits the protocol.",
)
@click.option("--map", "map_folder", metavar="FOLDER", help="Also write tar1090's files here.")
@_protocol_option([name for name in PROTOCOLS if name in SHOWS])
def demo(seconds: float | None, map_folder: str | None, protocol: str) -> int:
    """Run nodes and central on simulated signals.

    The demo needs no radio. It overloads one node on purpose, lists the targets that the node
    hears and the frames that it loses, and prints links to that node's page and to central. From a
    terminal, it also opens central in a browser.
    """
    from coherer_bench.demo.playing import run_demo

    if map_folder and not PROTOCOLS[protocol].has_map:
        raise InputError(f"{PROTOCOLS[protocol].title} has no map; leave --map out")
    show = SHOWS[protocol].load()()
    return run_demo(show, seconds or show.seconds, map_folder)


@click.command(cls=GroupedCommand, examples=["coherer doctor --config node.toml"])
@flags.config_file
@flags.flags(flags.RADIO | flags.LIVE)
def doctor(config: Path | None, **given: typing.Any) -> int:
    """Check that `run` would work on this machine.

    Give the settings that you would give to `run`. The doctor checks the radio, the ports, the
    disk, the clock and central, and measures how many cores each effort needs. It also gives the
    machine's factor for `loadtest --slower`, even with no radio. Stop the node first, since the
    doctor opens the same radio and ports. The exit status is 1 if a check fails.
    """
    from coherer_bench.doctor import examine

    failed = False
    for finding in examine(flags.load_streams(config, given)):
        click.echo(f"{finding.verdict:<5}{finding.subject:<9}{finding.text}")
        failed |= finding.verdict == "FAIL"
    return int(failed)


def _scene_options(command: flags.Command) -> flags.Command:
    """Add every protocol's scene flags. A name already in use gets the protocol as a prefix."""
    options: dict[str, typing.Any] = {}
    for name, declaration in PROTOCOLS.items():
        if declaration.scene_flags is None:
            continue
        for setting in declared(msgspec.inspect.type_info(declaration.scene_flags), f"{name}."):
            flag = setting.name.partition(".")[2].replace("_", "-")
            flag = f"{name}-{flag}" if flag in (*SYNTH_FLAGS, *options) else flag
            options[flag] = flags.option(flag, setting)
    for option in reversed(options.values()):
        command = option(command)
    return command


def _scene_fields(protocol: str, given: dict[str, typing.Any]) -> dict[str, typing.Any]:
    """Convert the scene flags to fields of the protocol's scene, and refuse other protocols'."""
    declaration, values = PROTOCOLS[protocol], {}
    for name, value in given.items():
        owner, _, field = name.partition("__")
        if value not in (None, ()):
            if owner != protocol:
                flag = field.replace("_", "-")
                raise InputError(f"--{flag} is not for {declaration.title}; leave it out")
            values[field] = value
    if declaration.scene_flags is None:
        return {}
    try:
        return msgspec.structs.asdict(msgspec.convert(values, declaration.scene_flags))
    except msgspec.ValidationError as error:
        raise InputError(f"wrong flag: {str(error).replace('`$.', '`')}") from None


@click.command(
    cls=GroupedCommand, examples=["coherer synth scene.cu8 --rate 2.4M --seconds 30 --snr 6 20"]
)
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--seconds",
    type=NumberRange(0.001, 86_400),
    metavar="SECONDS",
    default=10,
    show_default=True,
    help="The length of the recording, in seconds.",
)
@_protocol_option(list(PROTOCOLS))
@_rate_option
@click.option(
    "--format",
    "format_name",
    type=click.Choice(typing.get_args(FormatName)),
    help="The sample format.  [default: the ending of OUT]",
)
@click.option(
    "--snr",
    type=NumberRange(-20, 60),
    nargs=2,
    metavar="LOW HIGH",
    help="The SNR of the weakest and of the strongest target, in dB.  [default: the protocol's]",
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    metavar="NUMBER",
    default=1,
    show_default=True,
    help="The random seed. The same seed and flags give the same recording.",
)
@_scene_options
def synth(
    out: Path, seconds: float, protocol: str, input__rate_hz: float | None,
    format_name: str | None, snr: tuple[float, float] | None, seed: int, **given: typing.Any,
) -> None:  # fmt: skip
    """Write a simulated recording and a list of its messages.

    The samples go to OUT, at the protocol's usual rate unless you give --rate. OUT.truth gets a
    line for each message sent: its start in seconds, its bytes in hex and its SNR in dB.
    """
    from coherer_bench.sim.scenes import busy_scene
    from coherer_bench.sim.truth import write_scene
    from coherer_dsp.recordings.recording import FORMATS

    sample_format = FORMATS.get(format_name or out.suffix.lower()[1:])
    if sample_format is None:
        raise InputError(
            f"cannot tell a format from the name {out}; end it in .cu8, or give --format"
        )
    fields = _scene_fields(protocol, given) | ({"snr_db": snr} if snr else {})
    rate_hz = _checked_rate(protocol, input__rate_hz)
    scene = busy_scene(protocol, seconds=seconds, rate_hz=rate_hz, seed=seed, **fields)
    try:
        sent = write_scene(scene.render(), out, sample_format)
        if write_companion_files := getattr(scene, "write_companion_files", None):
            write_companion_files(out)
    except OSError as error:
        raise InputError(
            f"cannot write {out}: {error.strerror}; check the path and the disk"
        ) from None
    click.echo(f"{out}: {scene.seconds:g} s, {sent:,} messages", err=True)


@click.command(
    cls=GroupedCommand, examples=["coherer bench scene.cu8 --effort fast --live-seconds 20"]
)
@click.argument("scene", type=click.Path(path_type=Path), required=False)
@_protocol_option(list(PROTOCOLS))
@_rate_option
@click.option(
    "--mode",
    metavar="MODE",
    help="The mode sent in SCENE, if the protocol has several.  "
    "[default: the mode in SCENE.yml, or else search for it]",
)
@click.option(
    "--effort",
    "efforts",
    type=click.Choice(EFFORTS),
    multiple=True,
    help="Run coherer only at this effort. Repeat the flag for several.  "
    f"[default: all, and {DEFAULT_EFFORT} for the live station]",
)
@click.option(
    "--rounds",
    type=click.IntRange(1, 100),
    metavar="COUNT",
    default=5,
    show_default=True,
    help="How many times each decoder is timed.",
)
@click.option(
    "--live-seconds",
    type=NumberRange(0, 86_400),
    metavar="SECONDS",
    default=15,
    show_default=True,
    help="How long each decoder runs as a live station, in seconds. 0 skips that part.",
)
@click.option(
    "--curve",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also plot messages against CPU under each policy, and write the plot to this SVG file.",
)
@click.option(
    "--curve-seconds",
    type=NumberRange(0.1, 3600),
    metavar="SECONDS",
    default=6,
    show_default=True,
    help="How long the replay for each point of the curve lasts, in seconds.",
)
@click.option(
    "--policy",
    "policies",
    type=click.Choice([policy.value for policy in Policy]),
    metavar="POLICY",
    multiple=True,
    help="Plot only this policy. Repeat the flag for several.  [default: all]",
)
def bench(
    scene: Path | None, protocol: str, input__rate_hz: float | None, mode: str | None,
    efforts: tuple[str, ...], rounds: int, live_seconds: float, curve: Path | None,
    curve_seconds: float, policies: tuple[str, ...],
) -> None:  # fmt: skip
    """Compare coherer's messages and CPU with other decoders'.

    SCENE is a recording with a SCENE.truth beside it, as `synth` writes them. Without SCENE, busy
    traffic is simulated. Every known decoder of the protocol that is on PATH takes part:
    docs/recordings.md lists them.

    On Linux each decoder then runs as a live station, which also measures its memory and disk
    writes. That part needs cu8 samples at the protocol's usual rate, and not every protocol has it.
    """
    from coherer_bench.benchmarks import cpu_curve, live_cost, peers
    from coherer_bench.sim.scenes import busy_scene, read_truth, scoring
    from coherer_bench.sim.truth import write_scene
    from coherer_core.frames.signal import Signal
    from coherer_dsp.recordings.identification import identify_recording

    rate_hz = _checked_rate(protocol, input__rate_hz)
    make_setup = getattr(scoring(protocol), "decoder_setup", None)
    if mode and not make_setup:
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
            busy = busy_scene(protocol, rate_hz=rate_hz, **({"mode": mode} if mode else {}))
            mode = getattr(busy, "mode", None)
            write_scene(busy.render(), scene)
        signal = Signal(protocol, identify_recording(str(scene)).sample_format, rate_hz)
        sent = len(read_truth(scene, protocol))
        setup = make_setup(scene, signal, mode) if make_setup else None
        commands = peers.command_lines(signal, efforts or EFFORTS, setup)
        click.echo(f"running {', '.join(commands)}", err=True)
        results = peers.compare(scene, protocol, commands, rounds, setup)
        click.echo(peers.table(results, sent))
        if curve:
            curves = cpu_curve.measure(
                scene, signal, setup.flags if setup else [], results, max(sent, 1),
                [*map(Policy, policies)] or [*Policy], curve_seconds,
                lambda text: click.echo(text, err=True),
            )  # fmt: skip
            cpu_curve.draw(curves, PROTOCOLS[protocol].title, curve)
            click.echo(f"\n{cpu_curve.table(curves)}")
        has_station = live_cost.has_station(protocol, signal.sample_format.name.lower(), rate_hz)
        if live_seconds and has_station and sys.platform == "linux":
            costs = live_cost.compare(protocol, scene, efforts or [DEFAULT_EFFORT], live_seconds)
            click.echo(f"\n{costs}")
