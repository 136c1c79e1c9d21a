"""The meaning of each field in `fields.py`, from which the manual's reference is made."""

NOTES = """
`snr_db` is Es/N0, but in FM audio it is the SNR of the symbols in the sound. `corrected_bits`
counts the channel symbols that were changed. In a JSON line, the fields that start with `ax25_` and
`csp_` are the keys of the objects `ax25` and `csp`.
"""
MEANINGS = {
    "time": "The time of the sync word or opening flag, in UTC. It is null if the recording's "
    "start is unknown.",
    "satellite": "The satellite's name, which `--watch` takes, or `unknown`.",
    "mode": "The mode that was given or found, such as `fsk9600-ax25`.",
    "frequency_hz": "The downlink's frequency, or null if that is unknown.",
    "offset_hz": "The carrier's offset from `frequency_hz`. In SSB audio it is the carrier's "
    "pitch, and in FM audio it is null.",
    "ax25_destination ax25_source ax25_path ax25_control ax25_pid": "The AX.25 header, if its "
    "address field is valid.",
    "ax25_repeated_by": "The repeaters in the path that have passed the packet on, if any have.",
    "csp_priority csp_source csp_destination csp_destination_port csp_source_port csp_flags "
    "csp_version": "The CSP header, if SatYAML's `telemetry` is a CSP format or the packet ends in "
    "CSP's CRC-32C.",
}
