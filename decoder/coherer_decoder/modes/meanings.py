"""The meaning of each field in `field_numbers.py`, from which the manual's reference is made."""

NOTES = """
A field that a message does not give, or marks as having no data, is left out. An aircraft is taken
for ADS-B version 0 until its operational status arrives. `clock` marks the end of the 56th bit, or
the start of a Mode A/C reply's F2 pulse, as multilateration expects. `level_dbfs` is the mean power
with the noise, as in readsb, which is about 3.5 dB below a strong message's pulses.
"""
MEANINGS = {
    "df": "The downlink format.",
    "address": "The sender's 24-bit address, in hex.",
    "mode_ac": "True for a Mode A/C reply, which has no `df` or `address`. Its code is given as "
    "`squawk`, and also as `altitude_ft` if it is a valid altitude.",
    "anonymous": "True if a DF18's address is not an ICAO address. The map and central write such "
    "a target as `~4b1234`.",
    "address_type": "The kind of a DF18's address, by readsb's names, such as `tisb_icao`.",
    "interrogator_code": "A DF11's II code from 0 to 15, or 16 plus its SI code.",
    "type_code": "The kind of a DF17 or DF18.",
    "register": "The Comm-B register, such as `5,0`. A reply's data is parsed only if exactly one "
    "register fits it.",
    "registers subnetwork_version": "The transponder's capabilities, from registers 1,7 and 1,0.",
    "callsign category": "The identification, and the emitter category, such as `A3`.",
    "squawk emergency": "The Mode A code, and the emergency state, such as `none` or `medical`.",
    "alert ident": "The squawk has changed or is an emergency's, and the pilot has pressed IDENT.",
    "on_ground": "Some transponders always reply that they are airborne, so a reply is never given "
    "false within 15 s of a surface position.",
    "lat lon": "The position in degrees. A surface position needs `--lat` and `--lon`, or an "
    "earlier airborne position.",
    "altitude_ft gnss_altitude_ft gnss_minus_baro_ft": "The pressure altitude, the GNSS altitude, "
    "and their difference.",
    "ground_speed_kt indicated_airspeed_kt true_airspeed_kt mach": "The speeds.",
    "track_deg track_rate_deg_s roll_deg": "The track over the ground, its rate, and the roll.",
    "heading_deg heading_reference": "The heading, and whether it is `true` or `magnetic`.",
    "vertical_rate_fpm vertical_rate_source inertial_vertical_rate_fpm": "The rate of climb, "
    "whether it is `gnss` or `barometric`, and the inertial rate.",
    "selected_altitude_ft fms_altitude_ft selected_heading_deg selected_track_deg "
    "baro_setting_hpa": "The values that the crew or the flight management system has selected.",
    "modes": "The autopilot's modes that are engaged.",
    "adsb_version": "The version of ADS-B, from the operational status.",
    "nic containment_radius_m nic_baro": "The integrity of the position, from version 1 on, and "
    "of the pressure altitude.",
    "nac_p nac_v gva": "The accuracy categories of the position, velocity and GNSS altitude.",
    "sil sil_type sda": "The source integrity level, its basis, and the system design assurance.",
    "acas_operational acas_sensitivity": "The state of the collision avoidance system.",
    "acas_active acas_advisory acas_terminated acas_multiple_threats": "A collision advisory.",
    "acas_threat acas_threat_altitude_ft acas_threat_range_nm acas_threat_bearing_deg": "The "
    "other aircraft in an advisory, by its address or else by its place.",
}
