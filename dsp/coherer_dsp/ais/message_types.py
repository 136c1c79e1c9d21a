"""The codes in an AIS message's first bits that both the classifier and the decoder act on."""

POSITION_TYPES = (1, 2, 3, 9, 18, 19, 27)
STATUS_TYPES = (1, 2, 3, 27)  # the types that carry a navigational status
SAFETY_TYPES = (12, 14)
STATIC_TYPES = (5, 24)  # the types that carry a name or a call sign

# Distress beacons, by the first three digits of the MMSI.
BEACONS = {970: "rescue transmitter", 972: "man overboard", 974: "EPIRB"}
BEACON_ACTIVE, BEACON_TEST = 14, 15  # navigational statuses
