"""Decode Mode S frames into messages.

A message has 56 or 112 bits. The first 5 are its format (DF), and the last 24 its parity.

    DF17, DF18              [DF][CA][address 24][data 56][parity]
    DF11                    [DF][CA][address 24][parity, xor the 7-bit interrogator code]
    DF0, 4, 5               [DF][status 14][altitude or squawk 13][parity xor address]
    DF16, 20, 21            [DF][status 14][altitude or squawk 13][data 56][parity xor address]

Where the address is in the parity, any noise passes the check, so such a reply counts only if
its aircraft is already known.

`decoder.py` turns frames into messages, and `fields.py` turns messages into fields.
"""
