"""The connection to the engine thread. Views reach the engine only through this package."""
