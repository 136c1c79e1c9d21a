"""Detect continuous-phase FSK at baseband. This serves both FSK in IQ and the tones of AFSK."""
