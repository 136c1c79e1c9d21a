"""The link from the DSP stage to the decoder stage. adr/N-ADR-003.md explains its design."""
