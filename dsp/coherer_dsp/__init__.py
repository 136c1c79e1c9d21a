"""The DSP stage, which reads samples from a radio or a recording and detects frames in them."""
