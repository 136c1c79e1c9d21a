"""Central's database: its tables, their tiers of buckets, migrations and backups."""
