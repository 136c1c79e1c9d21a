"""The link from the DSP stage to the decoder. adr/N-ADR-003.md gives the reasons."""
