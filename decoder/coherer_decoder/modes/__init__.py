"""Decode Mode S frames into messages.

A message has 56 or 112 bits. The first 5 are its format (DF), and the last 24 its parity.

    DF17, DF18              [DF][CA][address 24][data 56][parity]
    DF11                    [DF][CA][address 24][parity, xor the 7-bit interrogator code]
    DF0, 4, 5               [DF][status 14][altitude or squawk 13][parity xor address]
    DF16, 20, 21            [DF][status 14][altitude or squawk 13][data 56][parity xor address]

Where the address is in the parity, any noise passes the check, so such a reply counts only if
its aircraft is already known.

`decoder.py` turns frames into messages, and `fields.py` turns messages into fields. A frame whose
hard decisions pass the CRC is accepted at once. `receiver.py` plans the tries of the others, which
take these steps:

    interferers.py    Subtract the decoded messages that overlap the frame.
    hypotheses.py     Choose a length, and magnitudes if the transponder is not coherent.
    demodulation.py   Recover the carrier, and filter each chip at a timing between samples.
    equaliser.py      Weight each chip by its local noise, which discounts bits under another
                      signal, and compute soft bits that allow for intersymbol interference.
    priors.py         Add what the station has learnt of each bit of that kind of message.
    correction.py     Flip the least reliable bits until a word passes the CRC.
    prediction.py     Try what each known aircraft last sent.

If an overlapping frame is not in the batch, the DSP stage's own soft bits are corrected, since they
were sliced with that frame subtracted. N-ADR-018 says how false messages are kept out.
"""
