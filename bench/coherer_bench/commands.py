"""`coherer demo`, `doctor`, `synth` and `bench`."""

import dataclasses
import math
import tempfile
import typing
from pathlib import Path

import click

from coherer_node.commands import flags
from coherer_node.protocols import PROTOCOLS
from coherer_node.settings import FormatName, ProtocolName
from coherer_queues.errors import InputError
from coherer_queues.uplink import EffortName

EFFORTS = typing.get_args(EffortName)
SCENE_FIELDS = {"snr": "snr_db", "mode_ac": "mode_ac_per_s", "fault": "faults"}  # by flag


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
    type=click.Choice(typing.get_args(ProtocolName)),
    default="modes",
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
def demo(seconds: float, map_folder: str | None) -> int:
    """Show a node and central at work on a simulated sky."""
    from coherer_bench.demo import run_demo

    return run_demo(seconds, map_folder)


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


@click.command()
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--seconds", type=Number(0.001, 86_400), default=10, show_default=True)
@protocol
@click.option("--aircraft", type=click.IntRange(0, 2000), help="For Mode S.  [default: 100]")
@click.option("--ships", type=click.IntRange(0, 2000), help="For AIS.  [default: 100]")
@rate
@click.option(
    "--format",
    "format_name",
    type=click.Choice(typing.get_args(FormatName)),
    help="If not OUT's ending.",
)
@click.option(
    "--snr", type=Number(-20, 60), nargs=2, metavar="LOW HIGH",
    help="The farthest and the nearest target's SNR, in dB.  [default: 4 28, or 6 30 for AIS]",
)  # fmt: skip
@click.option("--mode-ac", type=Number(0, 1e5), help="Mode A/C replies a second.  [default: 1000]")
@click.option("--fault", help="For Mode S: a fault of real radios to add, such as echo.")
@click.option("--ppm", type=Number(-100, 100), help="For AIS: the radio's tuning error.")
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
def synth(
    out: Path, protocol: str, rate: float | None, format_name: str | None, **given: typing.Any
) -> None:
    """Write a simulated recording, and its truth.

    OUT.truth gets a line for each message sent: its start in seconds, its hex and its SNR.
    """
    from coherer_bench.modes.radio import TRIALS
    from coherer_bench.scenes import busy_scene
    from coherer_dsp.recordings.recording import FORMATS

    sample_format = FORMATS.get(format_name or out.suffix.lower()[1:])
    if sample_format is None:
        raise InputError(
            f"cannot tell a format from the name {out}; end it in .cu8, or give --format"
        )
    if (fault := given["fault"]) is not None and fault not in TRIALS:
        raise InputError(f"there is no fault {fault!r}; give --fault {'|'.join(TRIALS)}")
    given["fault"], title = TRIALS.get(fault), PROTOCOLS[protocol].title
    scene = type(busy_scene(protocol))(rate_hz=_rate(protocol, rate))
    for flag, value in given.items():
        if value is not None:
            if not hasattr(scene, name := SCENE_FIELDS.get(flag, flag)):
                raise InputError(f"--{flag.replace('_', '-')} is not for {title}; leave it out")
            scene = dataclasses.replace(scene, **{name: value})
    try:
        sent = scene.write(out, sample_format)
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
    "--effort", "efforts", type=click.Choice(EFFORTS), multiple=True, help="Only these efforts."
)
@click.option(
    "--rounds",
    type=click.IntRange(1, 100),
    default=5,
    show_default=True,
    help="Timed runs of each.",
)
def bench(
    scene: Path | None, protocol: str, rate: float | None, efforts: tuple[str, ...], rounds: int
) -> None:
    """Compare messages and CPU with each peer on PATH.

    SCENE is a recording with a SCENE.truth beside it. Without one, busy traffic is simulated.
    The peers are dump1090-mutability, dump1090-fa, readsb, stream1090 and AIS-catcher.
    """
    from coherer_bench import peers
    from coherer_bench.scenes import busy_scene
    from coherer_bench.truth import read_truth
    from coherer_dsp.recordings.finding import find_recording
    from coherer_queues.batch import Signal

    rate = _rate(protocol, rate)
    with tempfile.TemporaryDirectory() as folder:
        if scene is None:
            scene = Path(folder, "busy.cu8")
            dataclasses.replace(busy_scene(protocol), rate_hz=rate).write(scene)
        signal = Signal(protocol, find_recording(str(scene)).sample_format, rate)
        sent = len(read_truth(scene, protocol))
        commands = peers.contestants(signal, efforts or EFFORTS)
        click.echo(f"running {', '.join(commands)}", err=True)
        click.echo(peers.table(peers.compare(scene, protocol, commands, rounds), sent))
