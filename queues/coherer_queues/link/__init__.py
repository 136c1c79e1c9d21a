"""Flow control on the link between the DSP stage and the decoder stage, with no socket."""
