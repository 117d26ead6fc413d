"""The SQLite file: connections, migrations, and recovery from corruption."""
