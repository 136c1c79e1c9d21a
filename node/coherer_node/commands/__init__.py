"""The node's subcommands. Each imports the heavy parts only when it runs."""
