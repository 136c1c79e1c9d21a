"""The command `coherer passes`, which lists satellites' passes over a station."""

import math
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from coherer_core.errors import InputError
from coherer_node.cli.help_pages import GroupedCommand

if TYPE_CHECKING:
    from coherer_dsp.satellite.orbits import Orbit, Pass

MAX_SATELLITES = 2000  # Predicting more would take too long.
HEADER = "rises (UTC)          sets      minutes  highest  from    to  Doppler, kHz  satellite"
USUAL_FREQUENCY_HZ = 437e6


def _format_time(unix_s: float, form: str) -> str:
    return datetime.fromtimestamp(round(unix_s), UTC).strftime(form)


def _row(orbit: "Orbit", times: "Pass", frequency_hz: float) -> str:
    """Return a pass's columns up to the name. Those of an unknown rise or set are left empty."""
    rise_s, peak_s, set_s = times
    rises, sets = "up all the time", ""
    if math.isfinite(rise_s) or math.isfinite(set_s):
        rises = _format_time(rise_s, "%Y-%m-%d %H:%M:%S") if math.isfinite(rise_s) else "up until"
        sets = _format_time(set_s, "%H:%M:%S") if math.isfinite(set_s) else "stays up"
    if math.isfinite(set_s) and not math.isfinite(rise_s):
        rises += _format_time(set_s, " %Y-%m-%d")
    minutes = f"{(set_s - rise_s) / 60:.1f}" if math.isfinite(set_s - rise_s) else ""
    ends = [orbit.at(at_s) if math.isfinite(at_s) else None for at_s in (rise_s, set_s)]
    azimuths = [f"{round(end.azimuth_deg) % 360}" if end else "" for end in ends]
    shifts = [f"{frequency_hz / 1e3 * end.doppler_share:+.1f}" if end else "" for end in ends]
    return (
        f"{rises:<21}{sets:<8}{minutes:>9}{orbit.at(peak_s).elevation_deg:9.1f}"
        f"{azimuths[0]:>6}{azimuths[1]:>6}{shifts[0]:>8} {shifts[1]:>5}"
    )


@click.command(
    cls=GroupedCommand, examples=["coherer passes --tle amateur.txt --lat 47.45 --lon 8.56"]
)
@click.option(
    "--tle", required=True, metavar="FILE", help="A file of orbital elements: TLEs or OMM."
)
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

    if math.isnan(lat + lon + hours + min_elevation):
        raise InputError("nan is not a number; check --lat, --lon, --hours and --min-elevation")
    wanted = catalogue.listed_downlinks(Settings(satellite=satellite, downlinks=downlinks))
    frequencies_hz = {each.downlink.name: each.downlink.frequency_hz for each in reversed(wanted)}
    chosen = catalogue.orbital_elements(tle, catalogue.listed_numbers(wanted) or None)
    if len(chosen) > MAX_SATELLITES:
        raise InputError(f"{tle} has over {MAX_SATELLITES} satellites; give --downlinks too")
    from_s, lines = start.replace(tzinfo=UTC).timestamp() if start else time.time(), []
    for sets in chosen.values():
        orbit, name = Orbit(sets, (lat, lon)), sets[-1].name
        orbit.warn_if_stale(from_s)
        lines += [
            f"{_row(orbit, each, frequencies_hz.get(name) or USUAL_FREQUENCY_HZ)}  {name}"
            for each in orbit.passes(from_s, from_s + 3600 * hours)
            if orbit.at(each.peak_s).elevation_deg >= min_elevation
        ]
    click.echo("\n".join([HEADER, *sorted(lines)]) if lines else f"No pass in {hours:g} hours.")
