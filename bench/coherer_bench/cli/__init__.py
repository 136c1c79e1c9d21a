"""The subcommands that need a simulator. Each imports its heavy parts only when it runs."""
