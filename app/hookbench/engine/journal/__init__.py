"""The SQLite store of conversations, with typed entries."""
