"""The HTTP side: who may ask, the API, and the pages."""
