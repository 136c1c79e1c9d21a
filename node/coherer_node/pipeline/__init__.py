"""Run the DSP stage and the decoder stage, as two processes or as two threads."""
