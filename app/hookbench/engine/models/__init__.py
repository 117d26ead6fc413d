"""The `Model` protocol, its implementations, and the pool of open models."""
