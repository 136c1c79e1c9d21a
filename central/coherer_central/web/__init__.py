"""Central's HTTP interface: access control, the uplink, the API and the pages."""
