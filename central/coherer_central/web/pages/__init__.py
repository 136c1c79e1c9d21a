"""Central's pages, which are HTML and inline SVG made on the server."""
