"""The meaning of each field in `fields.py`, from which the manual's reference is made.

Most names are gpsdecode's. The values differ from those of gpsdecode 3.22 where it departs from
ITU-R M.1371-5, and tests/decoder/ais/test_against_gpsdecode.py lists each case with its source.
"""

from coherer_decoder.ais.applications import APPLICATIONS
from coherer_decoder.ais.fields import KINDS
from coherer_decoder.ais.layouts import LAYOUTS

NOTES = """
`snr_db` is Eb/N0. A quantity that is "not available" or reserved is left out, and so is a field
that a short message cuts off. A quantity's highest value, such as a speed of 102.2, means "or
more". An entry of a list, such as `status`, keeps its code as sent. A name ends at its first `@`,
and free text at `@@`.
"""
_DESCRIBED = {
    "channel offset_hz": "The channel, `A` or `B`, and the carrier's offset from its centre.",
    "nmea": "The message as NMEA sentences.",
    "msg_type repeat mmsi": "The type from 1 to 28, the repeat indicator, and the sender.",
    "lat lon": "The position in degrees. In types 6, 8 and 17 it may not be the sender's own.",
    "speed course heading": "The speed in knots, and the course and the heading in degrees.",
    "turn turning": "The rate of turn in degrees a minute, positive to the right. A ship with no "
    "turn indicator gives only `turning`, which is `right` or `left`.",
    "second positioning": "The second of the fix, or else `manual`, `estimated` or `inoperative`.",
    "status ship_type aid_type epfd maneuver": "The standard's codes for the navigational status, "
    "the kind of ship, of aid and of position fixing device, and a special manoeuvre.",
    "shipname callsign imo destination": "The ship's identity and destination.",
    "name name_ext full_name": "An aid to navigation's name, its extension, and both together.",
    "to_bow to_stern to_port to_starboard draught alt": "The dimensions, the draught, and a rescue "
    "aircraft's altitude, in metres. Four dimensions of 0 are all left out.",
    "text": "The text of a safety message or an application.",
    "dac fid data": "The application of a type 6 or 8, and any bits that are not parsed, in hex.",
}
_OTHERS = [key for key in KINDS if not any(key in keys.split() for keys in _DESCRIBED)]
_IN_APPLICATIONS = {key for layout in APPLICATIONS.values() for f in layout for key in f.kinds}
_IN_APPLICATIONS -= {key for layout in LAYOUTS.values() for f in layout for key in f.kinds}
MEANINGS = _DESCRIBED | {
    " ".join(key for key in _OTHERS if key not in _IN_APPLICATIONS): "The other fields of ITU-R "
    "M.1371, Annex 8.",
    " ".join(key for key in _OTHERS if key in _IN_APPLICATIONS): "The fields of "
    f"{len(APPLICATIONS)} IMO, inland and US applications of types 6 and 8.",
}
