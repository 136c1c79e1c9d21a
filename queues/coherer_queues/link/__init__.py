"""The link's flow control between the DSP stage and the decoder, with no socket."""
