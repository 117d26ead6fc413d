"""The editor of a function's prompt and config."""
