"""`coherer demo`, `doctor`, `synth` and `bench`."""

import math
import tempfile
import typing
from pathlib import Path

import click

from coherer_node.commands import flags
from coherer_node.protocols import PROTOCOLS
from coherer_node.settings import FormatName
from coherer_queues.errors import InputError
from coherer_queues.uplink import EffortName

EFFORTS = typing.get_args(EffortName)


class Number(click.FloatRange):
    """A range that also refuses NaN."""

    def convert(
        self, value: typing.Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail("nan is not a number.", param, ctx)
        return number


rate = click.option(
    "--rate", type=float, default=2.4e6, show_default=True, help="Samples a second."
)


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
@click.option("--aircraft", type=click.IntRange(0, 2000), default=100, show_default=True)
@rate
@click.option(
    "--format",
    "format_name",
    type=click.Choice(typing.get_args(FormatName)),
    help="If not OUT's ending.",
)
@click.option(
    "--snr", type=Number(-20, 60), nargs=2, default=(4, 28), show_default=True, metavar="LOW HIGH",
    help="The farthest and the nearest aircraft's SNR, in dB.",
)  # fmt: skip
@click.option(
    "--mode-ac",
    type=Number(0, 1e5),
    default=1000,
    show_default=True,
    help="Mode A/C replies a second.",
)
@click.option("--fault", default="none", help="A fault of real radios to add, such as echo.")
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
def synth(
    out: Path, seconds: float, aircraft: int, rate: float, format_name: str | None,
    snr: tuple[float, float], mode_ac: float, fault: str, seed: int,
) -> None:  # fmt: skip
    """Write a simulated recording, and its truth.

    OUT.truth gets a line for each message sent: its start in seconds, its hex and its SNR.
    """
    from coherer_bench.modes.radio import TRIALS
    from coherer_bench.modes.scene import Scene
    from coherer_dsp.recordings.recording import FORMATS

    sample_format = FORMATS.get(format_name or out.suffix.lower()[1:])
    if sample_format is None:
        raise InputError(
            f"cannot tell a format from the name {out}; end it in .cu8, or give --format"
        )
    if fault not in TRIALS:
        raise InputError(f"there is no fault {fault!r}; give --fault {'|'.join(TRIALS)}")
    scene = Scene(
        seconds, aircraft, PROTOCOLS["modes"].rate(rate), snr, mode_ac, seed, TRIALS[fault]
    )
    try:
        sent = scene.write(out, sample_format)
    except OSError as error:
        raise InputError(
            f"cannot write {out}: {error.strerror}; check the path and the disk"
        ) from None
    click.echo(f"{out}: {seconds:g} s, {sent:,} messages", err=True)


@click.command()
@click.argument("scene", type=click.Path(path_type=Path), required=False)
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
def bench(scene: Path | None, rate: float, efforts: tuple[str, ...], rounds: int) -> None:
    """Compare messages and CPU with each peer on PATH.

    SCENE is a recording with a SCENE.truth beside it. Without one, a busy sky is simulated.
    The peers are dump1090-mutability, dump1090-fa, readsb and stream1090.
    """
    from coherer_bench import peers
    from coherer_bench.modes.scene import Scene
    from coherer_bench.truth import read_truth
    from coherer_dsp.recordings.finding import find_recording
    from coherer_queues.batch import Signal

    rate = PROTOCOLS["modes"].rate(rate)
    with tempfile.TemporaryDirectory() as folder:
        if scene is None:
            scene = Path(folder, "busy.cu8")
            Scene(aircraft=150, rate_hz=rate, mode_ac_per_s=1500).write(scene)
        signal = Signal("modes", find_recording(str(scene)).sample_format, rate)
        truth, commands = read_truth(scene), peers.contestants(signal, efforts or EFFORTS)
        click.echo(f"running {', '.join(commands)}", err=True)
        click.echo(peers.table(peers.compare(scene, truth, commands, rounds), len(truth)))
