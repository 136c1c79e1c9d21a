"""The command `coherer passes`, which lists satellites' passes over a station."""

import math
import time
from datetime import UTC, datetime
from pathlib import Path

import click

from coherer_core.errors import InputError
from coherer_node.cli.help_pages import GroupedCommand

MAX_SATELLITES = 2000  # Predicting more would take too long.
HEADER = "rises (UTC)          sets      minutes  highest  from    to  Doppler, kHz  satellite"
USUAL_FREQUENCY_HZ = 437e6


def _format_time(unix_s: float, form: str) -> str:
    return datetime.fromtimestamp(round(unix_s), UTC).strftime(form)


@click.command(
    cls=GroupedCommand, examples=["coherer passes --tle amateur.txt --lat 47.45 --lon 8.56"]
)
@click.option("--tle", required=True, metavar="FILE", help="A file of two-line elements.")
@click.option(
    "--lat", type=click.FloatRange(-90, 90), metavar="DEGREES", required=True,
    help="The station's latitude, in degrees north.",
)  # fmt: skip
@click.option(
    "--lon", type=click.FloatRange(-180, 180), metavar="DEGREES", required=True,
    help="The station's longitude, in degrees east.",
)  # fmt: skip
@click.option("--downlinks", metavar="FILE", help="List only the satellites in this CSV file.")
@click.option(
    "--satellite", multiple=True, metavar="PATH",
    help="List only the satellites in this SatYAML file, or folder of such files.",
)  # fmt: skip
@click.option(
    "--start",
    type=click.DateTime(),
    metavar="TIME",
    help="The time to start at, in UTC, as 2030-01-31 or 2030-01-31T18:00:00.  [default: now]",
)
@click.option(
    "--hours", type=click.FloatRange(0, 336), metavar="HOURS", default=24, show_default=True,
    help="The number of hours to predict.",
)  # fmt: skip
@click.option(
    "--min-elevation", type=click.FloatRange(0, 90), metavar="DEGREES", default=0,
    help="Leave out passes that stay below this elevation, in degrees.",
)  # fmt: skip
def passes(
    tle: str, lat: float, lon: float, downlinks: str | None, satellite: tuple[str, ...],
    start: datetime | None, hours: float, min_elevation: float,
) -> None:  # fmt: skip
    """List satellites' coming passes over a station.

    Angles are in degrees. The Doppler shift is shown for the rise and for the set, at the
    satellite's listed frequency, or else at 437 MHz.
    """
    from coherer_dsp.satellite.orbits import Orbit
    from coherer_node.satellite import catalogue
    from coherer_node.satellite.declaration import Settings
    from coherer_node.satellite.tle import read_elements

    if math.isnan(lat + lon + hours + min_elevation):
        raise InputError("nan is not a number; check --lat, --lon, --hours and --min-elevation")
    wanted = catalogue.listed_downlinks(Settings(satellite=satellite, downlinks=downlinks))
    frequencies_hz = {each.downlink.name: each.downlink.frequency_hz for each in reversed(wanted)}
    chosen = catalogue.orbital_elements(tle, wanted) if wanted else read_elements(Path(tle))
    if len(chosen) > MAX_SATELLITES:
        raise InputError(f"{tle} has over {MAX_SATELLITES} satellites; give --downlinks too")
    from_s, lines = start.replace(tzinfo=UTC).timestamp() if start else time.time(), []
    for elements in chosen.values():
        orbit = Orbit(elements, (lat, lon))
        orbit.warn_if_stale(from_s)
        khz = (frequencies_hz.get(elements.name) or USUAL_FREQUENCY_HZ) / 1e3
        times = list(orbit.passes(from_s, from_s + 3600 * hours))
        if not times and orbit.at(from_s).elevation_deg > min_elevation:
            lines.append(f"{'up all the time':<72}{elements.name}")
        for each in times:
            rise, peak, end = map(orbit.at, each)
            if peak.elevation_deg >= min_elevation:
                lines.append(
                    f"{_format_time(each.rise_s, '%Y-%m-%d %H:%M:%S')}  "
                    f"{_format_time(each.set_s, '%H:%M:%S')}"
                    f"{(each.set_s - each.rise_s) / 60:9.1f}{peak.elevation_deg:9.1f}"
                    f"{rise.azimuth_deg:6.0f}{end.azimuth_deg:6.0f}"
                    f"{khz * rise.doppler_share:+8.1f}{khz * end.doppler_share:+6.1f}"
                    f"  {elements.name}"
                )
    click.echo("\n".join([HEADER, *sorted(lines)]) if lines else f"No pass in {hours:g} hours.")
