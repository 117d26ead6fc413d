"""A tool-calling benchmark that compares the calling modes for a model."""
