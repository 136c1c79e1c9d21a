"""The link from the DSP stage to the decoder. adr/002-link.md gives the reasons."""
