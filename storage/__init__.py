"""Records, schema, all SQL and the one transaction helper."""
