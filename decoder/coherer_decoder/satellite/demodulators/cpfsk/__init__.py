"""Continuous-phase FSK at baseband, which serves both FSK on IQ and the tones of AFSK."""
