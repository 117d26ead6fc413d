"""Read-only queries over the journal."""
