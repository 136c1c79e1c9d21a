"""The fields that a Mode S message can have: their numbers in kernels, and their form in JSON."""

from coherer_decoder.modes import codes
from coherer_decoder.modes.field_list import Converter, Schema, cached, one_of

MAX_FIELDS = 16  # No message has more than 14.
SCHEMA = Schema()
_add = SCHEMA.add


def _flag_names(names: tuple[str, ...]) -> Converter:
    return lambda flags: codes.set_flags(names, int(flags))


_address = cached("{:06x}".format)

DF = _add("df", int)
MODE_AC = _add("mode_ac", bool)
ADDRESS = _add("address", _address)
ANONYMOUS = _add("anonymous", bool)
ADDRESS_TYPE = _add("address_type", one_of(codes.ADDRESS_TYPES))
INTERROGATOR_CODE = _add("interrogator_code", int)
TYPE_CODE = _add("type_code", int)
REGISTER = _add("register", cached(lambda number: ",".join(f"{number:x}")))
REGISTERS = _add("registers", _flag_names(codes.OFFERED_REGISTERS), list)
SUBNETWORK_VERSION = _add("subnetwork_version", int)

CALLSIGN = _add("callsign", cached(codes.callsign))
CATEGORY = _add("category", cached(lambda byte: f"{'DCBA'[(byte >> 3) - 1]}{byte & 7}"))
SQUAWK = _add("squawk", cached(codes.squawk))
EMERGENCY = _add("emergency", one_of(codes.EMERGENCIES))
ALERT = _add("alert", bool)
IDENT = _add("ident", bool)
ON_GROUND = _add("on_ground", bool)

LAT = _add("lat", float)
LON = _add("lon", float)
ALTITUDE = _add("altitude_ft", int)
GNSS_ALTITUDE = _add("gnss_altitude_ft", int)
GNSS_MINUS_BARO = _add("gnss_minus_baro_ft", int)

# A field that starts with WHOLE is for a coding with no fractions, and is an integer in JSON.
GROUND_SPEED = _add("ground_speed_kt", float)
WHOLE_GROUND_SPEED = _add("ground_speed_kt", int)
INDICATED_AIRSPEED = _add("indicated_airspeed_kt", int)
TRUE_AIRSPEED = _add("true_airspeed_kt", int)
MACH = _add("mach", float)
TRACK = _add("track_deg", float)
TRACK_RATE = _add("track_rate_deg_s", float)
ROLL = _add("roll_deg", float)
MAGNETIC_HEADING = _add("heading_deg", float)
TRUE_HEADING = _add("heading_deg", float)
HEADING_REFERENCE = _add("heading_reference", one_of(("magnetic", "true")))
BARO_RATE = _add("vertical_rate_fpm", int)
GNSS_RATE = _add("vertical_rate_fpm", int)
RATE_SOURCE = _add("vertical_rate_source", one_of(("gnss", "barometric")))
INERTIAL_RATE = _add("inertial_vertical_rate_fpm", int)

SELECTED_ALTITUDE = _add("selected_altitude_ft", int)
FMS_ALTITUDE = _add("fms_altitude_ft", int)
SELECTED_HEADING = _add("selected_heading_deg", float)
WHOLE_SELECTED_HEADING = _add("selected_heading_deg", int)
SELECTED_TRACK = _add("selected_track_deg", int)
BARO_SETTING = _add("baro_setting_hpa", float)
MODES = _add("modes", _flag_names(codes.MODES), list)

ADSB_VERSION = _add("adsb_version", int)
NIC = _add("nic", int)
RADIUS = _add("containment_radius_m", lambda metres: metres if metres % 1 else int(metres), float)
NIC_BARO = _add("nic_baro", int)
NAC_P = _add("nac_p", int)
NAC_V = _add("nac_v", int)
SIL = _add("sil", int)
SIL_TYPE = _add("sil_type", one_of(codes.SIL_TYPES))
GVA = _add("gva", int)
SDA = _add("sda", int)

ACAS_OPERATIONAL = _add("acas_operational", bool)
ACAS_SENSITIVITY = _add("acas_sensitivity", int)
ACAS_ACTIVE = _add("acas_active", bool)
ADVISORY_FOR_ONE = _add("acas_advisory", _flag_names(codes.ONE_THREAT + codes.COMPLEMENTS), list)
ADVISORY_FOR_MANY = _add("acas_advisory", _flag_names(codes.MANY_THREATS + codes.COMPLEMENTS), list)
ACAS_TERMINATED = _add("acas_terminated", bool)
MULTIPLE_THREATS = _add("acas_multiple_threats", bool)
THREAT = _add("acas_threat", _address)
THREAT_ALTITUDE = _add("acas_threat_altitude_ft", int)
THREAT_RANGE = _add("acas_threat_range_nm", float)
THREAT_BEARING = _add("acas_threat_bearing_deg", int)
