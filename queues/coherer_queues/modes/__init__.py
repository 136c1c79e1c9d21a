"""The signal processing of Mode S that both the DSP stage and the decoder need."""
